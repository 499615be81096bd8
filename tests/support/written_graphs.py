"""Checkpoints written from a graph, for contents that no Python object would give."""

import json

import numpy as np

from pyjaxckpt._format import container
from pyjaxckpt._format.graph import nodes
from pyjaxckpt._format.graph.nodes import Graph, Ref
from pyjaxckpt._format.manifest import Array, Contents
from pyjaxckpt._io import framing, writer
from pyjaxckpt._storage.locate import locate

MARKUP = "</script></summary><img src=x onerror=window.ran=1><b id=made>[bold red]&amp;"
CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e\nforged"


def write_graph(path, graph_nodes, values=(), **contents):
    """The root is the first node."""
    arrays = [
        Array(path="", kind="numpy", dtype=value.dtype.name, shape=value.shape, shards=[])
        for value in values
    ]
    manifest = writer.draft(Contents(**contents), arrays, Graph(Ref(node=0), graph_nodes))
    blobs = [writer.Blob(i, value.dtype.name, [value]) for i, value in enumerate(values)]
    writer.write_file(locate(path), manifest, blobs, None)
    return path


def write_chain(path, value=1.0, depth=1000):
    chain = [nodes.List([Ref(node=i + 1)]) for i in range(depth - 1)]
    return write_graph(path, [*chain, nodes.List([Ref(array=0)])], [np.full(2, value)])


def write_doubling(path, leaf, levels=23):
    """Each list holds the next one twice, so that there are millions of paths."""
    doubling = [nodes.List([Ref(node=i + 1)] * 2) for i in range(levels)]
    if isinstance(leaf, np.ndarray):
        return write_graph(path, [*doubling, nodes.List([Ref(array=0)])], [leaf])
    return write_graph(path, [*doubling, nodes.List([leaf])])


def write_odd_text(path):
    """Markup and terminal controls wherever a file can hold text."""
    text, name = MARKUP + CONTROLS, "<i>\x9b\u202e:<u>[red]"
    return write_graph(
        path,
        [
            nodes.Dict([(text, Ref(array=0)), ("value", text), ("object", Ref(node=1))]),
            nodes.Object(cls=name, attributes=[(text, Ref(array=0))]),
        ],
        [np.arange(3.0)],
        names=[name],
        metadata={text: text},
        libraries={text: text},
    )


def edit_manifest(path, edit):
    """Change the manifest's JSON, and keep its checksum right."""
    source = locate(path).open()
    text, offset = framing.read_manifest(source)
    source.close()
    manifest = json.loads(text)
    edit(manifest)
    text = json.dumps(manifest).encode()
    path.write_bytes(path.read_bytes()[:offset] + text + container.trailer(text))
    return path


def add_unknown_graph_feature(manifest):
    manifest["features"]["graph"] = ["holograms"]
    manifest["graph"]["nodes"][0]["kind"] = "hologram"
