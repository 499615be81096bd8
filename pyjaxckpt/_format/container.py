"""SPEC.md, "Container": the preamble and the trailer."""

import struct

import xxhash

VERSION = 1
MAGIC = b"\x89JAXCKPT\r\n\x1a\n"
PART_MAGIC = b"\x89JAXPART\r\n\x1a\n"
END_MAGIC = b"JAXCKEND"
PREAMBLE = MAGIC + struct.pack("<I", VERSION)
PART_PREAMBLE = PART_MAGIC + struct.pack("<I", VERSION)
ALIGNMENT = 64
MANIFEST_NAME = "manifest.jaxckpt"

TRAILER = struct.Struct("<QQ8s")
FRAME_BYTES = len(PREAMBLE) + TRAILER.size


def part_name(save_id: str, number: int) -> str:
    return f"{save_id}-{number}"


def manifest_checksum(manifest: bytes) -> int:
    digest = xxhash.xxh3_64(PREAMBLE)
    digest.update(manifest)
    digest.update(struct.pack("<Q", len(manifest)))
    return digest.intdigest()


def trailer(manifest: bytes) -> bytes:
    return TRAILER.pack(len(manifest), manifest_checksum(manifest), END_MAGIC)
