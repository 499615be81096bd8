"""Which format a source is in, and which one a destination asks for."""

import os

from .._errors import FormatError, UnsupportedError
from .._format import container
from .._io import framing, sniff
from .._storage.base import Place, Source
from . import orbax, safetensors, shard_sets

_BY_CONTENT = {"safetensors": "safetensors", "zip": "npz", "msgpack": "flax", "json": "json"}
_BY_SUFFIX = {
    shard_sets.INDEX_SUFFIX: "safetensors",
    safetensors.SUFFIX: "safetensors",
    ".npz": "npz",
    ".json": "json",
    ".msgpack": "flax",
}
_NOT_WRITTEN = (".msgpack", ".eqx", ".npy", ".pkl", ".pickle", ".pt", ".pth", ".h5", ".gguf")


def _by_suffix(name: str) -> str | None:
    return next((form for end, form in _BY_SUFFIX.items() if name.lower().endswith(end)), None)


def of_destination(place: Place) -> str:
    if place.name.lower().endswith(_NOT_WRITTEN):
        raise UnsupportedError(
            f"cannot write a {os.path.splitext(place.name)[1]} file. End the name in .jaxckpt,"
            " .safetensors, .npz or .json, or choose one of those formats with --to."
        )
    return _by_suffix(place.name) or "jaxckpt"


def content_of(source: Source) -> str | None:
    return sniff.foreign_format(bytes(source.read(0, min(source.size, 4096))))


def of_file(source: Source) -> str:
    """The format of a file. An unknown one counts as ours, whose reader explains what it is."""
    if framing.read_head(source).startswith(container.MAGIC):
        return "jaxckpt"
    content = content_of(source)
    if content is None and source.size:
        return _by_suffix(source.name) or "jaxckpt"
    if content == "json":
        return shard_sets.format_of_index(source.name) or "json"
    return _BY_CONTENT.get(content or "", "jaxckpt")


def of_directory(place: Place) -> str:
    entries = place.list()
    if container.MANIFEST_NAME in entries:
        return "jaxckpt"
    if sniff.is_orbax_folder(entries):
        return "orbax"
    for wanted in ("safetensors", "flax"):
        if wanted in (shard_sets.format_of_index(name) or _by_suffix(name) for name in entries):
            return wanted
    if orbax.is_folder_of_items(place, entries):
        return "orbax"
    steps = [name for name in entries if name.startswith("step-") or name[-1].isdecimal()]
    steps = [name for name in steps if name.startswith("step-") or entries[name] is None]
    if steps:
        latest = max(steps, key=lambda name: (len(name), name))
        or_manager = ", or open it with Manager" if latest.startswith("step-") else ""
        raise FormatError(
            f"it looks like a run of steps. Name one, such as {latest}{or_manager}.", "convert"
        )
    return "jaxckpt"
