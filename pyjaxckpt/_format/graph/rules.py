"""SPEC.md, "Graph" and "Names": the rules that the schema cannot express."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from ..._errors import FormatError
from ..._runtime.display import one_line
from .. import limits, scalars
from ..manifest import ArrayHeader
from . import expressions, leaf_codecs, nodes, ordering, paths, traversal
from .nodes import Graph, Node, Ref
from .ordering import NodeFault

_WORD = r"[^\x00-\x20\x7f.:#/\\]+"
NAME = re.compile(rf"{_WORD}(\.{_WORD})*:{_WORD}(\.{_WORD})*(#[1-9][0-9]*)?")


def _fault(problem: str) -> FormatError:
    return FormatError(one_line(problem, 300), "graph")


def features_used(graph: Graph, names: Sequence[str]) -> list[str]:
    used = {node.feature for node in graph.nodes}
    return sorted((used | {"objects"} if names else used) - {""})


def check(graph: Graph, names: Sequence[str], array_count: int) -> None:
    if len(graph.nodes) > limits.NODES:
        raise limits.exceeded("the number of nodes", limits.NODES)
    for name in names:
        if not NAME.fullmatch(name):
            raise _fault(f"'{name}' is not a name of the form module:qualified.name.")
    references = _References(len(graph.nodes), array_count)
    starts = references.check([graph.root])
    successors, widths = [], []
    try:
        for index, node in enumerate(graph.nodes):  # noqa: B007
            values = node.values()
            successors.append(references.check(values))
            widths.append(len(values))
            references.names.add(node.own_name)
        for index, node in enumerate(graph.nodes):  # noqa: B007
            _check_node(graph, node)
    except FormatError as error:
        raise NodeFault(index, str(error), error.code) from None
    used = references.names - {""}
    if used != set(names) or len(used) != len(names):
        odd = sorted(used ^ set(names)) or ["one is repeated"]
        raise _fault(f"`names` does not list each name in the graph once: {odd[0]}.")
    order, cyclic = ordering.finish_order(starts, successors.__getitem__)
    if len(order) < len(graph.nodes) or len(references.arrays) < array_count:
        raise _fault("a node or an array cannot be reached from the root.")
    if cyclic:
        ordering.build_order(graph, order, successors.__getitem__)
        _check_rigid_size(graph, successors, widths)
    _check_size(graph, order, successors, widths)
    _check_copies(graph)


def check_paths(graph: Graph, arrays: Sequence[ArrayHeader]) -> None:
    for index, path in traversal.array_paths(graph, graph.root).items():
        if arrays[index].path != path:
            raise _fault(f"array {index} is at '{path}' but says '{arrays[index].path}'.")


class _References:
    def __init__(self, node_count: int, array_count: int) -> None:
        self._node_count, self._array_count = node_count, array_count
        self.names: set[str] = set()
        self.arrays: set[int] = set()

    def check(self, values: list[Any]) -> list[int]:
        """Returns the nodes among the values."""
        found = []
        for value in values:
            if type(value) is not Ref:
                continue
            node, array = value.node, value.array
            if (node >= 0) + (array >= 0) + (value.name != "") + (value.float != "") != 1:
                raise FormatError("a value needs exactly one member.", "schema")
            if node >= self._node_count or array >= self._array_count:
                raise _fault("a value refers to a node or an array that does not exist.")
            if node >= 0:
                found.append(node)
            elif array >= 0:
                self.arrays.add(array)
            elif value.name:
                self.names.add(value.name)
            else:
                scalars.parse_float(value.float)
        return found


def _check_distinct(items: list[Any], what: str) -> None:
    if len(set(items)) < len(items):
        raise _fault(f"it repeats {what}")


def hashed_values(node: Node) -> list[Any]:
    if isinstance(node, nodes.Keyed):
        return node.keys()
    return node.items if isinstance(node, (nodes.Set, nodes.FrozenSet)) else []


def _check_node(graph: Graph, node: Node) -> None:
    if isinstance(node, nodes.Object):
        _check_object(graph, node)
    elif isinstance(node, (nodes.Keyed, nodes.Set, nodes.FrozenSet)):
        keys = hashed_values(node)
        if len(set(keys)) < len(keys):  # two NaNs are different keys, and so are 1 and true
            keys = [(type(k), k) for k in keys if not (type(k) is Ref and "nan" in k.float)]
            _check_distinct(keys, "a key")
    elif isinstance(node, nodes.SCALARS):
        value = nodes.scalar_of(node)
        if isinstance(value, str) and scalars.is_unicode(value):
            raise _fault("it has no surrogate, so it must be written as a string")
    elif isinstance(node, nodes.NamedTuple):
        _check_distinct([name for name, _ in node.named()], "a name")
    elif isinstance(node, nodes.Enum):
        _check_distinct(node.members, "a member")
    elif isinstance(node, nodes.Codec):
        if node.codec not in leaf_codecs.FIELDS:
            raise _fault(f"'{node.codec}' is not a codec")
        if tuple(name for name, _ in node.fields) != leaf_codecs.FIELDS[node.codec]:
            raise _fault(f"{node.codec} has the fields {', '.join(leaf_codecs.FIELDS[node.codec])}")
    elif isinstance(node, nodes.Lambda):
        _check_distinct([name for name, _ in node.defaults], "a default")
        expressions.check_lambda(node)
    elif isinstance(node, nodes.Closure):
        _check_closure(node)


def _check_object(graph: Graph, node: nodes.Object) -> None:
    names = [name for name, _ in node.fields + node.attributes]
    _check_distinct([*names, *node.unset, paths.BASE], "a name")
    if node.aliased and not isinstance(graph.node_of(node.base), nodes.MAPPINGS):
        raise _fault("it is aliased, and its base is not a dictionary")
    named = dict(zip(node.value_names(), node.values()))
    if node.keys:
        _check_distinct([name for name, _ in node.keys], "a name in `keys`")
        if not all(name in named for name, _ in node.keys):
            raise _fault("`keys` names a value that it does not have")
    if node.through:
        inner = graph.node_of(named.get(node.through))
        if not isinstance(inner, (nodes.List, nodes.Tuple, nodes.Skipped, *nodes.MAPPINGS)):
            raise _fault("`through` does not name a list, a tuple or a dictionary")
    if node.children is not UNSET:
        try:
            for route in node.children:
                if type(route) is not str or route not in named:
                    traversal.follow_route(graph, named, route)
        except LookupError:
            raise _fault("one of its `children` leads nowhere") from None


def _check_closure(node: nodes.Closure) -> None:
    cells = [name for name, _ in node.cells] + node.unset
    _check_distinct(cells + [name for name, _ in node.imports], "a cell")
    for group in (node.defaults, node.attributes, node.shared):
        _check_distinct([name for name, _ in group], "a name")
    if not {name for name, _ in node.shared} <= set(cells):
        raise _fault("`shared` names a cell that it does not have")
    if not (node.fingerprint or node.alone):
        raise _fault("it has no fingerprint and is not alone")


def _check_size(
    graph: Graph, order: list[int], successors: list[list[int]], widths: list[int]
) -> None:
    """A node that the walk has not left yet still counts 0, which cuts each cycle."""
    depth, size = [0] * len(order), [0] * len(order)
    for index in order:
        node, children = graph.nodes[index], successors[index]
        weight = len(node.hex) // 16 if type(node) is nodes.Int else widths[index]
        size[index] = weight + sum([size[child] for child in children])
        depth[index] = 1 + max([depth[child] for child in children], default=0)
        if depth[index] > limits.DEPTH:
            raise limits.exceeded("the depth of the tree", limits.DEPTH)
        if size[index] > limits.UNFOLDED_VALUES:
            what = "the number of values, with shared ones counted at each use,"
            raise limits.exceeded(what, limits.UNFOLDED_VALUES)
    hashed = sum(size[i] for node in graph.nodes for i in ordering.targets(hashed_values(node)))
    if hashed > limits.UNFOLDED_KEYS:
        raise limits.exceeded("the number of values inside keys", limits.UNFOLDED_KEYS)
    copied = (
        n
        for node, n in zip(graph.nodes, size)
        if type(node) is nodes.Codec and node.codec == "treedef"
    )
    if sum(copied) > limits.UNFOLDED_VALUES:
        raise limits.exceeded("the total size of tree definitions", limits.UNFOLDED_VALUES)


def _check_rigid_size(graph: Graph, successors: list[list[int]], widths: list[int]) -> None:
    """Hashing follows immutable nodes wherever they lead, also against the walk's direction."""
    rigid = [not ordering.is_mutable(graph, node) for node in graph.nodes]
    successors = [children if keep else [] for keep, children in zip(rigid, successors)]
    order, _ = ordering.finish_order(range(len(rigid)), successors.__getitem__)
    _check_size(graph, order, successors, [width * keep for keep, width in zip(rigid, widths)])


def _check_copies(graph: Graph) -> None:
    """These codecs copy their fields, so each use of a shared one costs memory."""

    def length(value: Any) -> int:
        if isinstance(node := graph.node_of(value), nodes.Bytes):
            return len(node.base64)
        if isinstance(node, nodes.CodePoints):
            return len(node.points)
        return len(value) if type(value) is str else 0

    copied = 0
    for node in graph.nodes:
        if type(node) is nodes.Codec and node.codec in ("bytearray", "ndarray", "path"):
            for value in node.values():
                inner = graph.node_of(value)
                copied += sum(map(length, inner.items if type(inner) is nodes.List else [value]))
    if copied > limits.MANIFEST_BYTES:
        raise limits.exceeded("the text and bytes that codecs copy", limits.MANIFEST_BYTES)
