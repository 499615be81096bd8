"""From a tree of live objects to a graph."""
