"""Between live arrays, on any devices, and the format's shards."""
