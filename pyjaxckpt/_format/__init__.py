"""SPEC.md as records and rules. Nothing here reads a file, starts a thread or imports JAX."""
