"""Find a file's manifest, and check the preamble and the trailer around it."""

import struct

from .._errors import FormatError
from .._format import limits
from .._format.container import (
    END_MAGIC,
    FRAME_BYTES,
    MAGIC,
    PREAMBLE,
    TRAILER,
    VERSION,
    manifest_checksum,
)
from .._storage.base import NEARBY, Source
from .recognition import advice_for_file


def read_manifest(source: Source) -> tuple[bytes, int]:
    """The checked manifest and its offset, in at most two reads of a large remote file."""
    # The checksum vouches for the preamble, so a remote one is fetched only to explain a fault.
    tail_bytes = source.tuning.tail_bytes
    is_cheap = source.size <= tail_bytes or source.tuning is NEARBY
    if source.size <= tail_bytes:
        tail = source.read_all()
        _check_head(source, tail)
    else:
        if is_cheap:
            check_preamble(source)
        tail = bytes(source.read(source.size - tail_bytes, tail_bytes))
    try:
        return _find_manifest(source, tail)
    except FormatError:
        if not is_cheap:
            check_preamble(source)
        raise


def read_head(source: Source) -> bytes:
    return bytes(source.read(0, min(source.size, 64)))


def _find_manifest(source: Source, tail: bytes) -> tuple[bytes, int]:
    if source.size < FRAME_BYTES or not tail.endswith(END_MAGIC):
        raise _cut_off(source.size)
    length, checksum, _ = TRAILER.unpack(tail[-TRAILER.size :])
    if length > source.size - FRAME_BYTES:
        raise FormatError(
            "the file is shorter than its trailer says: it is damaged. Restore it from a copy.",
            "truncated",
        )
    if length > limits.MANIFEST_BYTES:
        raise limits.exceeded("the size of the manifest", limits.MANIFEST_BYTES)
    offset = source.size - TRAILER.size - length
    missing = length + TRAILER.size - len(tail)
    if missing > 0:
        manifest = bytes(source.read(offset, missing)) + tail[: -TRAILER.size]
    else:
        manifest = tail[-missing : -TRAILER.size]
    if manifest_checksum(manifest) != checksum:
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


def check_preamble(source: Source) -> None:
    _check_head(source, read_head(source))


def _check_head(source: Source, head: bytes) -> None:
    if not head:
        raise FormatError("the file is empty. Save or copy it again.", "truncated")
    if len(head) < len(PREAMBLE) and MAGIC.startswith(head[: len(MAGIC)]):
        raise _cut_off(len(head))
    if not head.startswith(MAGIC):
        raise FormatError(f"not a pyjaxckpt checkpoint. {advice_for_file(source)}".strip(), "magic")
    (version,) = struct.unpack_from("<I", head, len(MAGIC))
    if version != VERSION:
        advice = "It is too new: upgrade pyjaxckpt." if version > VERSION else "It is damaged."
        raise FormatError(
            f"the file has format version {version}, and this release reads {VERSION}. {advice}",
            "version",
        )
