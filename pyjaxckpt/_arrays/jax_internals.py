"""The private parts of JAX that this package uses, each with a public way round if it has one."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

try:
    from jax._src.core import ShapedArray, update_aval_with_sharding
    from jax._src.lib import xla_client

    _batched_device_put: Any = xla_client.batched_device_put
except (ImportError, AttributeError):
    _batched_device_put = None


def on_device(device: Any, memory: str | None = None) -> jax.sharding.Sharding:
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return (make or jax.sharding.SingleDeviceSharding)(device, memory_kind=memory)


def is_on_one_device(sharding: jax.sharding.Sharding) -> bool:
    """True only of the plain kind, not of a mesh that has one device."""
    if test := getattr(jax.sharding, "is_single_device_sharding", None):
        return bool(test(sharding))
    return isinstance(sharding, jax.sharding.SingleDeviceSharding)


@functools.lru_cache(maxsize=1024)
def _abstract(shape: tuple[int, ...], dtype: Any, weak: bool, sharding: Any) -> Any:
    return update_aval_with_sharding(ShapedArray(shape, dtype, weak_type=weak), sharding)


def assemble(
    shape: tuple[int, ...],
    sharding: jax.sharding.Sharding,
    pieces: Sequence[np.ndarray | jax.Array],
    devices: Sequence[Any],
    *,
    weak: bool,
    committed: bool,
) -> jax.Array:
    """An array from one piece for each local device, with no copy on CPU.

    The public route costs several times more for each array, and compiles for a weak type.
    """
    if _batched_device_put is not None:
        abstract = _abstract(shape, pieces[0].dtype, weak, sharding)
        return _batched_device_put(abstract, sharding, pieces, devices, committed)
    if not committed and len(sharding.device_set) == 1:
        array = jax.device_put(pieces[0])
    else:
        places = [on_device(device, sharding.memory_kind) for device in devices]
        array = jax.make_array_from_single_device_arrays(
            shape, sharding, jax.device_put(list(pieces), places)
        )
    if weak:
        convert = jax.lax.convert_element_type_p
        return convert.bind(array, new_dtype=array.dtype, weak_type=True, sharding=None)
    return array


def prng_name(dtype: Any) -> str | None:
    """The name that a key type is registered under, if it is."""
    name = dtype._impl.name
    try:
        return name if key_dtype(name) == dtype else None
    except ValueError:
        return None


@functools.lru_cache(maxsize=32)
def key_dtype(name: str) -> Any:
    return jax.eval_shape(lambda: jax.random.key(0, impl=name)).dtype


def key_data_shape(dtype: Any) -> tuple[int, ...]:
    return tuple(dtype._impl.key_shape)


def jit_options(jitted: Any) -> dict[str, Any] | None:
    """The arguments, other than defaults, that `jax.jit` was given. None if some are not data."""
    info, plain = jitted._jit_info, jax.jit(lambda: None)._jit_info  # type: ignore[attr-defined]
    fixed = ("in_shardings_leaves", "out_shardings_leaves", "in_layouts_leaves", "device")
    if any(getattr(info, name, None) != getattr(plain, name, None) for name in fixed):
        return None
    options = {
        name: getattr(info, name)
        for name in JIT_OPTIONS
        if getattr(info, name, None) != getattr(plain, name, None)
    }
    if "inline" in options:
        options["inline"] = getattr(options["inline"], "value", options["inline"]) not in _NO_INLINE
    if info.compiler_options_kvs:
        return None
    return options


JIT_OPTIONS = (
    *("static_argnums", "static_argnames", "donate_argnums", "donate_argnames"),
    *("keep_unused", "inline", "backend"),
)
_NO_INLINE = (False, "auto")


def dataclass_arity(cls: type) -> tuple[int, int] | None:
    """How many data and meta fields `register_dataclass` gave a class. None for other nodes."""
    from jax._src.tree_util import _registry

    flatten = getattr(_registry.get(cls), "to_iter", None)
    if flatten is None or "register_dataclass." not in getattr(flatten, "__qualname__", ""):
        return None
    cells = inspect.getclosurevars(flatten).nonlocals
    return len(cells["data_fields"]), len(cells["meta_fields"])


def coordinator() -> Any:
    """The client of `jax.distributed`'s key-value store, or None."""
    from jax._src.distributed import global_state

    return global_state.client


def typed_literal(value: Any, dtype: Any, weak: bool) -> Any:
    """The constants that tracing leaves in closures and solver states."""
    from jax._src import literals

    if not isinstance(dtype, np.dtype):
        raise TypeError("its dtype is not one")
    if isinstance(value, np.ndarray):
        abstract = ShapedArray(value.shape, value.dtype, weak_type=bool(weak))
        return literals.TypedNdArray(value, abstract)
    return getattr(literals, f"Typed{type(value).__name__.capitalize()}")(value, dtype)


def has_status(error: BaseException, status: str) -> bool:
    """Whether XLA failed with this status, such as NOT_FOUND, which it gives only in the text."""
    return status in str(error)


def is_jaxpr_class(cls: type) -> bool:
    return cls.__name__.endswith("Jaxpr") and cls.__module__.startswith("jax.")


def is_array_class(cls: type) -> bool:
    return issubclass(cls, jax.Array) or cls.__name__ in ("ArrayImpl", "PRNGKeyArray")


def is_pytree_node(cls: type) -> bool:
    return bool(jax.tree_util.default_registry.is_node(cls))  # type: ignore[attr-defined]
