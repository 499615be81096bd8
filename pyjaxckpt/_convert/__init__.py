"""Conversion to and from other formats. Imports no JAX, and nothing that a file names."""
