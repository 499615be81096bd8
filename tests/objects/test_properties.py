"""Random object graphs, dtypes, shapes, layouts and shardings come back as they were."""

import collections
import dataclasses
import functools
import io
import math
import struct
from unittest import mock

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support import scenarios

import pyjaxckpt as ckpt
from fuzz.seeds import TRUST, Access, Colour, Layer, Plain, Point
from pyjaxckpt._format import dtypes
from pyjaxckpt._io import writer

pytestmark = pytest.mark.core


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def exists(name):
    try:
        return dtypes.numpy_dtype(name).name == name
    except ckpt.CheckpointError:  # it is newer than the installed ml_dtypes
        return False


DTYPES = [dtypes.numpy_dtype(name) for name in dtypes.ITEM_BYTES if exists(name)]
JAX_DTYPES = ["bool", "int8", "uint16", "int32", "bfloat16", "float32", "complex64", "float8_e5m2"]


def noise(shape, dtype, seed):
    """Any bit pattern at all, so NaNs with payloads too."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    highest = 2 if dtype.kind == "b" else rng.choice([2, 256])  # the first compresses
    data = rng.integers(highest, size=math.prod(shape) * dtype.itemsize, dtype="uint8")
    return data.view(dtype).reshape(shape)


@st.composite
def numpy_arrays(draw):
    shape = draw(st.lists(st.sampled_from([0, 1, 2, 3, 7, 12]), max_size=4))
    array = noise(shape, draw(st.sampled_from(DTYPES)), draw(st.integers(0, 99)))
    if array.dtype.kind in "iufc" and array.dtype.isbuiltin == 1 and draw(st.booleans()):
        array = array.view(array.dtype.newbyteorder())
    strides = [slice(None, None, draw(st.sampled_from([1, 1, -1, 2]))) for _ in shape]
    array = array[(*strides, ...)].transpose(draw(st.permutations(range(len(shape)))))
    return np.broadcast_to(array, (2, *array.shape)) if draw(st.booleans()) else array


jax_arrays = st.builds(
    lambda *arguments: jax.device_put(noise(*arguments)),
    st.lists(st.integers(0, 4), max_size=3),
    st.sampled_from(JAX_DTYPES).map(dtypes.numpy_dtype),
    st.integers(0, 99),
)
any_float = st.binary(min_size=8, max_size=8).map(lambda data: struct.unpack("d", data)[0])
any_text = st.text(st.characters() | st.sampled_from('\ud800"[].\\'), max_size=5)
scalars = st.one_of(
    st.sampled_from([None, True, False, Colour.RED, Access(0), Access(3), len, int, 2**53]),
    st.integers(),
    st.floats(allow_nan=False),
    any_text,
    st.binary(max_size=5),
    st.fractions(),
    st.dates(),
    st.uuids(),
)
keys = st.recursive(
    scalars, lambda inner: st.frozensets(inner, max_size=2) | st.tuples(inner, inner), max_leaves=4
)
leaves = st.one_of(
    keys,
    any_float,
    st.floats(),
    st.complex_numbers(),
    st.decimals(),
    st.datetimes(),
    st.timedeltas(),
    st.sets(keys, max_size=3),
    numpy_arrays(),
    jax_arrays,
    st.sampled_from([np.str_(""), np.bytes_(b""), np.bytes_(b"a"), np.array([""]), np.float16(1)]),
)


@st.composite
def graphs(draw):
    """Each value holds any earlier ones, and then lists and objects get later ones: cycles."""
    values = draw(st.lists(leaves, min_size=1, max_size=5))

    def some():
        return values[draw(st.integers(0, len(values) - 1))]

    def entries():
        return {key: some() for key in draw(st.lists(keys, max_size=3))}

    makers = [
        lambda: [some(), some()],
        lambda: (some(), some()),
        entries,
        lambda: collections.OrderedDict(entries()),
        lambda: collections.defaultdict(list, entries()),
        lambda: Point(some(), some()),
        lambda: Layer(some(), draw(any_text)),
        lambda: Plain(a=some(), b=some()),
        lambda: functools.partial(max, some(), key=some()),
    ]
    for _ in range(draw(st.integers(1, 8))):
        values.append(draw(st.sampled_from(makers))())
    for value in values:
        if type(value) is list and draw(st.booleans()):
            value.append(some())
        elif type(value) is Plain and draw(st.booleans()):
            value.later = some()
    return values


def parts_of(value):
    """What a container holds, in order. None for a leaf."""
    if isinstance(value, dict):
        return [*value, *value.values(), getattr(value, "default_factory", None)]
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, Plain) or dataclasses.is_dataclass(value):
        return [item for pair in sorted(vars(value).items()) for item in pair]
    return None


def exact(value):
    if isinstance(value, (np.ndarray, np.generic, jax.Array)):
        return value.dtype, value.shape, np.asarray(value).tobytes()
    if isinstance(value, (float, complex)):
        return struct.pack("dd", value.real, value.imag)
    if isinstance(value, (set, frozenset)):
        return sorted(ascii((type(item), exact(item))) for item in value)
    return [(type(v), exact(v)) for v in value] if isinstance(value, tuple) else repr(value)


def assert_same_graph(saved, loaded):
    """Same types and bits, and the same things shared."""
    forwards, backwards, pairs = {}, {}, [(saved, loaded)]
    for old, new in pairs:
        assert type(new) is type(old)
        if isinstance(old, (list, dict, set, Plain, Layer, np.ndarray, jax.Array)):
            is_known = id(old) in forwards
            assert forwards.setdefault(id(old), new) is new
            assert backwards.setdefault(id(new), old) is old
            if is_known:
                continue
        if (parts := parts_of(old)) is None:
            assert exact(new) == exact(old)
        else:
            pairs += zip(parts, parts_of(new), strict=True)


@seeded(120)
@given(graphs(), st.booleans())
def test_object_graphs(tree, compress):
    data = ckpt.dumps(tree, compress=compress)
    ckpt.verify(io.BytesIO(data))
    assert_same_graph(tree, ckpt.loads(data, trust=TRUST))
    for path, array in ckpt.load_arrays(io.BytesIO(data)).items():
        selected = np.asarray(ckpt.loads(data, select=path))
        assert selected.astype(array.dtype).tobytes() == array.tobytes()


@seeded(300)
@given(numpy_arrays(), st.sampled_from([False, True, 3]), st.sampled_from([16, 112, 1 << 21]))
def test_dtypes_shapes_and_layouts(array, compress, block_bytes):
    with mock.patch.object(writer, "BLOCK_BYTES", block_bytes):
        data = ckpt.dumps(array, compress=compress)
    assert exact(ckpt.loads(data)) == exact(array)


@st.composite
def shardings(draw, rank):
    sizes = draw(st.sampled_from([(1,), (2,), (8,), (2, 2), (4, 2), (2, 2, 2)]))
    devices = draw(st.permutations(jax.devices()))[: math.prod(sizes)]
    names = "xyz"[: len(sizes)]
    axis_of = {name: draw(st.integers(-1, rank - 1)) for name in draw(st.permutations(names))}
    spec = [tuple(n for n in axis_of if axis_of[n] == axis) or None for axis in range(rank)]
    return NamedSharding(Mesh(np.reshape(devices, sizes), tuple(names)), PartitionSpec(*spec))


@seeded(100)
@given(st.data())
def from_any_sharding_to_any_other(data):
    shape = data.draw(st.lists(st.sampled_from([8, 16, 24]), max_size=3))
    value = noise(shape, dtypes.numpy_dtype(data.draw(st.sampled_from(JAX_DTYPES))), 0)
    before, after = data.draw(shardings(len(shape))), data.draw(shardings(len(shape)))
    with mock.patch.object(writer, "BLOCK_BYTES", data.draw(st.sampled_from([200, 1 << 21]))):
        file = ckpt.dumps(jax.device_put(value, before), compress=data.draw(st.booleans()))
    assert exact(ckpt.load_arrays(io.BytesIO(file))[""]) == exact(value)
    for loaded, wanted in ((ckpt.loads(file), before), (ckpt.loads(file, sharding=after), after)):
        assert loaded.sharding.is_equivalent_to(wanted, len(shape))
        for shard in loaded.addressable_shards:
            assert exact(shard.data) == exact(value[(*shard.index, ...)])


def test_shardings():
    outcome = scenarios.finish([scenarios.start(__file__, devices=8)])[0]
    outcome.check("from_any_sharding_to_any_other")


if __name__ == "__main__":
    scenarios.run([from_any_sharding_to_any_other])
