"""A checked graph to live objects, without recursion and without constructors."""

import types
from collections.abc import Callable, Mapping
from typing import Any

from ..._errors import CheckpointError, FormatError, MismatchError
from ..._format import scalars
from ..._format.graph import nodes, ordering
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.rules import hashed_values
from ..._runtime.display import one_line
from ..kinds import codecs, containers, instances, pytrees
from ..kinds.custom import CODECS
from ..kinds.functions import closures, interpret
from ..reflect.classes import Layouts
from .compare import Default
from .edits import Given
from .resolve import Resolved


class Plan:
    """The nodes under a value, and the order to build them in."""

    def __init__(self, graph: Graph, start: Any) -> None:
        self.graph, self.start = graph, start
        self.names: set[str] = set()
        self.sites: set[str] = set()
        self.arrays: set[int] = set()
        self._successors: dict[int, list[int]] = {}
        self.order, self._is_cyclic = ordering.finish_order(self._note([start]), self._visit)
        self.names.discard("")

    def _note(self, values: list[Any]) -> list[int]:
        found = []
        for value in values:
            if type(value) is Ref:
                if value.node >= 0:
                    found.append(value.node)
                elif value.array >= 0:
                    self.arrays.add(value.array)
                else:
                    self.names.add(value.name)
        return found

    def _visit(self, index: int) -> list[int]:
        node = self.graph.nodes[index]
        (self.sites if type(node) is nodes.Closure else self.names).add(node.own_name)
        self._successors[index] = self._note(node.values())
        return self._successors[index]

    def groups(self) -> list[Any]:
        if not self._is_cyclic:
            return self.order
        return ordering.build_order(self.graph, self.order, self._successors.__getitem__)


class Builder:
    def __init__(
        self,
        graph: Graph,
        resolved: Resolved,
        layouts: Layouts,
        codes: Mapping[int, types.CodeType],
        arrays: Mapping[int, Any],
        trusts_class: Callable[[type], bool],
    ) -> None:
        self._graph, self._resolved, self._layouts = graph, resolved, layouts
        self._codes, self._arrays, self._trusts_class = codes, arrays, trusts_class
        self._built: dict[int, Any] = {}
        self._shared_cells: dict[int, types.CellType] = {}
        self._current = -1

    def build(self, plan: Plan, explain: Callable[[int], tuple[str, str]]) -> Any:
        """`explain` gives a node's path, and a last line for an error about it."""
        try:
            for group in plan.groups():
                if type(group) is int:
                    self._built[group] = self._whole(group)
                else:
                    self._cycle(group)
        except MemoryError:
            raise
        except Exception as error:
            if isinstance(error, FormatError):
                raise
            node = self._graph.nodes[self._current]
            where, advice = explain(self._current)
            kind = "" if isinstance(error, CheckpointError) else f"{type(error).__name__}: "
            what = node.own_name or getattr(node, "codec", node.kind)
            problem = one_line(f"cannot rebuild {where}, a {what}: {kind}{_text_of(error)}", 2000)
            raise MismatchError(f"{problem}\n{advice}", "rebuild") from error
        return self._value(plan.start)

    def _value(self, value: Any) -> Any:
        kind = type(value)
        if kind is Ref:
            if value.array >= 0:
                return self._arrays[value.array]
            if value.node >= 0:
                return self._built[value.node]
            return (
                self._resolved.objects[value.name]
                if value.name
                else scalars.parse_float(value.float)
            )
        return value.obj if kind is Given else value.make() if kind is Default else value

    def _live(self, index: int) -> Any:
        self._current = index
        node = self._graph.nodes[index]
        return node.refill([self._value(value) for value in node.values()])

    def _layout(self, node: Any) -> Any:
        return self._layouts[self._resolved.objects[node.cls]]

    def _whole(self, index: int) -> Any:
        node = self._live(index)
        kind = type(node)
        if kind in containers.MAKE:
            return containers.MAKE[kind](node)
        if kind is nodes.Codec:
            return codecs.make(node)
        if kind is nodes.Enum:
            return instances.make_enum(node, self._resolved.objects[node.cls])
        if kind is nodes.Pytree:
            return pytrees.make(node, self._layout(node))
        if kind is nodes.Custom:
            return CODECS[self._resolved.objects[node.cls]].from_state(node.state, node.version)
        obj = self._allocate(index, node)
        self._fill(obj, node)
        return instances.finish(obj, node, self._layout(node)) if kind is nodes.Object else obj

    def _allocate(self, index: int, node: Any) -> Any:
        kind = type(node)
        if kind in containers.EMPTY:
            return containers.EMPTY[kind]()
        if kind is nodes.Lambda:
            return interpret.allocate(self._trusts_class)
        if kind is not nodes.Closure:
            return instances.allocate(node, self._layout(node))
        if node.site in self._resolved.objects:
            return self._resolved.objects[node.site]
        site = self._resolved.sites[node.site]
        return closures.allocate(node, site, self._codes[index], self._shared_cells)

    def _fill(self, obj: Any, node: Any) -> None:
        kind = type(node)
        if kind in containers.EMPTY:
            containers.fill(obj, node)
        elif kind is nodes.Lambda:
            interpret.fill(obj, node)
        elif kind is not nodes.Closure:
            instances.fill(obj, node, self._layout(node))
        elif node.site not in self._resolved.objects:
            closures.fill(obj, node, self._resolved.sites[node.site])

    def _cycle(self, group: list[int]) -> None:
        graph = self._graph
        mutable = [index for index in group if ordering.is_mutable(graph, graph.nodes[index])]
        for index in mutable:
            self._current = index
            self._built[index] = self._allocate(index, graph.nodes[index])
        for index in group[: len(group) - len(mutable)]:
            self._built[index] = self._whole(index)

        def stage(index: int) -> int:
            """Keys must be whole before they are hashed, and a base before it is copied."""
            node = graph.nodes[index]
            if isinstance(node, nodes.Object) and self._layout(node).has_base:
                return 2
            return 1 if ordering.targets(hashed_values(node)) else 0

        for index in sorted(mutable, key=stage):
            self._fill(self._built[index], self._live(index))
        for index in mutable:
            if isinstance(node := graph.nodes[index], nodes.Object):
                self._current = index
                instances.finish(self._built[index], node, self._layout(node))


def _text_of(error: Exception) -> str:
    try:
        return str(error)
    except Exception:  # as for a KeyError that holds an integer too long to print
        return "(no message)"
