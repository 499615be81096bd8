"""What touches the host process: threads, memory, the collector and the terminal."""
