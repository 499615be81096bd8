"""A model in several files, with an index, as the Hugging Face libraries lay it out."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import msgspec

from .._errors import FormatError
from .._io.array_source import ArraySource
from .._runtime.display import one_line
from .._storage.base import Place, Source
from . import safetensors
from .imported import Imported, Loss
from .sources import OpenFiles, damaged, parse_json

INDEX_SUFFIX = ".index.json"
DEFAULT_SHARD_BYTES = 5 * 10**9

Shards = list[tuple[Place, dict[str, ArraySource]]]
_ReadFile = Callable[[Source], Imported]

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
        return "safetensors" if name.lower().endswith(INDEX_SUFFIX) else None
    return "flax" if match[1] == "msgpack" else "safetensors"


def model_in(directory: Place, wanted: str) -> list[Place]:
    """A folder's one index, or its one file, or else all the shards of its one model."""
    entries = sorted(directory.list())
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


def other_shards(place: Place) -> list[Loss]:
    """What is lost by reading one file, if its name says that it is a shard."""
    numbered = _NUMBERED.search(os.path.basename(place.name))
    if numbered is None or int(numbered[2]) < 2:
        return []
    which = f"this is shard {int(numbered[1])} of {int(numbered[2])}"
    return [Loss(f"the other shards ({which}; name their folder or their index)", (), True)]


def read_index(place: Place, source: Source, files: OpenFiles, read_file: _ReadFile) -> Imported:
    try:
        index = msgspec.convert(parse_json(source.read_all(), "the index"), _Index)
    except msgspec.ValidationError as error:
        raise FormatError(f"not a safetensors index: {one_line(str(error))}.", "convert") from None
    names = sorted(set(index.weight_map.values()))
    for name in names:
        if name in ("", ".", "..") or set(name) & set("/\\:\0"):
            shown = one_line(name, 200)
            raise FormatError(f"the index names '{shown}', which is not beside it.", "convert")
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
    for place in places:
        file = os.path.basename(place.name)
        tree, notes, _ = _read_shard(place, files, read_file)
        held = dict(_flat(tree))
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
        return read_file(files.open(place))
    except FileNotFoundError:
        raise FormatError(f"the shard {shown} is missing. Copy it too.", "convert") from None
    except FormatError as error:
        raise FormatError(f"in {shown}, {error}", error.code) from None


def _flat(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An index of Flax's files joins nested keys with slashes."""
    if not isinstance(tree, dict):
        yield prefix.removesuffix("/"), tree
        return
    for key, value in tree.items():
        yield from _flat(value, f"{prefix}{key}/")


def _stem(index: Place) -> str:
    return os.path.basename(index.name).removesuffix(INDEX_SUFFIX).removesuffix(safetensors.SUFFIX)


def plan_shards(arrays: Mapping[str, ArraySource], index: Place, shard_bytes: int) -> Shards:
    """An array that is larger than a shard gets one to itself."""
    groups: list[dict[str, ArraySource]] = []
    size = 0
    for name, found in arrays.items():
        if not groups or size + found.header.nbytes > shard_bytes:
            groups.append({})
            size = 0
        groups[-1][name] = found
        size += found.header.nbytes
    ending = f"-of-{len(groups):05}{safetensors.SUFFIX}"
    return [
        (index.sibling(f"{_stem(index)}-{n:05}{ending}"), group)
        for n, group in enumerate(groups, 1)
    ]


def write_shards(shards: Shards, metadata: Mapping[str, str], index: Place) -> None:
    """No file appears until all are written, and the index appears last."""
    files = {name: os.path.basename(place.name) for place, group in shards for name in group}
    total = sum(safetensors.size_of(group) for _, group in shards)
    text = json.dumps({"metadata": {"total_size": total}, "weight_map": files}, indent=2)
    with ExitStack() as stack:
        stack.enter_context(index.create())([text.encode(), b"\n"])
        for place, group in shards:
            write = stack.enter_context(place.create(safetensors.size_of(group)))
            safetensors.append(write, group, metadata)


def own_shards(index: Place) -> list[Place]:
    """The shards that an index lists under its own name. Empty if there is no such index."""
    try:
        with closing(index.open()) as source:
            listed = msgspec.json.decode(source.read_all(), type=_Index)
    except (FileNotFoundError, IsADirectoryError, PermissionError, msgspec.DecodeError):
        return []
    own = re.compile(rf"{re.escape(_stem(index))}-[0-9]+-of-[0-9]+\.safetensors")
    return [index.sibling(name) for name in set(listed.weight_map.values()) if own.fullmatch(name)]
