"""Outlines, differences and statistics of checkpoints, as data. Imports no JAX."""
