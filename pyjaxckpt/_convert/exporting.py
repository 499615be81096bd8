"""Write named arrays as safetensors or .npz, for `save_arrays`."""

import json
import os
from collections.abc import Mapping
from typing import Any

from .._errors import UnsupportedError, warn
from .._foreign import npz, safetensors, shard_sets
from .._foreign.imported import Loss
from .._io.array_source import ArraySource
from .._storage.base import Place
from . import flat

# `transformers` refuses a file whose metadata does not name a framework that it knows.
_FOR_TRANSFORMERS = {"format": "pt"}


def check_suffix(place: Place) -> None:
    endings = (safetensors.SUFFIX, safetensors.SUFFIX + shard_sets.INDEX_SUFFIX, ".npz")
    if not place.name.endswith(endings):
        raise ValueError(
            f"the name {place.name} does not say which format to write. End it in"
            f" {', '.join(endings[:-1])} or .npz. To write a checkpoint, call save."
        )


def write_arrays(
    place: Place,
    arrays: Mapping[str, ArraySource],
    aliases: Mapping[str, str],
    metadata: Mapping[str, Any],
    shard_bytes: int,
) -> list[Place]:
    """Returns the files that were written, of which the one to open is first."""
    is_npz = place.name.endswith(".npz")
    if is_npz and metadata:
        raise ValueError("an .npz file cannot hold metadata. Leave it out, or write safetensors.")
    if "__metadata__" in arrays and not is_npz:
        raise UnsupportedError("safetensors keeps the name __metadata__. Give another with paths=.")
    target, held = (".npz", npz.DTYPES) if is_npz else ("safetensors", safetensors.CODES)
    arrays, lost = flat.fit_dtypes(arrays, target, held)
    for what, names in lost.items():
        warn(f"{target} does not have {Loss(what, names)}.")
    if is_npz:
        npz.write(arrays, place, compress=False)
        return [place]
    strings, _ = safetensors.as_strings(metadata)
    if aliases:
        strings[safetensors.ALIASES] = json.dumps(aliases)
    return _write_safetensors(place, arrays, _FOR_TRANSFORMERS | strings, shard_bytes)


def _write_safetensors(
    place: Place, arrays: Mapping[str, ArraySource], metadata: dict[str, str], shard_bytes: int
) -> list[Place]:
    name = os.path.basename(place.name).removesuffix(shard_sets.INDEX_SUFFIX)
    single, index = place.sibling(name), place.sibling(name + shard_sets.INDEX_SUFFIX)
    shards = shard_sets.plan_shards(arrays, index, shard_bytes)
    earlier = shard_sets.own_shards(index)
    if len(shards) == 1 and place.name.endswith(safetensors.SUFFIX):
        safetensors.write_file(arrays, metadata, single)
        written, stale = [single], [index, *earlier] if earlier else []
    else:
        shard_sets.write_shards(shards, metadata, index)
        written, stale = [index, *(shard for shard, _ in shards)], [single, *earlier]
    # A loader could take an earlier version, in the other layout, for this one.
    new_names = {file.name for file in written}
    for file in stale:
        if file.name not in new_names and file.kind() == "file":
            file.remove()
    return written
