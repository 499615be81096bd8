"""A checkpoint's tree for people to read. Nothing here imports JAX or NumPy."""
