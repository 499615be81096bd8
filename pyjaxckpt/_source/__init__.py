"""The source that a file can carry: taken from live code, checked, and run on request."""
