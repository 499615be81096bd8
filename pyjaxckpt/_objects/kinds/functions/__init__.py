"""Functions without bytecode: by name, as an expression, or as a place in installed code."""
