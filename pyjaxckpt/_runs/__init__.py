"""The numbered steps of a training run, and which of them are kept."""
