"""A checkpoint directory as several processes would write it, made by one."""

import numpy as np

from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.graph.nodes import Graph, Ref
from pyjaxckpt._format.manifest import Array, Box, Contents, Parts
from pyjaxckpt._io import writer
from pyjaxckpt._saving import directory
from pyjaxckpt._storage.locate import locate


def write_parts(path, value, count=3, level=None):
    """Writes `{"w": value}`, with a band of its rows in each part."""
    array = Array(path="", kind="numpy", dtype=value.dtype.name, shape=value.shape, shards=[])
    graph = Graph(Ref(node=0), [nodes.Dict([("w", Ref(array=0))])])
    manifest = writer.draft(Contents(), [array], graph)
    folder, save_id, sizes = locate(path), directory.new_save_id(), []
    for number, band in enumerate(np.split(value, count)):
        box = Box((number * len(band), *(0,) * (value.ndim - 1)), band.shape)
        place, blobs = folder.child(f"{save_id}-{number}"), [writer.Blob(array, [band], box)]
        sizes.append(
            writer.write_part(place, blobs, level, None, part=number, part_count=count, size_hint=0)
        )
    directory.commit(folder, manifest, Parts(save_id, sizes))
    return path
