"""A checkpoint directory as several processes would write it, made by one."""

import numpy as np

from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.graph.nodes import Graph, Ref
from pyjaxckpt._format.manifest import Array, Contents, Region
from pyjaxckpt._io import writer
from pyjaxckpt._saving import directories
from pyjaxckpt._storage.locate import locate


def write_parts(path, value, count=3, level=None):
    """Writes `{"w": value}`, with a band of its rows in each part."""
    array = Array(path="", kind="numpy", dtype=value.dtype.name, shape=value.shape, shards=[])
    graph = Graph(Ref(node=0), [nodes.Dict([("w", Ref(array=0))])])
    manifest = writer.draft(Contents(), [array], graph)
    folder, save_id, written = locate(path), directories.new_save_id(), []
    for number, band in enumerate(np.split(value, count)):
        box = Region((number * len(band), *(0,) * (value.ndim - 1)), band.shape)
        place, blobs = (
            folder.child(f"{save_id}-{number}"),
            [writer.Blob(0, array.dtype, [band], box)],
        )
        written.append(
            writer.write_part(place, blobs, level, None, part=number, part_count=count, size_hint=0)
        )
    directories.commit(folder, writer.completed(manifest, written, save_id))
    return path
