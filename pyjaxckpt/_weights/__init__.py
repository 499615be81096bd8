"""Arrays as data: lazy, cast, renamed and averaged. Nothing here imports JAX."""
