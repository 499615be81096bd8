"""A model in several files, with an index, as the Hugging Face libraries lay it out."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

import msgspec

from .._errors import FormatError
from .._io import recognition
from .._io.array_source import ArraySource
from .._io.document import Loss
from .._runtime.display import one_line
from .._storage.base import Place, Source
from . import safetensors
from .imported import Imported
from .sources import OpenFiles, damaged, parse_json, read_json

INDEX_SUFFIX = ".index.json"
DEFAULT_SHARD_BYTES = 5 * 10**9

Shards = list[tuple[Place, dict[str, ArraySource]]]
_ReadFile = Callable[[Source], Imported]

_USUAL_NAMES = {
    "safetensors": ("model.safetensors", "model.safetensors.index.json"),
    "flax": ("flax_model.msgpack", "flax_model.msgpack.index.json"),
}
_SUFFIXES = {"safetensors": ".safetensors", "flax": ".msgpack"}
# A variant's name may come before the ending, as in model.safetensors.index.fp16.json.
_INDEX = re.compile(r"\.(safetensors|msgpack)(\.[\w-]+)?\.index(\.[\w-]+)?\.json$")
_NUMBERED = re.compile(r"-([0-9]{1,6})-of-([0-9]{1,6})(?=\.)")


class _Index(msgspec.Struct):
    weight_map: dict[str, str]
    metadata: dict[str, Any] | None = None


def format_of_index(name: str) -> str | None:
    match = _INDEX.search(name.lower())
    if match is None:
        is_of_another_format = name.lower().endswith((".bin.index.json", ".h5.index.json"))
        return (
            "safetensors"
            if name.lower().endswith(INDEX_SUFFIX) and not is_of_another_format
            else None
        )
    return "flax" if match[1] == "msgpack" else "safetensors"


def model_in(directory: Place, wanted: str) -> list[Place]:
    """A folder's one index, or its one file, or else all the shards of its one model."""
    entries = sorted(directory.list())
    # `transformers` takes these first, whatever else the folder holds.
    chosen = _named_by_config(directory) if "config.json" in entries else None
    if chosen and wanted == "safetensors":
        return [directory.child(chosen)]
    for name in _USUAL_NAMES[wanted]:
        if name in entries:
            return [directory.child(name)]
    indexes = [name for name in entries if _INDEX.search(name) and format_of_index(name) == wanted]
    found = indexes or [name for name in entries if name.endswith(_SUFFIXES[wanted])]
    models = list(dict.fromkeys(_NUMBERED.sub(r"-of-\2", name) for name in found))
    if len(models) != 1:
        listed = one_line(", ".join(found), 300)
        raise FormatError(
            f"it holds {len(models)} {wanted} files or indexes. Name one of: {listed}.", "convert"
        )
    numbered = _NUMBERED.search(found[0])
    if numbered and len(found) != int(numbered[2]):
        raise FormatError(
            f"it holds {len(found)} of a model's {int(numbered[2])} shards. Copy the others too.",
            "convert",
        )
    return list(map(directory.child, found))


def _named_by_config(directory: Place) -> str | None:
    try:
        config = read_json(directory.child("config.json"), "config.json")
    except FormatError:  # the weights do not depend on it
        return None
    name = config.get("transformers_weights") if isinstance(config, dict) else None
    return _inside(name, "config.json") if isinstance(name, str) else None


def _inside(name: str, namer: str) -> str:
    if not {"", ".", ".."}.isdisjoint(name.split("/")) or set(name) & set("\\:\0"):
        shown = one_line(name, 200)
        raise FormatError(f"{namer} names '{shown}', which is not beside it.", "convert")
    return name


def other_shards(place: Place) -> list[Loss]:
    """What is lost by reading one file, if its name says that it is a shard."""
    numbered = _NUMBERED.search(os.path.basename(place.name))
    if numbered is None or int(numbered[2]) < 2:
        return []
    which = f"this is shard {int(numbered[1])} of {int(numbered[2])}"
    return [Loss(f"the other shards ({which}; name their folder or their index)", (), True)]


def _decode_index(source: Source) -> _Index:
    try:
        index = msgspec.convert(parse_json(source.read_all(), "the index"), _Index)
    except msgspec.ValidationError as error:
        raise FormatError(f"not a safetensors index: {one_line(str(error))}.", "convert") from None
    for name in sorted(set(index.weight_map.values())):
        _inside(name, "the index")
    return index


def read_index(place: Place, source: Source, files: OpenFiles, read_file: _ReadFile) -> Imported:
    index = _decode_index(source)
    names = sorted(set(index.weight_map.values()))
    imported = read_shards(list(map(place.sibling, names)), files, read_file, index)
    for name, file in index.weight_map.items():
        if name not in imported.tree:
            raise damaged(f"the index puts '{name}' in {file}, which lacks it")
    return imported


def read_shards(
    places: Sequence[Place], files: OpenFiles, read_file: _ReadFile, index: _Index | None = None
) -> Imported:
    """The arrays of all the files, by name."""
    metadata = dict(index.metadata or {}) if index else {}
    metadata.pop("total_size", None)
    arrays: dict[str, Any] = {}
    losses = []
    listed = sorted(set(index.weight_map.values())) if index else []
    for place, file in zip(places, listed or [os.path.basename(place.name) for place in places]):
        shard = _read_shard(place, files, read_file)
        held = dict(_flat(shard.tree))
        notes = shard.metadata
        unlisted = [name for name in held if index and index.weight_map.get(name) != file]
        if unlisted:
            losses.append(
                Loss(f"arrays in {file} that the index does not place there", unlisted, True)
            )
        for name in held.keys() - unlisted:
            if arrays.setdefault(name, held[name]) is not held[name]:
                raise damaged(f"'{name}' is in {file}, and in an earlier shard too")
        differing = [key for key in notes if metadata.setdefault(key, notes[key]) != notes[key]]
        if differing:
            losses.append(Loss(f"metadata of {file} that contradicts an earlier file's", differing))
    return Imported({name: arrays[name] for name in sorted(arrays)}, metadata, losses)


def _read_shard(place: Place, files: OpenFiles, read_file: _ReadFile) -> Imported:
    shown = one_line(os.path.basename(place.name), 200)
    try:
        source = files.open(place)
        if place.name.endswith((".bin", ".h5")):  # the index of such files has the same form
            raise FormatError(recognition.advice_for_file(source, "it") or "no weights.", "magic")
        return read_file(source)
    except FileNotFoundError:
        raise FormatError(f"the shard {shown} is missing. Copy it too.", "convert") from None
    except FormatError as error:
        raise FormatError(f"in {shown}, {error}", error.code) from None


def _flat(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Name each value by its keys joined with slashes, as an index of Flax's files does."""
    if not isinstance(tree, dict):
        yield prefix.removesuffix("/"), tree
        return
    for key, value in tree.items():
        yield from _flat(value, f"{prefix}{key}/")


class Layout(NamedTuple):
    """The files of a model that is to be written, and those of the model that it replaces."""

    index_file: Place | None  # None for a model in one file
    files: Shards
    earlier: list[Place]  # in the order in which they may be removed

    @property
    def places(self) -> list[Place]:
        """The files to be written, of which the one to open is first."""
        return [*filter(None, [self.index_file]), *(place for place, _ in self.files)]


def plan(arrays: Mapping[str, ArraySource], place: Place, shard_bytes: int | None) -> Layout:
    """Lay a model out under a name. With no `shard_bytes`, only an index's name makes shards."""
    name = os.path.basename(place.name)
    is_index = name.endswith(INDEX_SUFFIX)
    if not (is_index or name.endswith(safetensors.SUFFIX)):
        return Layout(None, [(place, dict(arrays))], [])
    single = place.sibling(name.removesuffix(INDEX_SUFFIX))
    index = place.sibling(name.removesuffix(INDEX_SUFFIX) + INDEX_SUFFIX)
    stem = name.removesuffix(INDEX_SUFFIX).removesuffix(safetensors.SUFFIX)
    earlier = _earlier_files(single, index, stem)
    groups = _grouped(arrays, shard_bytes or (DEFAULT_SHARD_BYTES if is_index else math.inf))
    if len(groups) == 1 and not is_index:
        return Layout(None, [(place, groups[0])], earlier)
    ending = f"-of-{len(groups):05}{safetensors.SUFFIX}"
    places = [index.sibling(f"{stem}-{n + 1:05}{ending}") for n in range(len(groups))]
    return Layout(index, list(zip(places, groups)), earlier)


def _grouped(arrays: Mapping[str, ArraySource], limit: float) -> list[dict[str, ArraySource]]:
    """Fill one shard after another. An array that is larger than a shard gets one to itself."""
    groups: list[dict[str, ArraySource]] = []
    size = 0
    for name, found in arrays.items():
        if not groups or size + found.header.nbytes > limit:
            groups.append({})
            size = 0
        groups[-1][name] = found
        size += found.header.nbytes
    return groups


def _earlier_files(single: Place, index: Place, stem: str) -> list[Place]:
    """The files of a model of this name. Its index follows its shards, which it vouches for."""
    names: set[str] = set()
    with suppress(PermissionError):  # some credentials cannot list
        folder = index.parent()
        own = re.compile(rf"{re.escape(stem)}-[0-9]+-of-[0-9]+\.safetensors")
        names.update(filter(own.fullmatch, folder.list() if folder else ()))
    with (
        suppress(FileNotFoundError, IsADirectoryError, PermissionError, FormatError),
        closing(index.open()) as source,
    ):
        listed = _decode_index(source).weight_map.values()
        names.update(
            name for name in listed if name.endswith(safetensors.SUFFIX) and "/" not in name
        )
    names.discard(os.path.basename(single.name))
    places = [*map(index.sibling, sorted(names)), index, single]
    return [place for place in places if _is_file(place)]


def _is_file(place: Place) -> bool:
    try:
        return place.kind() == "file"
    except PermissionError:  # some credentials can only write
        return False


def write(layout: Layout, metadata: Mapping[str, str]) -> None:
    """Write a model so that, whenever this stops, a reader finds the old one, this or an error."""
    new_names = {place.name for place in layout.places}
    shard_names = {place.name for place, _ in layout.files} if layout.index_file else set()
    stale = [place for place in layout.earlier if place.name not in new_names]
    with ExitStack() as stack:  # no file appears until it closes, and the index appears last
        if layout.index_file:
            stack.enter_context(layout.index_file.create())([_index_text(layout.files)])
        for place, group in layout.files:
            append = stack.enter_context(place.create(safetensors.size_of(group)))
            safetensors.append(append, group, metadata)
        # Shards appear one by one, and must not pass for the old ones that have their names.
        if any(place.name in shard_names for place in layout.earlier):
            _remove(layout.earlier)
            stale = []
    _remove(stale)


def _index_text(shards: Shards) -> bytes:
    files = {name: os.path.basename(place.name) for place, group in shards for name in group}
    total = sum(safetensors.size_of(group) for _, group in shards)
    text = json.dumps({"metadata": {"total_size": total}, "weight_map": files}, indent=2)
    return f"{text}\n".encode()


def _remove(places: Sequence[Place]) -> None:
    for place in places:
        place.remove()
