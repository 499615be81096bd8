"""SPEC.md, "Container": the preamble and the trailer."""

import re
import struct

import xxhash

from .._errors import FormatError
from .._storage.base import NEARBY, Source
from . import limits

VERSION = 1
MAGIC = b"\x89JAXCKPT\r\n\x1a\n"
PART_MAGIC = b"\x89JAXPART\r\n\x1a\n"
END_MAGIC = b"JAXCKEND"
PREAMBLE = MAGIC + struct.pack("<I", VERSION)
PART_PREAMBLE = PART_MAGIC + struct.pack("<I", VERSION)
ALIGNMENT = 64
MANIFEST_NAME = "manifest.jaxckpt"

_TRAILER = struct.Struct("<QQ8s")
FRAME_BYTES = len(PREAMBLE) + _TRAILER.size


def part_name(save_id: str, number: int) -> str:
    return f"{save_id}-{number}"


def _checksum(manifest: bytes) -> int:
    digest = xxhash.xxh3_64(PREAMBLE)
    digest.update(manifest)
    digest.update(struct.pack("<Q", len(manifest)))
    return digest.intdigest()


def trailer(manifest: bytes) -> bytes:
    return _TRAILER.pack(len(manifest), _checksum(manifest), END_MAGIC)


def read_manifest(source: Source) -> tuple[bytes, int]:
    """The checked manifest and its offset, in at most two reads of a large remote file."""
    # The checksum vouches for the preamble, so a remote one is fetched only to explain a fault.
    tail_bytes = source.tuning.tail_bytes
    is_cheap = source.size <= tail_bytes or source.tuning is NEARBY
    if source.size <= tail_bytes:
        tail = bytes(source.read(0, source.size))
        check_preamble(tail)
    else:
        if is_cheap:
            check_preamble(read_head(source))
        tail = bytes(source.read(source.size - tail_bytes, tail_bytes))
    try:
        return _find_manifest(source, tail)
    except FormatError:
        if not is_cheap:
            check_preamble(read_head(source))
        raise


def read_head(source: Source) -> bytes:
    return bytes(source.read(0, min(source.size, 64)))


def _find_manifest(source: Source, tail: bytes) -> tuple[bytes, int]:
    if source.size < FRAME_BYTES or not tail.endswith(END_MAGIC):
        raise _cut_off(source.size)
    length, checksum, _ = _TRAILER.unpack(tail[-_TRAILER.size :])
    if length > source.size - FRAME_BYTES:
        raise FormatError(
            "the file is shorter than its trailer says: it is damaged. Restore it from a copy.",
            "truncated",
        )
    if length > limits.MANIFEST_BYTES:
        raise limits.exceeded("the size of the manifest", limits.MANIFEST_BYTES)
    offset, missing = source.size - _TRAILER.size - length, length + _TRAILER.size - len(tail)
    if missing > 0:
        manifest = bytes(source.read(offset, missing)) + tail[: -_TRAILER.size]
    else:
        manifest = tail[-missing : -_TRAILER.size]
    if _checksum(manifest) != checksum:
        raise FormatError(
            "the manifest does not match its checksum: the file is damaged."
            " Restore it from a copy.",
            "checksum",
        )
    return manifest, offset


def _cut_off(size: int) -> FormatError:
    return FormatError(
        f"the file is cut off (truncated) after {size:,} bytes, or its end is damaged."
        " If it was copied or downloaded, do that again.",
        "truncated",
    )


def check_preamble(head: bytes) -> None:
    if not head:
        raise FormatError("the file is empty. Save or copy it again.", "truncated")
    if len(head) < len(PREAMBLE) and MAGIC.startswith(head[: len(MAGIC)]):
        raise _cut_off(len(head))
    if not head.startswith(MAGIC):
        raise FormatError(f"not a pyjaxckpt checkpoint. {_recognise(head)}".strip(), "magic")
    (version,) = struct.unpack_from("<I", head, len(MAGIC))
    if version != VERSION:
        advice = "It is too new: upgrade pyjaxckpt." if version > VERSION else "It is damaged."
        raise FormatError(
            f"the file has format version {version}, and this release reads {VERSION}. {advice}",
            "version",
        )


def foreign_format(head: bytes) -> str | None:
    """What a file that begins with these bytes recognisably is."""
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        return "safetensors"
    if head[:1] == b"\x80" and head[1:2] in (b"\2", b"\3", b"\4", b"\5"):
        return "pickle"
    if re.match(rb"\([dl]p0\n|[}\]]q\x00|c[\w.]+\n\w+\n[pq]", head):  # protocols 0 and 1
        return "pickle"
    for start, name in _FIRST_BYTES:
        if head.startswith(start):
            return name
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(b"{") or head[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return "json"
    if text.lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "html"
    is_map = b"\x81" <= head[:1] <= b"\x8f" and b"\xa1" <= head[1:2] <= b"\xbf"
    return "msgpack" if is_map or head[:1] == b"\xde" else None


_FIRST_BYTES = (
    (PART_MAGIC, "part"),
    (MAGIC[:8], "mangled"),
    (b"\x93NUMPY", "npy"),
    (b"PK\3\4", "zip"),
    (b"PK\5\6", "zip"),
    (b"version https://git-lfs", "lfs"),
    (b"\x1f\x8b", "gzip"),
)
_CONVERT = "Use `pyjaxckpt convert`."
_ADVICE = {
    "safetensors": f"It looks like a safetensors file. {_CONVERT}",
    "pickle": "It looks like a pickle, which can run code and is never read here. If you trust"
    " it, unpickle it yourself and save the result.",
    "part": "It is one part of a checkpoint directory. Open the directory.",
    "mangled": "Its first bytes are damaged, as by a transfer in text mode. Copy it as binary.",
    "npy": "It looks like a NumPy .npy or an Equinox .eqx file. Read it with numpy.load, or with"
    " equinox.tree_deserialise_leaves and its template, and save the result.",
    "zip": f"It looks like a zip archive, such as an .npz file. {_CONVERT}",
    "lfs": "It is a Git LFS pointer. Fetch the real file with `git lfs pull`.",
    "gzip": "It looks like a gzip archive. Unpack it first.",
    "json": f"It looks like JSON. If it is a checkpoint's text form: {_CONVERT}",
    "html": "It looks like a web page. Check the address that it came from.",
    "msgpack": f"It looks like Flax msgpack. {_CONVERT}",
}


def _recognise(head: bytes) -> str:
    return _ADVICE.get(foreign_format(head) or "", "")
