"""JAX's descriptions of trees, arrays and devices."""

import collections
import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from ...._arrays import jax_internals, shardings
from ...._errors import UnsupportedError
from ...leaf_codec import LeafCodec, exactly, expect, expect_each, expect_labels, expect_shape
from ...libraries import adapter_for
from ...reflect import classes, lookup

_TREEDEF: Any = jax.tree_util.PyTreeDef
_TREE_KEYS: dict[str, tuple[Any, type | None]] = {
    "DictKey": (jax.tree_util.DictKey, None),
    "FlattenedIndexKey": (jax.tree_util.FlattenedIndexKey, int),
    "GetAttrKey": (jax.tree_util.GetAttrKey, str),
    "SequenceKey": (jax.tree_util.SequenceKey, int),
}
_UNCONSTRAINED = ...
_MAX_TREEDEF_NODES = 1 << 22


def _field_order(cls: Any) -> tuple[str, ...] | None:
    """Children are positional in a treedef, so it means something else if these move."""
    if cls is not None and classes.is_namedtuple(cls):
        return tuple(cls._fields)
    return tuple(f.name for f in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else None


def _split_treedef(treedef: Any) -> tuple[Any, ...]:
    cls, aux = treedef.node_data() or (None, None)
    return cls, aux, tuple(treedef.children()), _field_order(cls)


def _make_treedef(cls: Any, aux: Any, inner: Any, fields: Any) -> Any:
    inner = list(expect_each(inner, _TREEDEF))
    if cls is None and not inner:
        return jax.tree.structure(0)
    if not lookup.is_class(cls):
        raise TypeError(f"expected a class, found {type(cls).__name__}")
    if not (jax_internals.is_pytree_node(cls) or classes.is_namedtuple(cls)):
        raise TypeError(f"{cls.__name__} is not a registered pytree node")
    if (fields if fields is None else expect_each(fields, str)) != _field_order(cls):
        raise ValueError(f"{cls.__name__} had the fields {fields}, and has {_field_order(cls)}")
    # JAX does not check these, and would read past the end of a list later.
    count: int | None
    if cls in (dict, collections.OrderedDict):
        count = len(expect(aux, list, tuple))
    else:
        count = (
            0 if cls is type(None) else len(fields) if issubclass(cls, tuple) and fields else None
        )
    if count not in (None, len(inner)) or sum(t.num_nodes for t in inner) > _MAX_TREEDEF_NODES:
        raise ValueError("it has the wrong number of children")
    adapter = adapter_for(cls)
    if adapter and adapter.check_treedef:
        adapter.check_treedef(cls, aux, inner)
    try:
        return jax_internals.treedef_of(cls, aux, inner)
    except ValueError:  # JAX traces with a registry of its own, and will not mix two
        return jax_internals.treedef_of(cls, aux, list(map(_in_default_registry, inner)))


def _in_default_registry(treedef: Any) -> Any:
    if treedef.node_data() is None:
        return jax.tree.structure(0)
    children = list(map(_in_default_registry, treedef.children()))
    cls, aux = treedef.node_data()
    return jax_internals.treedef_of(cls, aux, children)


def _split_struct(struct: Any) -> tuple[Any, ...]:
    fields = struct.shape, struct.dtype, struct.weak_type, struct.sharding
    if not all(type(extent) is int for extent in struct.shape):
        raise UnsupportedError("a ShapeDtypeStruct with a symbolic shape.")
    if _make_struct(*fields) != struct and not _differs_in_defaults_only(struct):
        raise UnsupportedError("a ShapeDtypeStruct with a layout, manual axes or a reference type.")
    return fields


def _differs_in_defaults_only(struct: Any) -> bool:
    """Those that `eval_shape` makes spell out what a new one leaves unsaid."""
    manual = getattr(struct, "manual_axis_type", None)
    layout = struct.format.layout
    is_row_major = layout is None or layout.major_to_minor == tuple(range(struct.ndim))
    return is_row_major and not struct.is_ref and (manual is None or manual.empty)


def _make_struct(shape: Any, dtype: Any, weak_type: Any, sharding: Any) -> jax.ShapeDtypeStruct:
    if not isinstance(dtype, np.dtype) and not jax_internals.is_key_dtype_class(type(dtype)):
        raise TypeError("its dtype is not one")
    if not (sharding is None or isinstance(sharding, jax.sharding.Sharding)):
        raise TypeError("its sharding is not one")
    shape = expect_shape(shape)
    weak_type = expect(weak_type, bool)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding, weak_type=weak_type)


def _split_key_dtype(dtype: Any) -> tuple[str]:
    name = jax_internals.prng_name(dtype)
    if name:
        return (name,)
    raise UnsupportedError(f"the unregistered key type {dtype}.")


def _split_literal(literal: Any) -> tuple[Any, ...]:
    base = next((kind for kind in (int, float, complex) if isinstance(literal, kind)), None)
    if base is None:  # an array, though not NumPy's in jax 0.8
        return np.array(literal), literal.dtype, literal.weak_type
    return base(literal), literal.dtype, True


def _make_literal(value: Any, dtype: Any, weak_type: Any) -> Any:
    if isinstance(value, (jax.Array, jax.ShapeDtypeStruct)):  # as the caller asked
        return value
    return jax_internals.typed_literal(
        expect(value, np.ndarray, int, float, complex), dtype, weak_type
    )


def _make_ref(value: Any) -> Any:
    if isinstance(value, jax.ShapeDtypeStruct):  # as the caller asked
        return value
    if not isinstance(value, (jax.Array, np.ndarray)):
        raise TypeError(f"expected an array, found {type(value).__name__}")
    return jax.new_ref(value)


def _make_device(platform: Any, position: Any) -> Any:
    platform = expect(platform, str)
    found = shardings.find_devices(platform, [position]) if expect(position, int) >= 0 else None
    if found:
        return found[0]
    raise ValueError(f"this program has no {platform} device number {position}")


def _split_spec(spec: PartitionSpec) -> tuple[Any, ...]:
    if spec.unreduced or spec.reduced:
        raise UnsupportedError("a PartitionSpec with reduced or unreduced axes.")
    return (tuple(_UNCONSTRAINED if e is PartitionSpec.UNCONSTRAINED else e for e in spec),)


def _make_spec(partitions: Any) -> PartitionSpec:
    entries = expect(partitions, tuple)
    return PartitionSpec(
        *(PartitionSpec.UNCONSTRAINED if e is ... else expect_labels(e) for e in entries)
    )


def _split_mesh(mesh: Any) -> tuple[Any, ...]:
    kinds = tuple(kind.name.lower() for kind in mesh.axis_types or ())
    devices = tuple(mesh.devices.flat) if isinstance(mesh, Mesh) else None
    return tuple(mesh.axis_names), tuple(mesh.axis_sizes), kinds, devices


def _make_mesh(names: Any, sizes: Any, kinds: Any, devices: Any) -> Any:
    names = expect_labels(expect(names, tuple))
    sizes = expect_shape(sizes)
    types = tuple(map(shardings.axis_type, expect_each(kinds, str)))
    if devices is None:
        return AbstractMesh(sizes, names, types)
    return Mesh(np.array(expect_each(devices, jax.Device)).reshape(sizes), names, axis_types=types)


def _split_sharding(sharding: Any) -> tuple[Any, ...]:
    if jax_internals.is_on_one_device(sharding):
        return next(iter(sharding.device_set)), None, sharding.memory_kind
    if isinstance(sharding, NamedSharding):
        return sharding.mesh, sharding.spec, sharding.memory_kind
    raise UnsupportedError(f"a {type(sharding).__name__}. Use a NamedSharding.")


def _make_sharding(where: Any, spec: Any, memory: Any) -> Any:
    memory = expect(memory, str, type(None))
    if spec is None:
        return jax_internals.on_device(expect(where, jax.Device), memory)
    mesh = expect(where, Mesh, AbstractMesh)
    return NamedSharding(mesh, expect(spec, PartitionSpec), memory_kind=memory)


def _make_tree_key(kind: Any, key: Any) -> Any:
    cls, allowed = _TREE_KEYS[expect(kind, str)]
    return cls(expect(key, allowed) if allowed else key)


CODECS = (
    LeafCodec(
        "tree_key",
        exactly(*(cls for cls, _ in _TREE_KEYS.values())),
        lambda entry: (type(entry).__name__, getattr(entry, entry.__match_args__[0])),
        _make_tree_key,
    ),
    LeafCodec("treedef", exactly(_TREEDEF), _split_treedef, _make_treedef),
    LeafCodec("shape_dtype_struct", exactly(jax.ShapeDtypeStruct), _split_struct, _make_struct),
    LeafCodec(
        "key_dtype",
        jax_internals.is_key_dtype_class,
        _split_key_dtype,
        lambda name: jax_internals.key_dtype(expect(name, str)),
    ),
    LeafCodec("typed_literal", jax_internals.is_literal_class, _split_literal, _make_literal),
    LeafCodec(
        "ref",
        jax_internals.is_ref_class,
        lambda ref: (ref[...],),
        _make_ref,
        is_rehearsed=False,  # which would copy its array
    ),
    LeafCodec(
        "device",
        exactly(jax.Device),
        lambda device: (device.platform, shardings.position_of(device)),
        _make_device,
        is_rehearsed=False,  # since the answer depends on the machine
    ),
    LeafCodec("partition_spec", exactly(PartitionSpec), _split_spec, _make_spec),
    LeafCodec("mesh", exactly(Mesh, AbstractMesh), _split_mesh, _make_mesh),
    LeafCodec(
        "sharding",
        lambda cls: issubclass(cls, jax.sharding.Sharding),
        _split_sharding,
        _make_sharding,
    ),
)
