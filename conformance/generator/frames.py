"""SPEC.md: Encodings, in the details of RFC 8878 that a Zstandard library hides."""

from .blocks import encoded, frame, planes, shard
from .cases import Cases, invalid, valid
from .values import Array, array

_SIZE = 64
_ZEROS = [(1, _SIZE, b"\0")]


def _zeros_in(stored: bytes, encoding: str = "zstd") -> Array:
    zeros = array(data=bytes(_SIZE), shape=[_SIZE])
    return zeros.stored_as(shard(encoded(stored, _SIZE, encoding)))


def cases() -> Cases:
    whole, half = frame(_ZEROS, _SIZE), frame([(1, _SIZE // 2, b"\0")], _SIZE // 2)
    yield from valid(
        "zstd", "E1", empty_first_block=_zeros_in(frame([(0, 0, b""), *_ZEROS], _SIZE))
    )
    # The whole byte turns, however few bits the element has; and `complex32` has two planes.
    for dtype, item, width in (("int4", 1, 1), ("bool", 1, 1), ("complex32", 4, 2)):
        data = b"\x81\x08\1\x0f" + bytes(_SIZE - 4)
        held = array("", dtype, data, [_SIZE // item]).stored_as(shard(planes(data, width)))
        yield from valid("planes", "E2", **{dtype: held})
    yield from invalid(
        "E1",
        two_halves=_zeros_in(half + half),
        no_last_block=_zeros_in(frame([*_ZEROS, (0, 0, b"")], _SIZE)[:-3]),
        content_checksum_missing=_zeros_in(frame(_ZEROS, _SIZE, checksum_of=bytes(_SIZE))[:-4]),
        only_a_skippable_frame=_zeros_in(bytes.fromhex("5f2a4d18 00000000")),
        planes_and_a_trailing_byte=_zeros_in(whole + b"\0", "planes"),
    )
    unsized = frame(_ZEROS, None, window=0)
    yield from invalid("E2", planes_without_a_content_size=_zeros_in(unsized, "planes"))
