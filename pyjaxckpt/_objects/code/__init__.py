"""The reach of a tree in the program's own code, and its fingerprints."""
