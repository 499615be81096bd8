"""Recognise other formats by their first bytes or their files, and say what to do with each."""

import re
from collections.abc import Collection

from .._format.container import MAGIC, PART_MAGIC

ORBAX_TREE = "_METADATA"
ORBAX_STEP = "_CHECKPOINT_METADATA"


def is_orbax_folder(entries: Collection[str]) -> bool:
    return ORBAX_TREE in entries or ORBAX_STEP in entries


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
    return "msgpack" if _MSGPACK.match(head) else None


# A small map and the start of its first key, a larger map, or a lone array in Flax's extension.
_MSGPACK = re.compile(
    rb"[\x81-\x8f][\xa0-\xbf\xd9\xda\x00\x01]|[\xde\xdf]|(\xc7.|\xc8..|\xc9....)\x01\x93", re.DOTALL
)


_FIRST_BYTES = (
    (PART_MAGIC, "part"),
    (MAGIC[:8], "mangled"),
    (b"\x93NUMPY", "npy"),
    (b"PK\3\4", "zip"),
    (b"PK\5\6", "zip"),
    (b"version https://git-lfs", "lfs"),
    (b"\x1f\x8b", "gzip"),
)
_CONVERT = "Use load_into, load_arrays or `pyjaxckpt convert`."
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
    "json": "It looks like JSON. If it is a checkpoint's text form, use `pyjaxckpt convert`.",
    "html": "It looks like a web page. Check the address that it came from.",
    "msgpack": f"It looks like Flax msgpack. {_CONVERT}",
}


def advice_for_folder(entries: Collection[str]) -> str:
    """What to do with a directory that has these entries, and no manifest."""
    if is_orbax_folder(entries):
        return f"It looks like an Orbax checkpoint. {_CONVERT}"
    if any(name.endswith(".safetensors") for name in entries):
        return f"It holds safetensors. {_CONVERT}"
    if any(name.startswith("step-") for name in entries):
        return "It looks like a run of steps. Open it with Manager(directory).load()."
    return "If a save was writing here, it did not finish."


def advice_for(head: bytes) -> str:
    return _ADVICE.get(foreign_format(head) or "", "")
