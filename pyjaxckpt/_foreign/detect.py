"""Which format a source is in, and which one a destination asks for."""

import os

from .._errors import UnsupportedError
from .._format import container
from .._io import framing, recognition
from .._storage.base import Place, Source
from . import safetensors, shard_sets
from .orbax import steps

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
    return recognition.kind_of(recognition.head_of(source), source.name)


def of_file(source: Source) -> str:
    """The format of a file. An unknown one counts as ours, whose reader explains what it is."""
    if framing.read_head(source).startswith(container.MAGIC):
        return "jaxckpt"
    content = content_of(source)
    if content is None and source.size:
        return _by_suffix(source.name) or "jaxckpt"
    if content == "json":
        is_index = source.name.lower().endswith(shard_sets.INDEX_SUFFIX)
        return shard_sets.format_of_index(source.name) or ("safetensors" if is_index else "json")
    return (content and recognition.KINDS[content].format) or "jaxckpt"


def _format_of_entry(name: str) -> str | None:
    return shard_sets.format_of_index(name) if name.endswith(".json") else _by_suffix(name)


def of_directory(place: Place) -> str:
    entries = place.list()
    if container.MANIFEST_NAME in entries:
        return "jaxckpt"
    if recognition.is_orbax_folder(entries) or recognition.is_orbax_tree(place, entries):
        return "orbax"
    for wanted in ("safetensors", "flax"):
        if wanted in map(_format_of_entry, entries):
            return wanted
    is_ours = recognition.checkpoints_in(entries)
    return "orbax" if not is_ours and steps.is_folder_of_items(place, entries) else "jaxckpt"
