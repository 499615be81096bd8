"""The part of SPEC.md that describes the tree: its nodes, rules and paths."""
