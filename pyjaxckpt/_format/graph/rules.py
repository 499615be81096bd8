"""SPEC.md, "Graph" and "Names": the rules that the schema cannot express."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from ..._errors import FormatError
from ..._runtime.display import one_line
from .. import limits, scalars
from ..manifest import ArrayHeader
from . import nodes, ordering, source, traversal
from .nodes import Graph, Ref
from .ordering import NodeFault
from .values import check_distinct, graph_fault

_WORD = r"[^\x00-\x20\x7f.:#/\\]+"
NAME = re.compile(rf"{_WORD}(\.{_WORD})*:{_WORD}(\.{_WORD})*(#[1-9][0-9]*)?")


def features_used(graph: Graph, names: Sequence[str]) -> list[str]:
    used = set().union(*{node.traits.features for node in graph.nodes})
    for program in graph.programs:
        used.update(program.features, features_used(program.result_graph, program.result.names))
    if graph.source:
        used.add(source.FEATURE)
    return sorted(used | {"objects"} if names else used)


def check(graph: Graph, names: Sequence[str], array_count: int) -> None:
    """Raise FormatError unless the graph keeps every rule but those on paths and features."""
    if len(graph.nodes) > limits.NODES:
        raise limits.exceeded("the number of nodes", limits.NODES)
    for name in names:
        if not NAME.fullmatch(name):
            raise graph_fault(f"'{name}' is not a name of the form module:qualified.name.")
    references = _References(len(graph.nodes), array_count)
    starts = references.check([graph.root])
    successors = []
    widths = []
    try:
        for index, node in enumerate(graph.nodes):  # noqa: B007
            values = node.values()
            successors.append(references.check(values))
            widths.append(len(values))
            references.names.add(node.own_name)
        for index, node in enumerate(graph.nodes):  # noqa: B007
            node.check(graph)
    except FormatError as error:
        raise NodeFault(index, str(error), error.code) from None
    used = references.names - {""}
    if used != set(names) or len(used) != len(names):
        odd = sorted(used ^ set(names)) or ["one is repeated"]
        raise graph_fault(f"`names` does not list each name in the graph once: {odd[0]}.")
    order, cyclic = ordering.finish_order(starts, successors.__getitem__)
    if len(order) < len(graph.nodes) or len(references.arrays) < array_count:
        raise graph_fault("a node or an array cannot be reached from the root.")
    holders = itertools.compress(graph.nodes, successors)
    keys = ordering.targets(key for node in holders for key in node.hashed_values())
    if cyclic:
        ordering.build_order(graph, order, successors.__getitem__)
        _check_rigid_size(graph, successors, widths, keys)
    _check_size(graph, order, successors, widths, keys)
    _check_copies(graph)
    _check_programs(graph.programs, array_count)
    if graph.source:
        graph.source.check()


def _check_programs(programs: Sequence[nodes.Program], array_count: int) -> None:
    if len(programs) > limits.PROGRAMS:
        raise limits.exceeded("the number of programs", limits.PROGRAMS)
    if len({program.name for program in programs}) < len(programs):
        raise graph_fault("two programs have the same name.")
    for program in programs:
        try:
            _check_program(program, array_count)
        except FormatError as error:
            name = one_line(program.name, 100)
            raise FormatError(f"the program '{name}' is invalid: {error}", error.code) from None


def _check_program(program: nodes.Program, array_count: int) -> None:
    check_distinct(program.platforms, "a platform")
    check_distinct(program.parameters, "a parameter")
    check_distinct([name for name, _ in program.weights], "the name of a weight")
    for slots in (program.inputs, program.outputs):
        check_distinct([slot.name for slot in slots], "the name of an input or an output")
        for slot in slots:
            slot.check()
    if any(index >= array_count for _, index in program.weights):
        raise graph_fault("a weight refers to an array that does not exist.")
    for module in (program.module, program.gradient):
        scalars.parse_bytes(module)
    check(program.result_graph, program.result.names, len(program.outputs))


def check_paths(graph: Graph, arrays: Sequence[ArrayHeader]) -> None:
    """Raise FormatError unless each array has its first path."""
    for index, path in traversal.array_paths(graph, graph.root).items():
        if arrays[index].path != path:
            raise graph_fault(f"array {index} is at '{path}' but says '{arrays[index].path}'.")


class _References:
    def __init__(self, node_count: int, array_count: int) -> None:
        self._node_count = node_count
        self._array_count = array_count
        self.names: set[str] = set()
        self.arrays: set[int] = set()

    def check(self, values: list[Any]) -> list[int]:
        """Check each reference among the values, and return the indices of the nodes."""
        found = []
        for value in values:
            if type(value) is not Ref:
                continue
            node = value.node
            array = value.array
            if node < 0 <= array < self._array_count and not (value.name or value.float):
                self.arrays.add(array)  # the commonest case
                continue
            if (node >= 0) + (array >= 0) + (value.name != "") + (value.float != "") != 1:
                raise FormatError("a value needs exactly one member.", "schema")
            if node >= self._node_count or array >= self._array_count:
                raise graph_fault("a value refers to a node or an array that does not exist.")
            if node >= 0:
                found.append(node)
            elif value.name:
                self.names.add(value.name)
            else:
                scalars.parse_float(value.float)
        return found


def _check_size(
    graph: Graph, order: list[int], successors: list[list[int]], widths: list[int], keys: list[int]
) -> None:
    """Check rules Z7 to Z9 and Z14. A node that is not measured yet counts 0, which cuts cycles."""
    depth = [0] * len(order)
    size = [0] * len(order)
    for index in order:
        node = graph.nodes[index]
        children = successors[index]
        weight = len(node.hex) // 16 if type(node) is nodes.Int else widths[index]
        size[index] = weight + sum(map(size.__getitem__, children)) if children else weight
        depth[index] = 1 + max(map(depth.__getitem__, children)) if children else 1
        if depth[index] > limits.DEPTH:
            raise limits.exceeded("the depth of the tree", limits.DEPTH)
        if size[index] > limits.UNFOLDED_VALUES:
            what = "the number of values, with shared ones counted at each use,"
            raise limits.exceeded(what, limits.UNFOLDED_VALUES)
    if sum(map(size.__getitem__, keys)) > limits.UNFOLDED_KEYS:
        raise limits.exceeded("the number of values inside keys", limits.UNFOLDED_KEYS)
    copied = (
        n
        for node, n in zip(graph.nodes, size)
        if type(node) is nodes.Codec and node.record.copies == "trees"
    )
    if sum(copied) > limits.UNFOLDED_VALUES:
        raise limits.exceeded("the total size of tree definitions", limits.UNFOLDED_VALUES)


def _check_rigid_size(
    graph: Graph, successors: list[list[int]], widths: list[int], keys: list[int]
) -> None:
    """Check rule Z13. Hashing follows immutable nodes also against the direction of the walk."""
    rigid = [not graph.is_mutable(node) for node in graph.nodes]
    successors = [children if keep else [] for keep, children in zip(rigid, successors)]
    order, _ = ordering.finish_order(range(len(rigid)), successors.__getitem__)
    _check_size(
        graph, order, successors, [width * keep for keep, width in zip(rigid, widths)], keys
    )


def _check_copies(graph: Graph) -> None:
    """Check rule Z14: some codecs copy their fields, so each use of a shared one costs memory."""

    def length(value: Any) -> int:
        node = graph.node_of(value)
        if isinstance(node, nodes.Bytes):
            return len(node.base64)
        if isinstance(node, nodes.CodePoints):
            return len(node.points)
        return len(value) if type(value) is str else 0

    copied = 0
    for node in graph.nodes:
        if type(node) is nodes.Codec and node.record.copies == "text":
            for value in node.values():
                inner = graph.node_of(value)
                copied += sum(map(length, inner.items if type(inner) is nodes.List else [value]))
    if copied > limits.MANIFEST_BYTES:
        raise limits.exceeded("the text and bytes that codecs copy", limits.MANIFEST_BYTES)
