"""SPEC.md, "Text form": a checkpoint as one JSON object, and back."""

import binascii
import json
import math
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from decimal import Context, Decimal
from itertools import islice
from typing import Any

import ml_dtypes
import msgspec
import numpy as np
from msgspec import UNSET

from .._errors import FormatError
from .._format import boxes, container, dtypes, layout, limits, strict_json
from .._format.graph import paths, traversal
from .._format.graph import rules as graph_rules
from .._format.manifest import Array, ArrayHeader
from .._format.text_records import TextArray, TextForm
from .._runtime.display import one_line
from .._runtime.gc_pause import no_collection
from .._storage.base import Place, Write
from . import writer
from .checkpoint import Checkpoint
from .reader import Request, read_boxes

MAX_VALUES = 1024  # a larger array is written as hex
_RUN_BYTES = 2 << 20
_STRICTNESS = (
    "It can have no comments, code fences or trailing commas, and an array with a NaN or an"
    " infinity needs `hex`."
)


def to_text(checkpoint: Checkpoint, write: Write, hex_only: bool = False) -> None:
    """Stream the text form as UTF-8, with a line for each array and each node."""
    pending = bytearray()
    with closing(_pieces(checkpoint, hex_only)) as pieces:
        for piece in pieces:
            pending += piece
            if len(pending) >= _RUN_BYTES:
                write([pending])
                pending = bytearray()
    write([pending])


def _line(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=0)


def _pieces(checkpoint: Checkpoint, hex_only: bool) -> Generator[bytes, None, None]:
    manifest, graph = checkpoint.manifest, checkpoint.graph
    graph_rules.check_paths(graph, manifest.arrays)  # or the way back would change them
    yield b'{\n  "jaxckpt": %d,\n' % container.VERSION
    for name, value in manifest.content_fields().items():
        if value is not UNSET and value:
            yield b'  "%b": %b,\n' % (name.encode(), _line(value))
    yield b'  "arrays": ['
    slabs = [
        list(boxes.slabs(array.shape, _RUN_BYTES // dtypes.ITEM_BYTES[array.dtype]))
        for array in manifest.arrays
    ]
    requests = [Request(a, [slab]) for a, own in zip(manifest.arrays, slabs) for slab in own]
    with closing(read_boxes(checkpoint, requests)) as results:
        for index, array in enumerate(manifest.arrays):
            yield b",\n    " if index else b"\n    "
            runs = (run.reshape(-1) for (run,) in islice(results, len(slabs[index])))
            yield from _array_pieces(array, runs, hex_only)
    yield b'\n  ],\n  "graph": {"root": %b, "nodes": [' % _line(graph.root)
    for index, node in enumerate(graph.nodes):
        yield (b",\n    " if index else b"\n    ") + _line(node)
    yield b"\n  ]}\n}\n"


def _array_pieces(array: Array, runs: Iterator[np.ndarray], hex_only: bool) -> Iterator[bytes]:
    yield _line(ArrayHeader(**array.header_fields())).removesuffix(b"}")
    if not hex_only and 0 < math.prod(array.shape) <= MAX_VALUES:
        (run,) = runs
        if values := _exact_values(run, array.dtype):
            yield b', "values": %b}' % _line(values)
            return
        runs = iter([run])
    yield b', "hex": "'
    for run in runs:
        yield binascii.hexlify(boxes.as_bytes(run).data)
    yield b'"}'


def _exact_values(run: np.ndarray, dtype: str) -> list[Any] | None:
    """Numbers that give back these very bytes through any JSON library, if there are such."""
    if dtypes.is_complex(dtype):
        return None
    if dtypes.is_floating(dtype):
        with np.errstate(all="ignore"):
            wide = run.astype(np.float64)
        if not np.isfinite(wide).all() or np.signbit(wide[wide == 0]).any():
            return None
        spellings = [wide.tolist()]
        if dtype in ("float16", "float32"):
            spellings.insert(0, [float(np.format_float_scientific(number)) for number in run])
    else:
        spellings = [run.tolist()]
        if max(map(abs, spellings[0])) > limits.SAFE_INTEGER:
            return None
    for values in spellings:
        with suppress(ValueError):
            if _pack(values, dtype).tobytes() == run.tobytes():
                return values
    return None


def _pack(values: list[Any], dtype: str) -> np.ndarray:
    """Raises ValueError for the first value that does not fit."""
    if dtypes.is_complex(dtype) and values:
        raise ValueError(f"{dtype} cannot be given as `values`. Use `hex`")
    element = dtypes.numpy_dtype(dtype)
    for index, value in enumerate(values):
        if (type(value) is bool) != (dtype == "bool"):
            raise _misfit(values, index, dtype, "true or false" if dtype == "bool" else "a number")
    if dtypes.is_floating(dtype):
        return _pack_floats(values, dtype)
    if dtype == "bool" or not values:
        return np.array(values, element)
    bounds = ml_dtypes.iinfo(element)
    for index, value in enumerate(values):
        is_whole = type(value) is int or (value.is_integer() and abs(value) <= limits.SAFE_INTEGER)
        if not (is_whole and bounds.min <= value <= bounds.max):
            raise _misfit(values, index, dtype, f"an integer from {bounds.min} to {bounds.max}")
    return np.array(list(map(int, values)), np.int64 if bounds.min else np.uint64).astype(element)


def _pack_floats(values: list[Any], dtype: str) -> np.ndarray:
    given = np.array(list(map(float, values)), np.float64)
    with np.errstate(all="ignore"):
        packed = given.astype(dtypes.numpy_dtype(dtype))
        kept = packed.astype(np.float64)
    for index in np.flatnonzero(kept != given).tolist():
        number, nearest = float(given[index]), float(kept[index])
        if not math.isfinite(nearest):
            raise _misfit(values, index, dtype, "a number within its range")
        digits = len(Decimal(repr(number)).normalize(Context()).as_tuple().digits)
        if float(f"{nearest:.{digits - 1}e}") != number:
            raise _misfit(values, index, dtype, f"the nearest that does, {nearest!r}")
    return packed


def _misfit(values: list[Any], index: int, dtype: str, wanted: str) -> ValueError:
    shown = one_line(json.dumps(values[index]), 40)
    return ValueError(f"values[{index}] is {shown}, which does not fit {dtype}. Write {wanted}")


def from_text(data: bytes, place: Place, level: int | None = None) -> None:
    """Write the checkpoint that a text form describes. Nothing is written if it has a fault."""
    with no_collection():
        text = _decode(data)
    # The writer checks these too, but would blame a tree and not a file.
    graph_rules.check(text.graph, text.names, len(text.arrays))
    for index, path in traversal.array_paths(text.graph, text.graph.root).items():
        text.arrays[index] = msgspec.structs.replace(text.arrays[index], path=path)
    layout.check_contents(text, text.arrays)
    blobs = [writer.Blob(i, array.dtype, [_elements(array)]) for i, array in enumerate(text.arrays)]
    manifest = writer.draft(
        text, [Array(**a.header_fields(), shards=[]) for a in text.arrays], text.graph
    )
    writer.write_file(place, manifest, blobs, level)


def _decode(data: bytes) -> TextForm:
    data = _as_utf8(data)
    try:
        plain = strict_json.parse(data, "the text")
    except FormatError as error:
        if error.code != "json":
            raise
        raise FormatError(f"{error} {_STRICTNESS}", "json") from None
    if not isinstance(plain, dict) or "jaxckpt" not in plain:
        raise FormatError(
            'this JSON is not the text form of a checkpoint: it has no member "jaxckpt".', "magic"
        )
    if type(version := plain["jaxckpt"]) is int and version != container.VERSION:
        raise FormatError(
            f"the text has format version {one_line(str(version), 20)}, and this release reads"
            f" {container.VERSION}. If that is not a slip, upgrade pyjaxckpt.",
            "version",
        )
    try:
        text = msgspec.convert(plain, TextForm)
    except msgspec.ValidationError as error:
        message = f"the text does not follow the schema: {one_line(str(error), 300)}."
        raise FormatError(message, "schema") from None
    except RecursionError:
        raise limits.exceeded("the nesting of the text", limits.NESTING) from None
    for index, array in enumerate(text.arrays):
        if (array.hex is UNSET) == (array.values is UNSET):
            raise FormatError(f"arrays[{index}] needs exactly one of `hex` and `values`.", "schema")
        if array.hex is not UNSET and array.hex.endswith("\n"):  # which the pattern's $ lets by
            raise FormatError(f"the `hex` of arrays[{index}] ends in a line break.", "schema")
    return text


def _as_utf8(data: bytes) -> bytes:
    if not data:
        raise FormatError("the text is empty. Save or copy it again.", "json")
    if data.startswith(container.MAGIC):
        raise FormatError("this is a checkpoint already, and not its text form.", "json")
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise FormatError(
            f"line {line} is not valid {error.encoding.upper()}. Save the text as UTF-8.", "json"
        ) from None


def _elements(array: TextArray) -> np.ndarray:
    count = math.prod(array.shape)
    try:
        if array.hex is UNSET:
            assert array.values is not UNSET
            _check_length(array, "values", len(array.values), count)
            return _pack(array.values, array.dtype)
        _check_length(array, "hex digits", len(array.hex), 2 * array.nbytes)
        return np.frombuffer(binascii.unhexlify(array.hex), np.uint8)
    except ValueError as error:
        where = one_line(paths.shown(array.path), 200)
        raise FormatError(f"the array at {where} is invalid: {error}.", "array") from None


def _check_length(array: TextArray, what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise ValueError(
            f"it has {found:,} {what}, and {array.dtype}{list(array.shape)} needs {wanted:,}"
        )
