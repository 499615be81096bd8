"""The `pyjaxckpt` command. NumPy and JAX are imported only by the work that needs them."""
