"""Opening checkpoints, and moving their blocks. Nothing here imports JAX."""
