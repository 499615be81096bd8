"""Between live Python objects and the format's graph."""
