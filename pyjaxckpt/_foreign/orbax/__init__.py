"""Orbax's directories, from release 0.2 on: a description of the tree, and arrays in TensorStore.

Orbax's own restore holds every array in memory and starts JAX. TensorStore, which it is built on,
reads a slab at a time.
"""
