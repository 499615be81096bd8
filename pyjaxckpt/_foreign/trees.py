"""Plain Python trees, as other formats give them, turned into graphs."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import MismatchError, UnsupportedError
from .._format import limits, scalars
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._format.manifest import Contents
from .._io.array_source import ArraySource
from .._io.document import OWN_FORMATS, Document
from .._runtime.display import one_line
from .._version import __version__

_INDEX = re.compile(r"0|[1-9][0-9]{0,14}")


def describe(tree: Any, metadata: Mapping[str, Any]) -> tuple[Contents, Graph, list[ArraySource]]:
    """Make the parts of a document from a nest of plain values and arrays."""
    found: list[Any] = []
    arrays: list[ArraySource] = []
    numbers: dict[int, int] = {}  # by id, so that a shared array stays one

    def encode(value: Any) -> Any:
        kind = type(value)
        if kind is ArraySource:
            if numbers.setdefault(id(value), len(arrays)) == len(arrays):
                arrays.append(value)
            return Ref(array=numbers[id(value)])
        if kind is float:
            return Ref(float=scalars.spell_float(value))
        if value is None or kind is bool or (kind is str and scalars.is_unicode(value)):
            return value
        if kind is int and abs(value) <= limits.SAFE_INTEGER:
            return value
        found.append(node_for(value))
        return Ref(node=len(found) - 1)

    def node_for(value: Any) -> Any:
        if isinstance(value, dict):
            return nodes.Dict([(encode(key), encode(item)) for key, item in value.items()])
        if isinstance(value, (list, tuple)):
            return (nodes.List if type(value) is list else nodes.Tuple)(list(map(encode, value)))
        if isinstance(value, complex):
            return nodes.Complex(scalars.spell_float(value.real), scalars.spell_float(value.imag))
        if isinstance(value, str):
            return nodes.CodePoints(list(map(ord, value)))
        if isinstance(value, bytes):
            return nodes.Bytes(scalars.spell_bytes(value))
        return nodes.Int(hex(value))

    root = encode(tree)
    contents = Contents(libraries={"pyjaxckpt": __version__}, metadata=dict(metadata))
    return contents, Graph(root, tuple(found)), arrays


def with_first_paths(graph: Graph, arrays: Sequence[ArraySource]) -> list[ArraySource]:
    """Give each array its first path as its own name, with a flat key as it is written."""
    found = traversal.array_paths(graph, graph.root)
    return [array.with_header(path=paths.plain(found[n])) for n, array in enumerate(arrays)]


def with_nested_names(document: Document) -> Document:
    """Make names like `h.0.weight` a tree and keys like "0" indices, as in a live model."""
    if document.format in OWN_FORMATS:
        return document
    tree = _tree_of(document, document.graph.root)
    _, graph, arrays = describe(nested(tree) if document.is_flat else numbered(tree), {})
    return document.edited(graph=graph, arrays=arrays)


def _tree_of(document: Document, value: Any) -> Any:
    """Undo `describe`."""
    node = document.graph.node_of(value)
    if isinstance(node, nodes.Dict):
        return {_tree_of(document, key): _tree_of(document, item) for key, item in node.items}
    if isinstance(node, (nodes.List, nodes.Tuple)):
        items = [_tree_of(document, item) for item in node.items]
        return items if isinstance(node, nodes.List) else tuple(items)
    if isinstance(node, nodes.Scalar):
        return node.value()
    if type(value) is not Ref:
        return value
    return scalars.parse_float(value.float) if value.float else document.arrays[value.array]


def nested(flat: Mapping[str, Any], separator: str = "") -> Any:
    """`{"h.0.w": x}` as `{"h": [{"w": x}]}`. With a `separator`, all keys stay strings."""
    tree: dict[str, Any] = {}
    for name, value in flat.items():
        if not insert(tree, name.split(separator) if separator else _keys_in(name), value):
            raise UnsupportedError(
                f"cannot nest '{one_line(name, 200)}': its name and another need the same place."
                " Convert without --nest."
            )
    return tree if separator else numbered(tree)


def insert(tree: dict[Any, Any], keys: Sequence[Any], value: Any) -> bool:
    """Put a value at the end of some keys. Returns False if something else is in the way."""
    for key in keys[:-1]:
        tree = tree.setdefault(key, {})
        if type(tree) is not dict:
            return False
    return keys[-1] not in tree and tree.setdefault(keys[-1], value) is value


def _keys_in(name: str) -> list[str]:
    if "[" in name:  # a tree path, as the exporters write it
        try:
            return [json.loads(s[1:-1]) if s.startswith('["') else s for s in paths.parse(name)]
        except (MismatchError, ValueError):
            pass
    return re.split(r"[./]", name)


def numbered(tree: Any) -> Any:
    """Make the keys "0", "1"... indices, which is what they are in the paths of a live model."""
    if type(tree) is list:
        return list(map(numbered, tree))
    if type(tree) is not dict:
        return tree
    items = {_as_index(key, tree): numbered(value) for key, value in tree.items()}
    if items and items.keys() == set(range(len(items))):
        return [items[index] for index in range(len(items))]
    # JAX sorts keys, so it cannot have numbers and strings side by side.
    return items if len(set(map(type, items))) == 1 else dict(zip(tree, items.values()))


def _as_index(key: Any, among: Mapping[Any, Any]) -> Any:
    is_index = type(key) is str and _INDEX.fullmatch(key) and int(key) not in among
    return int(key) if is_index else key


def with_paths(tree: Any, path: str = "") -> Any:
    """The same tree, whose arrays have their paths, with a key such as "0" spelt as an index."""
    if type(tree) is ArraySource:
        return tree.with_header(path=path)
    if type(tree) in (list, tuple):
        return type(tree)(
            with_paths(item, paths.extend(path, str(i))) for i, item in enumerate(tree)
        )
    if type(tree) is not dict:
        return tree
    steps = (paths.key_step(_as_index(key, tree)) or f"[#{i}]" for i, key in enumerate(tree))
    return {key: with_paths(tree[key], paths.extend(path, step)) for key, step in zip(tree, steps)}
