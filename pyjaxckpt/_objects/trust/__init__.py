"""All that decides what a file may name."""
