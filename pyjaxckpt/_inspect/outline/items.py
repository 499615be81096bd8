"""Describe each node and array of a graph once, without recursion and without unfolding."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..._format.graph import nodes, paths, patterns, traversal
from ..._format.graph.nodes import Graph, Node, Ref
from ..._format.manifest import ArrayHeader, Sharding
from ..._runtime.display import one_line
from . import labels

Role = Literal["array", "container", "function", "object", "value", "more"]

_STEP_WIDTH = 200


@dataclasses.dataclass(slots=True, eq=False)
class Item:
    role: Role
    text: str
    note: str = ""
    rows: "Sequence[Row]" = ()
    inline: str = ""  # all of it on one line, if it is short and has no arrays
    has_arrays: bool = False
    nbytes: int = 0  # of the arrays that are first met here
    array: int = -1
    shape: tuple[int, ...] | None = None  # of an array
    is_optimiser_state: bool = False
    # Equal for items that look alike. Beside arrays, only classes and shapes count.
    likeness: Any = None
    path: str = ""  # its first, or the end of a long one


class Row(NamedTuple):
    step: str
    item: Item
    is_first: bool = True  # False for a further reference to a shared item


def outline(
    index: traversal.Index,
    starts: Mapping[str, Any],
    arrays: Sequence[ArrayHeader],
    shardings: list[Sharding],
    is_tidy: bool,
) -> Item:
    """The values at some paths. A tidy outline has arrays first, and each box as its array."""
    graph = index.graph
    with_arrays = traversal.nodes_with_arrays(graph)
    seen: dict[Ref, Item] = {}
    likenesses: dict[Any, int] = {}
    top: list[Row] = []
    stack: list[tuple[Any, Any, list[Row], Iterator[tuple[str, Any]]]] = [
        (None, None, top, iter([(one_line(path), value) for path, value in starts.items()]))
    ]
    while stack:
        holder, holder_node, rows, rest = stack[-1]
        for step, value in rest:
            if type(value) is not Ref or value.name or value.float:
                text = labels.of_plain(value)
                role: Role = "function" if type(value) is Ref and value.name else "value"
                rows.append(Row(step, Item(role, text, inline=text, likeness=(type(value), value))))
                continue
            if value in seen:
                rows.append(Row(step, seen[value], is_first=False))
                continue
            node = graph.node_of(value)
            if is_tidy and node and patterns.is_box(index, value):
                inner = patterns.unboxed(index, value)
                if inner in seen:
                    rows.append(Row(step, seen[inner], is_first=False))
                    continue
                seen[inner] = item = _of_array(inner.array, arrays, shardings, labels.of_node(node))
                node = None
            elif node is None:
                item = _of_array(value.array, arrays, shardings)
            else:
                item = Item(
                    node.traits.role, labels.of_node(node), has_arrays=value.node in with_arrays
                )
                item.is_optimiser_state = node.own_name.startswith(("optax:", "optax."))
                stack.append((item, node, [], _edges(graph, node)))
            path = paths.extend(holder.path, step) if holder else step
            item.path = path if len(path) <= _STEP_WIDTH else f"...{path[-_STEP_WIDTH:]}"
            seen[value] = item
            rows.append(Row(step, item))
            if node is not None:
                break
        else:
            stack.pop()
            if holder is not None:
                _finish(holder, holder_node, rows, likenesses, is_tidy)
    if len(top) > 1:
        return _listing("matches", top)
    top[0].item.path = top[0].step
    return top[0].item


def outline_of_arrays(arrays: Sequence[ArrayHeader], shardings: list[Sharding]) -> Item:
    """List the arrays by path, for a file whose graph this release cannot read."""
    rows = [
        Row(one_line(array.path, _STEP_WIDTH), _of_array(index, arrays, shardings))
        for index, array in enumerate(arrays)
    ]
    return _listing("arrays", rows)


def _listing(text: str, rows: list[Row]) -> Item:
    nbytes = sum(row.item.nbytes for row in rows if row.is_first)
    has_arrays = any(row.item.has_arrays for row in rows)
    return Item("container", text, rows=rows, has_arrays=has_arrays, nbytes=nbytes)


def _edges(graph: Graph, node: Node) -> Iterator[tuple[str, Any]]:
    """A node's steps and values, without the keys that the steps already spell out."""
    pairs = list(traversal.edges(graph, node))
    if isinstance(node, nodes.Keyed):
        keys = pairs[: len(node.items)]
        rest = pairs[len(node.items) :]
        pairs = [key for key, (step, _) in zip(keys, rest) if step.startswith(("[#", "[@"))] + rest
    return iter([(one_line(step, _STEP_WIDTH), value) for step, value in pairs])


def _of_array(
    index: int, arrays: Sequence[ArrayHeader], shardings: list[Sharding], box: str = ""
) -> Item:
    array = arrays[index]
    text = labels.of_array(array)
    note = ", ".join(filter(None, [box, labels.of_placement(array, shardings)]))
    return Item(
        "array",
        text,
        note,
        has_arrays=True,
        nbytes=array.nbytes,
        array=index,
        shape=tuple(array.shape),
        likeness=(text, note),
    )


def _finish(
    item: Item, node: Node, rows: list[Row], likenesses: dict[Any, int], is_tidy: bool
) -> None:
    spliced: list[Row] = []
    for row in rows:
        is_through = row.step == paths.THROUGH and row.is_first and row.item.role == "container"
        spliced += row.item.rows if is_through else [row]
    if is_tidy and item.has_arrays and not isinstance(node, nodes.Items):
        spliced.sort(key=lambda row: not row.item.has_arrays)
    item.rows = rows = spliced
    item.nbytes = sum(row.item.nbytes for row in rows if row.is_first)
    if item.has_arrays:
        contents = tuple(
            (step, (child.likeness if is_first else "shared") if child.has_arrays else None)
            for step, child, is_first in rows
        )
    else:
        contents = tuple((row.step, row.item.likeness) for row in rows)
        if len(rows) <= labels.WIDTH // 3 and all(row.item.inline for row in rows):
            text = labels.inline(node, [(row.step, row.item.inline) for row in rows])
            item.inline = text if len(text) <= labels.WIDTH or not rows else ""
    if isinstance(node, (nodes.Items, *nodes.MAPPINGS)):
        item.note = labels.counted(len(node.items), "item")
    # Numbered, so that hashing one never walks the tree beneath it.
    own = repr(node) if isinstance(node, nodes.Scalar) else node.own_name
    item.likeness = likenesses.setdefault((item.text, own, contents), len(likenesses))
