"""NumPy's dtypes, random generators, and arrays of things other than numbers."""

import math
import re
from operator import attrgetter
from typing import Any

import numpy as np

from ...._errors import UnsupportedError
from ...._format import dtypes
from ...leaf_codec import LeafCodec, exactly, expect, expect_each, expect_shape

_BIT_GENERATORS = {
    cls.__name__: cls
    for cls in (
        *(np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM),
        *(np.random.Philox, np.random.SFC64),
    )
}
_TYPE_STRING = re.compile(r"[<>|]([biufcSUV][0-9]+|O|[mM]8(\[[0-9]*[a-zA-Z]{1,2}\])?)")
_STATE_BOUNDS = {"pos": 624, "buffer_pos": 4}  # NumPy indexes with these and does not check


def _describe_dtype(dtype: np.dtype[Any]) -> Any:
    if dtype.metadata:
        raise UnsupportedError("a dtype with metadata.")
    if dtype.fields is not None:
        fields = tuple((name, *dtype.fields[name][:2]) for name in dtype.names or ())
        return "record", fields, dtype.itemsize
    if dtype.subdtype:
        return "block", *dtype.subdtype
    name = dtypes.name_of(dtype)
    if name and dtype.isnative:
        return name
    if dtype.kind == "T" and dtype == np.dtypes.StringDType():
        return "text"
    if (dtype.kind in "fc" and not name) or not _TYPE_STRING.fullmatch(dtype.str):
        raise UnsupportedError(f"the dtype {dtype}, which has no portable form.")
    return dtype.str


def _make_dtype(description: Any) -> np.dtype[Any]:
    if type(description) is str:
        if description in dtypes.ITEM_BYTES:
            return dtypes.numpy_dtype(description)
        if description == "text":
            return np.dtypes.StringDType()
        if not _TYPE_STRING.fullmatch(description) or re.search(r"\[0+[a-zA-Z]", description):
            raise ValueError(f"{description!r} is not a dtype")
        return np.dtype(description)
    form, first, second = expect(description, tuple)
    if expect(form, str) == "block":
        return np.dtype((_as_dtype(first), expect_shape(second)))
    fields = expect_each(first, tuple)
    layout: Any = {
        "names": [expect(field[0], str) for field in fields],
        "formats": [_as_dtype(field[1]) for field in fields],
        "offsets": [expect(field[2], int) for field in fields],
        "itemsize": expect(second, int),
    }
    return np.dtype(layout)


def _as_dtype(value: Any) -> np.dtype[Any]:
    if not isinstance(value, np.dtype):
        raise TypeError(f"expected a dtype, found {type(value).__name__}")
    return value


def _split_array(value: Any) -> tuple[Any, ...]:
    array = np.asarray(value)
    if array.dtype.kind in "OT":
        return array.dtype, array.shape, array.reshape(-1).tolist(), False
    if array.dtype.hasobject:
        raise UnsupportedError("a record array that holds objects.")
    _describe_dtype(array.dtype)
    data = array.tobytes()
    if array.dtype.fields is not None:  # padding is uninitialised memory
        clean = np.zeros(array.shape, array.dtype)
        for name in array.dtype.names or ():
            clean[name] = array[name]
        data = clean.tobytes()
    return array.dtype, array.shape, data, isinstance(value, np.generic)


def _make_array(dtype: Any, shape: Any, data: Any, is_scalar: bool) -> Any:
    shape = expect_shape(shape)
    count = math.prod(shape)
    if _as_dtype(dtype).kind in "OT":
        if len(expect(data, list)) != count:
            raise ValueError("its items do not fill its shape")
        array = np.empty(count, dtype)
        for index, item in enumerate(data):
            array[index] = item if dtype.kind == "O" else expect(item, str)
        return array.reshape(shape)
    if dtype.hasobject or not dtype.itemsize or len(expect(data, bytes)) != count * dtype.itemsize:
        raise ValueError("its bytes do not fill its shape")
    # Copied as bytes: NumPy would go field by field, and fields can overlap many times over.
    array = np.frombuffer(bytearray(data), dtype).reshape(shape)
    return array[()] if expect(is_scalar, bool) else array


def _plain(state: Any) -> Any:
    """Lists for arrays, so that the options of `load` cannot change a generator's state."""
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, (np.ndarray, np.generic)) else state


def _checked(state: Any) -> Any:
    for key, value in expect(state, dict).items():
        if expect(key, str) in _STATE_BOUNDS and not 0 <= expect(value, int) <= _STATE_BOUNDS[key]:
            raise ValueError(f"its {key} is out of range")
        if key == "state" and type(value) is dict:
            _checked(value)
        else:
            expect_each(value if type(value) is list else [value], int, str, float)
    return state


def _make_bit_generator(state: Any, seed_sequence: Any) -> Any:
    cls = _BIT_GENERATORS[_checked(state)["bit_generator"]]
    generator = cls(expect(seed_sequence, np.random.SeedSequence, type(None)) or 0)
    generator.state = state
    return generator


def _make_seed_sequence(entropy: Any, spawn_key: Any, pool_size: Any, spawned: Any) -> Any:
    words = (entropy,) if type(entropy) is int else expect_each(entropy, int)
    words += expect_each(spawn_key, int)
    if expect(pool_size, int) > 256 or sum(1 + word.bit_length() for word in words) > 1 << 16:
        raise ValueError("it is too large")
    return np.random.SeedSequence(
        entropy, spawn_key=spawn_key, pool_size=pool_size, n_children_spawned=expect(spawned, int)
    )


def _make_generator(bit_generator: Any) -> np.random.Generator:
    return np.random.Generator(expect(bit_generator, *_BIT_GENERATORS.values()))


def _make_random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(_make_bit_generator(state, None))
    generator.set_state(state)
    return generator


NDARRAY = LeafCodec("ndarray", lambda cls: False, _split_array, _make_array)
CODECS = (
    NDARRAY,
    LeafCodec(
        "dtype",
        lambda cls: issubclass(cls, np.dtype),
        lambda dtype: (_describe_dtype(dtype),),
        _make_dtype,
    ),
    LeafCodec(
        "seed_sequence",
        exactly(np.random.SeedSequence),
        lambda seeds: (
            _plain(seeds.entropy),
            *attrgetter("spawn_key", "pool_size", "n_children_spawned")(seeds),
        ),
        _make_seed_sequence,
    ),
    LeafCodec(
        "bit_generator",
        exactly(*_BIT_GENERATORS.values()),
        lambda generator: (_plain(generator.state), generator.seed_seq),
        _make_bit_generator,
    ),
    LeafCodec(
        "generator", exactly(np.random.Generator), lambda g: (g.bit_generator,), _make_generator
    ),
    LeafCodec(
        "random_state",
        exactly(np.random.RandomState),
        lambda generator: (_plain(generator.get_state(legacy=False)),),
        _make_random_state,
    ),
)
