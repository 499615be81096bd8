import struct
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from support.bits import DTYPES, JAX_DTYPES, assert_same, patterns
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._arrays import jax_internals
from pyjaxckpt._io import writer

pytestmark = pytest.mark.core


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_numpy_arrays_and_scalars(dtype, compress):
    tree = [patterns(dtype, shape) for shape in [(), (0,), (3, 0, 2), (50, 7)]]
    tree += [tree[0][()], np.repeat(tree[-1], 40)]
    for got, expected in zip(ckpt.loads(ckpt.dumps(tree, compress=compress)), tree, strict=True):
        assert_same(got, expected)


@pytest.mark.parametrize("dtype", JAX_DTYPES, ids=str)
def test_jax_arrays(dtype):
    with jax.enable_x64():
        tree = [jax.device_put(patterns(dtype, shape)) for shape in [(), (0, 2), (50, 7)]]
        for got, expected in zip(trip(tree), tree, strict=True):
            assert_same(got, expected)


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda a: a.T,
        lambda a: a[::-1, ::2, 1:],
        lambda a: np.broadcast_to(a[0], (4, 9, 11)),
        lambda a: a.astype(">f4"),
        lambda a: (a + 2j).astype(">c8").T,
        lambda a: a.astype(ml_dtypes.bfloat16)[:, 1],
        lambda a: np.array(a[1, 1, 1], ">f8"),
        lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1),
    ],
)
def test_any_memory_layout(view, monkeypatch):
    monkeypatch.setattr(writer, "BLOCK_BYTES", 112)
    monkeypatch.setattr(writer, "_SMALL_BYTES", 0)
    array = view(np.arange(7 * 9 * 11, dtype=np.float32).reshape(7, 9, 11))
    assert_same(trip(array), array)


@pytest.mark.parametrize(
    "array",
    [
        np.array(["a", "bcd"]),
        np.array([b"x", b"yz"]),
        np.array(["a", "λ" * 40], np.dtypes.StringDType()),
        np.array(["2020-01-02"], "M8[D]"),
        np.array([(1, [2.5, 3])], np.dtype([("a", "i1"), ("b", "f8", (2,))], align=True)),
        np.array([[1, "a"], [None, 2.5]], object),
        np.str_("word"),
        np.timedelta64(3, "s"),
    ],
    ids=lambda a: str(a.dtype),
)
def test_arrays_of_other_things(array):
    got = trip(array)
    assert (type(got), got.dtype, got.shape) == (type(array), array.dtype, array.shape)
    assert np.all(got == array)


@pytest.mark.parametrize("is_private_route_gone", [False, True])
def test_weak_types_promote_as_before(is_private_route_gone, monkeypatch):
    if is_private_route_gone:
        monkeypatch.setattr(jax_internals.quick_put, "works", False)
    weak, vector, strong = trip([jnp.asarray(0.5), jnp.full(3, 1.5), jnp.float32(0.5)])
    half = jnp.ones(3, jnp.bfloat16)
    assert [(half * x).dtype for x in (weak, vector, strong)] == ["bfloat16"] * 2 + ["float32"]


def test_the_fast_private_route_into_jax_exists():
    assert jax_internals.quick_put.works


def test_a_jax_array_in_column_major_order():
    from jax.experimental.layout import Format, Layout

    array = jnp.arange(6.0).reshape(2, 3)
    columns = jax.device_put(array, Format(Layout((1, 0)), array.sharding))
    assert columns.format.layout.major_to_minor == (1, 0)
    assert_same(trip(columns), array)


def test_commitment_is_kept():
    loose, fixed = trip([jnp.ones(2), jax.device_put(jnp.ones(2), jax.devices()[0])])
    assert (loose.committed, fixed.committed) == (False, True)


def test_keys_of_every_implementation():
    prngs = sys.modules[type(jax.random.key(0)).__module__].prngs  # the module has moved
    assert {"threefry2x32", "rbg", "unsafe_rbg"} <= set(prngs)
    for name in prngs:
        key = jax.random.key(7, impl=name)
        for keys in (key, jax.random.split(key, (2, 3)), jax.random.split(key, 0)):
            got = trip(keys)
            assert (got.dtype, got.shape) == (keys.dtype, keys.shape)
            assert_same(jax.random.key_data(got), jax.random.key_data(keys))


@pytest.mark.parametrize(
    "value",
    [None, True, 0, -(2**53), 2**53 - 1, -(7**9000), "", "λ\0\n", "\ud800", b"", b"\0\xff", ...],
    ids=lambda value: type(value).__name__,
)
def test_python_scalars(value):
    got = trip(value)
    assert type(got) is type(value)
    assert got == value


@pytest.mark.parametrize(
    "bits", ["7ff8000000000123", "fff0000000000001", "8000000000000000", "0000000000000001"]
)
def test_float_bits(bits):
    (number,) = struct.unpack(">d", bytes.fromhex(bits))
    real, both = trip([number, complex(-np.inf, number)])
    assert struct.pack(">d", real).hex() == struct.pack(">d", both.imag).hex() == bits


def test_64_bits_are_never_narrowed_in_silence():
    with jax.enable_x64():
        data = ckpt.dumps({"count": jnp.asarray(2**40 + 1), "mean": jnp.ones(2)})
    with pytest.raises(ckpt.MismatchError, match="(?s)count: int64.*mean.*jax_enable_x64.*numpy"):
        ckpt.loads(data)
    assert ckpt.loads(data, arrays="numpy")["count"] == 2**40 + 1
    assert ckpt.loads(data, select="mean", dtype="float32").dtype == "float32"


def test_jax_adopts_what_was_read_without_a_copy(monkeypatch):
    addresses, assemble = [], jax_internals.assemble

    def spy(shape, sharding, pieces, *rest, **options):
        addresses.append(pieces[0].ctypes.data)
        return assemble(shape, sharding, pieces, *rest, **options)

    monkeypatch.setattr(jax_internals, "assemble", spy)
    with jax.default_device("cpu"):
        loaded = trip([jnp.ones(size) for size in (5000, 100_001, 3_000_000)])
    assert [array.unsafe_buffer_pointer() for array in loaded] == addresses


def test_nothing_is_compiled(caplog):
    tree = [jax.device_put(np.ones(n, np.float32)) for n in range(30, 35)]
    tree += [jnp.full(37, 0.5), jax.random.split(jax.random.key(0), 39)]
    with jax.log_compiles():
        data = ckpt.dumps(tree)
        ckpt.loads(data)
        ckpt.loads(data, dtype="bfloat16")
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(tree[0])
        assert "Compiling" in caplog.text
