"""What JAX makes of a live dtype. For the names that files store, see `_format.dtypes`."""

from typing import Any

import jax
import jax.numpy as jnp


def is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def is_inexact(dtype: Any) -> bool:
    """Whether it is floating or complex, and so has derivatives."""
    return bool(jnp.issubdtype(dtype, jnp.inexact))
