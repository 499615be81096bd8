"""Steps that name a key or a table's column by its value, where a path gives only its position.

Equal dictionaries can have their items in different orders, and so can the columns of a table.
"""

import collections
import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from .._format import scalars
from .._format.graph import nodes, ordering, paths, traversal
from .._format.graph.nodes import Graph, Node, Ref, Value

ReadArray = Callable[[int], np.ndarray]

_MARKER = "object"
_STEP_OF_A_VALUE = re.compile(rf"\[(?!{_MARKER}=)\w*=[0-9a-f]+\]")
_NOT_PLAIN: Any = object()


def may_go_by_position(name: str) -> bool:
    """Whether the only keys on a name are bare `object()`s, which have no value to compare."""
    return f"[{_MARKER}=" in name and not _STEP_OF_A_VALUE.search(name)


def is_flat_state(node: Node) -> bool:
    """Whether it is NNX's mapping that keeps its keys and its values in two lists."""
    return type(node) is nodes.Object and node.cls == "flax.nnx:FlatState"


class KeyNames:
    """Works out such steps for the nodes of one graph. It reads only arrays that are labels."""

    def __init__(self, graph: Graph, is_scalar: Callable[[int], bool], read: ReadArray) -> None:
        self._graph = graph
        self._is_scalar = is_scalar
        self._read = read
        self._digests: dict[int, str] = {}

    def steps_for(self, number: int, steps: list[str]) -> dict[str, str]:
        """Map each of a node's steps that gives only a position to a better one."""
        node = self._graph.nodes[number]
        if number in self._tables:
            return self._tables[number]()
        if not isinstance(node, nodes.Keyed):
            return {}
        pairs = zip(steps[len(node.items) :], node.keys())
        found = {s: self._step_for(key, s) for s, key in pairs if paths.is_by_position(s)}
        uses = collections.Counter([*steps, *found.values()])
        return {step: better for step, better in found.items() if uses[better] == 1}

    @functools.cached_property
    def columns(self) -> set[int]:
        """The arrays that are whole columns of a table."""
        values = (v for number in self._tables for v in self._columns_in(self._graph.nodes[number]))
        return {value.array for value in values if type(value) is Ref and value.array >= 0}

    def _step_for(self, key: Value, position: str) -> str:
        plain = self._plain(key)
        step = None if plain is _NOT_PLAIN else paths.key_step(plain)
        if step:
            return step
        node = self._graph.node_of(key)
        label = _MARKER if type(node) is nodes.Marker else ""
        if isinstance(key, Ref) and self._is_known_by_place(key) and key.node in self._places:
            return f"[{label}={_hash(self._places[key.node])}]"
        # A marker with no other place is told from its like by nothing but its position.
        return f"[{label}={_hash(position if label else self._digest(key))}]"

    def _plain(self, key: Value, is_item: bool = False) -> Any:
        """The Python value that a key equals, as `np.int64(3)` equals 3."""
        if type(key) is not Ref:
            return key
        if key.float:
            return scalars.parse_float(key.float)
        if key.array >= 0:
            return self._read(key.array).item() if self._is_scalar(key.array) else _NOT_PLAIN
        node = self._graph.node_of(key)
        if type(node) is nodes.Tuple and not is_item and len(node.items) <= paths.MAX_TUPLE_ITEMS:
            return tuple(self._plain(item, is_item=True) for item in node.items)
        return self._numpy_text(node) if node and node.codec_name == "ndarray" else _NOT_PLAIN

    def _numpy_text(self, array: Node) -> Any:
        dtype, _, data, is_scalar = array.values()
        dtype_node = self._graph.node_of(dtype)
        data_node = self._graph.node_of(data)
        description = dtype_node.values()[:1] if dtype_node else ()
        is_text = any(type(text) is str and text.startswith("<U") for text in description)
        if is_scalar is True and is_text and isinstance(data_node, nodes.Bytes):
            with contextlib.suppress(UnicodeDecodeError):
                return data_node.value().decode("utf-32-le").rstrip("\0")
        return _NOT_PLAIN

    def _is_known_by_place(self, key: Ref) -> bool:
        """Whether a key is one object of the tree, whose contents a load may change."""
        node = self._graph.node_of(key)
        if type(node) is nodes.Object and node.fields:
            inside = traversal.arrays_inside(self._graph, [key.node])
            return not all(map(self._is_scalar, inside))
        return type(node) in (nodes.Marker, nodes.Object)

    @functools.cached_property
    def _places(self) -> dict[int, str]:
        """Each node's shortest path that is not as a key. The order of items does not matter."""
        places: dict[int, str] = {}
        pending: list[tuple[str, Any]] = [("", self._graph.root)]
        for path, value in pending:  # which grows as we go
            node = self._graph.node_of(value)
            if node is not None and value.node not in places:
                places[value.node] = _hash(path)  # which keeps a deep tree's paths short
                edges = list(traversal.edges(self._graph, node))[len(node.hashed_values()) :]
                pending += [(places[value.node] + step, child) for step, child in sorted(edges)]
        return places

    def _digest(self, value: Value) -> str:
        """A hash of what a value holds, whichever numbers its nodes and arrays have."""

        def unknown_children(number: int) -> list[int]:
            is_known = number in self._digests
            return [] if is_known else ordering.targets(self._graph.nodes[number].values())

        for number in ordering.finish_order(ordering.targets([value]), unknown_children)[0]:
            if number not in self._digests:
                node = self._graph.nodes[number]
                self._digests[number] = _hash(_label(node), *map(self._known, node.values()))
        return self._known(value)

    def _known(self, value: Value) -> str:
        if type(value) is not Ref:
            return repr(value)
        if value.array >= 0:
            array = self._read(value.array)
            content = xxhash.xxh3_128_hexdigest(array.tobytes())
            return _hash(array.dtype.name, array.shape, content)
        return self._digests.get(value.node, "") if value.node >= 0 else _bare(value) + value.float

    @functools.cached_property
    def _tables(self) -> dict[int, Callable[[], dict[str, str]]]:
        """The nodes whose items are labelled elsewhere, each with what names those."""
        found: dict[int, Callable[[], dict[str, str]]] = {}
        for node in self._graph.nodes:
            if is_flat_state(node):
                found |= self._flat_state(dict(node.named()))
            if node.codec_name != "pandas":
                continue
            form, holder = node.values()
            parts = self._parts_of(node)
            data: Any = parts.get("data")
            if form == "series" and parts:
                found[holder.node] = functools.partial(self._series_steps, parts)
            elif form == "frame" and type(self._graph.node_of(data)) is nodes.List:
                found[data.node] = functools.partial(self._frame_steps, parts)
        return found

    def _flat_state(self, parts: dict[str, Any]) -> dict[int, Callable[[], dict[str, str]]]:
        keys = self._graph.node_of(parts.get("_keys"))
        if keys is None or type(self._graph.node_of(parts.get("_values"))) is not nodes.List:
            return {}

        def steps() -> dict[str, str]:
            return {str(i): f"[={_hash(self._digest(key))}]" for i, key in enumerate(keys.values())}

        return {parts["_values"].node: steps}

    def _parts_of(self, node: Node | None) -> dict[Any, Any]:
        is_pandas = node is not None and node.codec_name == "pandas"
        parts = self._graph.node_of(node.values()[1]) if node and is_pandas else None
        return dict(parts.items) if type(parts) is nodes.Dict else {}

    @staticmethod
    def _columns_in(holder: Node) -> list[Any]:
        return [dict(holder.items).get("data")] if type(holder) is nodes.Dict else holder.values()

    def _series_steps(self, parts: dict[Any, Any]) -> dict[str, str]:
        return {"data": f"[data={_hash(self._digest(parts.get('index')))}]"}

    def _frame_steps(self, parts: dict[Any, Any]) -> dict[str, str]:
        """A column's step also stands for its rows, so that other rows match nothing."""
        columns = self._graph.nodes[parts["data"].node].values()
        labels = self._labels(parts.get("columns"), len(columns))
        of_text = [
            _hash(label, self._digest(column))
            for label, column in zip(labels, columns)
            if type(column) is Ref and column.node >= 0
            if not traversal.arrays_inside(self._graph, [column.node])
        ]
        rows = _hash(self._digest(parts.get("index")), *sorted(of_text))
        return {
            str(position): f"[{label if label.isidentifier() else ''}={_hash(label, rows)}]"
            for position, label in enumerate(labels)
        }

    def _labels(self, index: Value, count: int) -> list[str]:
        """The names of the columns. Any but distinct strings match only the very same names."""
        data = self._graph.node_of(self._parts_of(self._graph.node_of(index)).get("data"))
        is_objects = data is not None and data.codec_name == "ndarray"
        held = data.values()[2] if data and is_objects else self._parts_of(data).get("items")
        items = self._graph.node_of(held)
        labels = items.items if type(items) is nodes.List else []
        if len({label for label in labels if type(label) is str}) == len(labels) == count:
            return list(map(str, labels))
        return [f"{position} of {self._digest(index)}" for position in range(count)]


def _label(node: Node) -> str:
    """What a node is, apart from its values and from the module that its class is in."""
    if isinstance(node, nodes.Scalar):
        return repr(node)
    members = [*node.members, str(node.bits)] if isinstance(node, nodes.Enum) else []
    names = [name for name, _ in node.named()]
    return repr([node.kind, node.codec_name, _bare(Ref(name=node.own_name)), *members, *names])


def _bare(value: Ref) -> str:
    return value.name.rpartition(":")[2].partition("#")[0]


def _hash(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())
