"""From a graph to live objects: edit, audit, compare, build."""
