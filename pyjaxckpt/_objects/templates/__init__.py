"""Filling a tree that the caller has built with the leaves of a graph."""
