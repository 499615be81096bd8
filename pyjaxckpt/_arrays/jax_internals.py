"""Every use of a part of JAX that is private, or that differs between its versions.

Each is tried on a known case first. If that fails, it takes a public route where there is one, and
otherwise raises an error that names the cause.
"""

import collections
import contextlib
import dataclasses
import functools
import gc
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import ml_dtypes
import numpy as np
from jax.tree_util import PyTreeDef

from .._errors import UnsupportedError
from .._runtime.probes import probed

_JAX = f"jax {jax.__version__}"

# The options of `jax.jit` that are plain data.
JIT_OPTIONS = (
    *("static_argnums", "static_argnames", "donate_argnums", "donate_argnames"),
    *("keep_unused", "inline", "backend"),
)
_NOT_INLINED = (False, "auto")
_NOT_COMPARED = ("fun_signature", "fun_sourceinfo", "inline")


@functools.lru_cache(maxsize=256)  # caches that are keyed by a sharding then find it by identity
def on_device(device: Any, memory: str | None = None) -> jax.sharding.Sharding:
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    return (make or jax.sharding.SingleDeviceSharding)(device, memory_kind=memory)


def is_on_one_device(sharding: jax.sharding.Sharding) -> bool:
    """True only of the plain kind, not of a mesh that has one device."""
    test = getattr(jax.sharding, "is_single_device_sharding", None)
    if test:
        return bool(test(sharding))
    return isinstance(sharding, jax.sharding.SingleDeviceSharding)


def active_mesh() -> jax.sharding.Mesh:
    """The mesh of `jax.set_mesh`. It is empty if none is set."""
    if hasattr(jax.sharding, "get_mesh"):
        return jax.sharding.get_mesh()
    from jax._src.mesh import get_concrete_mesh  # jax 0.8 has it only here

    return get_concrete_mesh()


@contextlib.contextmanager
def no_mesh() -> Iterator[None]:
    """Suspend `jax.set_mesh`. Its own way to do that is to pass None, which jax 0.8 refuses."""
    with jax.set_mesh(jax.sharding.Mesh(np.empty((), object), ())):
        yield


def partitions_of(spec: jax.sharding.PartitionSpec) -> tuple[Any, ...]:
    """The entry for each axis. Newer versions refuse to iterate over a spec with reduced axes."""
    return tuple(getattr(spec, "partitions", spec))


def is_packed(dtype: np.dtype) -> bool:
    """Whether devices keep several values of this dtype in one byte."""
    for describe in (ml_dtypes.finfo, ml_dtypes.iinfo):
        with contextlib.suppress(ValueError):
            return bool(describe(dtype).bits < 8)
    return False


def layout_of(array: Any) -> Any:
    """How an array or a `ShapeDtypeStruct` lies in device memory. None if it does not say."""
    from jax.experimental.layout import Layout

    layout = getattr(getattr(array, "format", None), "layout", None)
    return layout if isinstance(layout, Layout) else None


def with_layout(array: jax.Array, layout: Any) -> jax.Array:
    from jax.experimental.layout import Format

    if layout_of(array) == layout:
        return array
    with no_mesh():  # the copy is compiled, and the active mesh may be over other devices
        return jax.device_put(array, Format(layout, array.sharding))


def quick_type_getter(array: jax.Array) -> Callable[[jax.Array], Any]:
    """A function that does what `jax.typeof` does for such arrays, several times more quickly."""
    is_same = getattr(array, "aval", None) == jax.typeof(array)
    return operator.attrgetter("aval") if is_same else jax.typeof


@functools.lru_cache(maxsize=1024)
def _put_function(shape: tuple[int, ...], dtype: Any, weak: bool, sharding: Any) -> Any:
    from jax._src.core import ShapedArray, mem_kind_to_space, update_aval_with_sharding
    from jax._src.lib import xla_client

    # JAX takes the memory space only from a sharding that has a mesh.
    space = mem_kind_to_space(sharding.memory_kind)
    plain = ShapedArray(shape, dtype, weak_type=weak, memory_space=space)
    abstract = update_aval_with_sharding(plain, sharding)
    return functools.partial(xla_client.batched_device_put, abstract, sharding)


def _probe_put(put: Any) -> bool:
    device = jax.local_devices()[0]
    array = put((1,), on_device(device), [np.ones(1, np.int32)], [device], True, False)
    return array.weak_type and not array.committed and np.asarray(array).tolist() == [1]


@probed(_JAX, "place arrays quickly", _probe_put)
def quick_put(
    shape: tuple[int, ...], sharding: Any, shards: Any, devices: Any, weak: bool, committed: bool
) -> jax.Array:
    return _put_function(shape, shards[0].dtype, weak, sharding)(shards, devices, committed)


def assemble(
    shape: tuple[int, ...],
    sharding: jax.sharding.Sharding,
    shards: Sequence[np.ndarray | jax.Array],
    devices: Sequence[Any],
    *,
    weak: bool,
    committed: bool,
) -> jax.Array:
    """Make an array from one shard for each local device, with no copy on CPU.

    The public route costs several times more for each array, and compiles for a weak type.
    """
    if quick_put.works:
        return quick_put(shape, sharding, shards, devices, weak, committed)
    if not committed and len(sharding.device_set) == 1:
        array = jax.device_put(shards[0])
    elif is_on_one_device(sharding):
        array = jax.device_put(shards[0], sharding)
    else:
        places = [on_device(device, sharding.memory_kind) for device in devices]
        array = jax.make_array_from_single_device_arrays(
            shape, sharding, jax.device_put(list(shards), places)
        )
    if weak:
        convert = jax.lax.convert_element_type_p
        return convert.bind(array, new_dtype=array.dtype, weak_type=True, sharding=None)
    return array


def release_finished_copies() -> None:
    """Make JAX drop the host memory of finished transfers. It does that in a collector callback."""
    callbacks = [c for c in gc.callbacks if getattr(c, "__module__", "").startswith("jax.")]
    for callback in callbacks:
        callback("stop", {})
    if not callbacks and gc.isenabled():
        gc.collect(0)


@functools.lru_cache(maxsize=32)
def key_dtype(name: str) -> Any:
    """The dtype of the random keys of one algorithm. ValueError if JAX does not have it."""
    return jax.eval_shape(lambda: jax.random.key(0, impl=name)).dtype


@functools.lru_cache(maxsize=32)
def prng_name(dtype: Any) -> str | None:
    """The name that a type of random keys is registered under, if it is."""
    found: list[Any] = []
    jax.eval_shape(
        lambda key: found.append(jax.random.key_impl(key)), jax.ShapeDtypeStruct((), dtype)
    )
    try:
        return found[0] if type(found[0]) is str and key_dtype(found[0]) == dtype else None
    except ValueError:
        return None


@functools.lru_cache(maxsize=32)
def key_data_shape(dtype: Any) -> tuple[int, ...]:
    """The shape of the integers behind one key."""
    return jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct((), dtype)).shape


def _probe_jit_options(options_of: Any) -> bool:
    options = options_of(jax.jit(lambda x: x, static_argnums=0))
    return options["static_argnums"] == (0,) and options_of(jax.jit(abs, in_shardings=None)) is None


@probed(_JAX, "save a jitted function", _probe_jit_options)
def jit_options(jitted: Any, *, whatever_its_shardings: bool = False) -> dict[str, Any] | None:
    """The arguments, other than defaults, that `jax.jit` was given. None if some are not data."""
    info, plain = jitted._jit_info._asdict(), jax.jit(abs)._jit_info._asdict()  # type: ignore[attr-defined]
    options = {name: info[name] for name in JIT_OPTIONS if info.get(name) != plain.get(name)}
    if "inline" in options:
        inline = options["inline"]
        options["inline"] = getattr(inline, "value", inline) not in _NOT_INLINED
    # Any other difference is an option that would be lost, also one that JAX adds later.
    others = info.keys() - {*options, *_NOT_COMPARED}
    if whatever_its_shardings:
        others = {name for name in others if "shardings" not in name and "layouts" not in name}
    return options if all(info[name] == plain[name] for name in others) else None


@probed(_JAX, "recognise pytree nodes", lambda is_node: is_node(dict) and not is_node(int))
def is_pytree_node(cls: type) -> bool:
    is_node = getattr(jax.tree_util.default_registry, "is_node", None)
    if is_node:
        return bool(is_node(cls))
    from jax._src.tree_util import _registry  # jax 0.8

    return cls in _registry or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def _probe_hooks(hooks_of: Any) -> bool:
    flatten, unflatten = hooks_of(collections.OrderedDict)
    children, aux = flatten(collections.OrderedDict(a=1))
    return unflatten(aux, children) == {"a": 1} and not hooks_of(int)


@probed(_JAX, "find the hooks of a pytree node", _probe_hooks)
def pytree_hooks(cls: type) -> tuple[Any, ...]:
    """The functions that flatten and unflatten a registered class. Empty for any other class."""
    from jax._src import tree_util

    if hasattr(tree_util, "_registry"):  # before jax 0.12.2
        return tuple(tree_util._registry.get(cls, ()))
    # The registry shows the collector each class twice, and then its two hooks, or for a
    # dataclass the names of its fields.
    held = gc.get_referents(jax.tree_util.default_registry)
    starts = (i + 2 for i, pair in enumerate(itertools.pairwise(held)) if pair[0] is pair[1] is cls)
    start = next(starts, len(held))
    hooks = tuple(held[start : start + 2])
    are_hooks = len(hooks) == 2 and all(map(callable, hooks)) and hooks[0] is not hooks[1]
    return hooks if are_hooks else ()


def _probe_flatten(flatten: Any) -> bool:
    ((key, child),), _ = flatten({"a": 1})
    return key == jax.tree_util.DictKey("a") and child == 1


@probed(_JAX, "flatten pytree nodes", _probe_flatten)
def flatten_one_level(obj: Any) -> tuple[Any, Any]:
    """A node's (key, child) pairs, and its aux data."""
    return jax.tree_util.default_registry.flatten_one_level_with_keys(obj)  # type: ignore[return-value]


@functools.cache
def _sample_dataclass() -> type:
    @dataclasses.dataclass
    class Sample:
        data: int
        first: int
        second: int

    return jax.tree_util.register_dataclass(Sample, ["data"], ["first", "second"])


def _probe_arity(arity_of: Any) -> bool:
    return bool(arity_of(_sample_dataclass()) == (1, 2))


@probed(_JAX, "check a stored tree before JAX reads it", _probe_arity)
def dataclass_arity(cls: type) -> tuple[int, int] | None:
    """How many data and meta fields `register_dataclass` gave a class. None for other nodes."""
    from jax._src.tree_util import _registry

    flatten = getattr(_registry.get(cls), "to_iter", None)
    if flatten is None or "register_dataclass." not in getattr(flatten, "__qualname__", ""):
        return None
    cells = inspect.getclosurevars(flatten).nonlocals
    return len(cells["data_fields"]), len(cells["meta_fields"])


@probed(_JAX, "make a tree definition", lambda make: make(list, None, []).unflatten([]) == [])
def _unchecked_treedef(cls: type, aux: Any, children: list[PyTreeDef]) -> PyTreeDef:
    make: Any = PyTreeDef.from_node_data_and_children
    return make(jax.tree_util.default_registry, (cls, aux), children)


@functools.cache
def checks_arity_itself() -> bool:
    """True from jax 0.12.2. It is tried with too many values, which no version reads past."""
    leaf = jax.tree.structure(0)
    for aux, children in (((1, 2, 3), [leaf]), ((1, 2), [leaf, leaf])):
        with contextlib.suppress(ValueError):
            _unchecked_treedef(_sample_dataclass(), aux, children)
            return False
    return True


def treedef_of(cls: type, aux: Any, children: list[PyTreeDef]) -> PyTreeDef:
    """The tree definition of one node. It is never made if it cannot be checked."""
    # With the wrong number of either, JAX would read past the end of a list, and crash.
    is_safe = cls.__module__ == "builtins" or checks_arity_itself()
    arity = None if is_safe else dataclass_arity(cls)
    if arity and (type(aux) is not tuple or arity != (len(children), len(aux))):
        raise ValueError(f"{cls.__name__} has {arity[0]} data and {arity[1]} static fields now")
    return _unchecked_treedef(cls, aux, children)


def _probe_coordinator(get_client: Any) -> bool:
    from jax._src.lib import _jax

    get_client()
    methods = ("key_value_set_bytes", "key_value_try_get_bytes", "blocking_key_value_get_bytes")
    return all(hasattr(_jax.DistributedRuntimeClient, m) for m in (*methods, "key_value_delete"))


@probed(_JAX, "talk to the other processes", _probe_coordinator)
def coordinator() -> Any:
    """The client of `jax.distributed`'s key-value store, or None."""
    from jax._src.distributed import global_state

    return global_state.client


def _probe_literal(make: Any) -> bool:
    dtype = np.dtype("float32")
    strengths = [make(np.ones(1, dtype), dtype, weak).weak_type for weak in (True, False)]
    return make(1.0, dtype, True).dtype == dtype and strengths == [True, False]


@probed(_JAX, "rebuild the constants that tracing leaves behind", _probe_literal)
def typed_literal(value: Any, dtype: np.dtype, weak: bool) -> Any:
    """A number or a NumPy array that carries a JAX type."""
    from jax._src import literals
    from jax._src.core import ShapedArray

    if not isinstance(dtype, np.dtype):
        raise TypeError("its dtype is not one")
    if isinstance(value, np.ndarray):
        make: Any = literals.TypedNdArray
        with contextlib.suppress(TypeError):  # only jax 0.8 and 0.9 have this keyword
            return make(value, weak_type=bool(weak))
        abstract = ShapedArray(value.shape, value.dtype, weak_type=bool(weak))
        return make(value, abstract)
    return getattr(literals, f"Typed{type(value).__name__.capitalize()}")(value, dtype)


# JAX does not export these classes. One that is renamed is refused at save as an unknown object.


def _is_jax_class(cls: type, *names: str) -> bool:
    return cls.__name__ in names and cls.__module__.partition(".")[0] in ("jax", "jaxlib")


def is_literal_class(cls: type) -> bool:
    return cls.__module__ == "jax._src.literals" and cls.__name__.startswith("Typed")


def is_key_dtype_class(cls: type) -> bool:
    return _is_jax_class(cls, "KeyTy")


def is_ref_class(cls: type) -> bool:
    return _is_jax_class(cls, "Ref")


def is_jaxpr_class(cls: type) -> bool:
    return _is_jax_class(cls, "Jaxpr", "ClosedJaxpr")


def is_device_array_class(cls: type) -> bool:
    return _is_jax_class(cls, "ArrayImpl")


def is_array_class(cls: type) -> bool:
    return issubclass(cls, jax.Array) or _is_jax_class(cls, "ArrayImpl", "PRNGKeyArray")


def has_status(error: BaseException, status: str) -> bool:
    """Whether XLA failed with this status, such as NOT_FOUND, which it gives only in the text."""
    return status in str(error)


def require_programs(what: str) -> None:
    """Exporting and tracing again use parts of JAX that came with 0.10."""
    if jax.__version_info__ < (0, 10):
        raise UnsupportedError(f"{what}, which needs jax 0.10 or later. This is {_JAX}.", "version")
