"""The file format of SPEC.md. Nothing here imports JAX."""
