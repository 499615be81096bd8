"""SPEC.md, "Text form": a checkpoint as one JSON object, and back."""

import binascii
import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, structs

from .._errors import FormatError
from .._format import container, dtypes, layout, limits, regions, strict_json
from .._format.features import GRAPH_FEATURES, OLDER_THAN_TEXT_FEATURES, check_known
from .._format.graph import paths, rules, traversal
from .._format.manifest import Array, ArrayHeader, Contents
from .._format.text_records import TextArray, TextForm
from .._format.text_values import exact_values, pack_values
from .._runtime.display import one_line
from .._runtime.gc_pause import deferred_collection
from .._storage.base import Place, Write
from .array_source import ArraySource, stream_many
from .checkpoint import Checkpoint
from .document import CheckpointDocument, Document
from .document_writer import draft_of, write_document

MAX_VALUES = 1024  # a larger array is written as hex
_CHUNK_BYTES = 2 << 20
_STRICTNESS = (
    "It can have no comments, code fences or trailing commas, and an array with a NaN or an"
    " infinity needs `hex`."
)


def to_text(checkpoint: Checkpoint, write: Write, hex_only: bool = False) -> None:
    """Write the text form of a whole checkpoint."""
    rules.check_paths(checkpoint.graph, checkpoint.manifest.arrays)  # the way back would mend them
    write_text(CheckpointDocument(checkpoint), write, hex_only)


def write_text(document: Document, write: Write, hex_only: bool = False) -> None:
    """Stream the text form as UTF-8, with a line for each array and each node."""
    pending = bytearray()
    with closing(_fragments(document, hex_only)) as fragments:
        for fragment in fragments:
            pending += fragment
            if len(pending) >= _CHUNK_BYTES:
                write([pending])
                pending = bytearray()
    write([pending])


def _line(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=0)


def _fragments(document: Document, hex_only: bool) -> Generator[bytes, None, None]:
    draft = draft_of(document)
    headers = draft.arrays
    graph = document.graph
    yield b'{\n  "jaxckpt": %d,\n' % container.VERSION
    if not OLDER_THAN_TEXT_FEATURES.issuperset(draft.features.graph):
        yield b'  "features": %b,\n' % _line(draft.features.graph)
    for name, value in document.contents.content_fields().items():
        if value is not UNSET and value:
            yield b'  "%b": %b,\n' % (name.encode(), _line(value))
    yield b'  "arrays": ['
    wanted = [(array, None) for array in document.arrays]
    with closing(stream_many(wanted, _CHUNK_BYTES)) as streams:
        for index, (header, chunks) in enumerate(zip(headers, streams)):
            yield b",\n    " if index else b"\n    "
            yield from _array_fragments(header, chunks, hex_only)
    yield b'\n  ],\n  "graph": {"root": %b, "nodes": [' % _line(graph.root)
    for index, node in enumerate(graph.nodes):
        yield (b",\n    " if index else b"\n    ") + _line(node)
    if graph.programs:
        yield b'\n  ], "programs": [\n    ' + b",\n    ".join(map(_line, graph.programs))
    yield b'\n  ], "source": %b}\n}\n' % _line(graph.source) if graph.source else b"\n  ]}\n}\n"


def _array_fragments(array: Array, chunks: Iterable[np.ndarray], hex_only: bool) -> Iterator[bytes]:
    yield _line(ArrayHeader(**array.header_fields())).removesuffix(b"}")
    if not hex_only and 0 < math.prod(array.shape) <= MAX_VALUES:
        chunks = list(chunks)
        values = exact_values(np.concatenate(chunks), array.dtype)
        if values:
            yield b', "values": %b}' % _line(values)
            return
    yield b', "hex": "'
    for chunk in chunks:
        yield binascii.hexlify(regions.as_bytes(chunk).data)
    yield b'"}'


def from_text(data: bytes, place: Place, level: int | None = None) -> None:
    """Write the checkpoint that a text form describes. Nothing is written if it has a fault."""
    write_document(read_text(data), place, level)


def read_text(data: bytes) -> Document:
    """Parse and check a text form. Its arrays are held in memory."""
    with deferred_collection():
        text = _decode(data)
    # The writer checks these too, but would blame a tree and not a file.
    rules.check(text.graph, text.names, len(text.arrays))
    array_paths = traversal.array_paths(text.graph, text.graph.root)
    arrays = [structs.replace(array, path=array_paths[i]) for i, array in enumerate(text.arrays)]
    layout.check_contents(text, arrays)
    return Document(Contents(**text.content_fields()), text.graph, list(map(_in_memory, arrays)))


def _in_memory(array: TextArray) -> ArraySource:
    elements = _elements(array)
    return ArraySource(Array(**array.header_fields(), shards=[]), lambda: [elements])


def _decode(data: bytes) -> TextForm:
    data = _as_utf8(data)
    try:
        plain = strict_json.parse(data, "the text", may_quote=True)
    except FormatError as error:
        if error.code != "json":
            raise
        raise FormatError(f"{error} {_STRICTNESS}", "json") from None
    if not isinstance(plain, dict) or "jaxckpt" not in plain:
        raise FormatError(
            'this JSON is not the text form of a checkpoint: it has no member "jaxckpt".', "magic"
        )
    version = plain["jaxckpt"]
    if type(version) is int and version != container.VERSION:
        raise FormatError(
            f"the text has format version {one_line(str(version), 20)}, and this release reads"
            f" {container.VERSION}. If that is not a slip, upgrade pyjaxckpt.",
            "version",
        )
    with suppress(msgspec.ValidationError):  # a newer feature may bring members that are unknown
        check_known(msgspec.convert(plain.get("features"), list[str]), GRAPH_FEATURES)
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
    return strict_json.as_utf8(data, "the text")


def _elements(array: TextArray) -> np.ndarray:
    count = math.prod(array.shape)
    try:
        if array.hex is UNSET:
            assert array.values is not UNSET
            _check_length(array, "values", len(array.values), count)
            return pack_values(array.values, array.dtype)
        _check_length(array, "hex digits", len(array.hex), 2 * array.nbytes)
        return np.frombuffer(binascii.unhexlify(array.hex), dtypes.numpy_dtype(array.dtype))
    except ValueError as error:
        where = one_line(paths.shown(array.path), 200)
        raise FormatError(f"the array at {where} is invalid: {error}.", "array") from None


def _check_length(array: TextArray, what: str, found: int, wanted: int) -> None:
    if found != wanted:
        raise ValueError(
            f"it has {found:,} {what}, and {array.dtype}{list(array.shape)} needs {wanted:,}"
        )
