"""Functions of a tree, exported to StableHLO and run from a file."""
