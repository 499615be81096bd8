"""The places of a template that can be filled, and how each is spelt."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from ..._format import scalars
from ..._format.graph import nodes, paths, patterns
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.patterns import SELECTED, Progress
from ..._weights.names import Leaf, NameIndex
from ..._weights.roles import Role
from ..encoding.template import Template
from ..reflect.lookup import ABSENT

TOP = -1  # in the place of a node's number, for the holder of the template's root


class Context(NamedTuple):
    """What a value inherits from the objects around it."""

    role: Role
    skip: Progress
    is_quiet: bool = False  # it may differ from the file's unremarked, as a learning rate may

    @property
    def is_skipped(self) -> bool:
        return self.skip == SELECTED


class Visit(msgspec.Struct, eq=False, gc=False):
    """A node of the template at one of its paths, with what the file has there."""

    node: int
    stored: Any
    context: Context
    holder: "Visit | None"
    position: int  # among the holder's values
    copy: int  # the object of the result that it becomes. Tied visits have one copy.


class Slot(msgspec.Struct, frozen=True, eq=False, gc=False):
    """A leaf of the template at one of its paths, with what the file has there."""

    visit: Visit
    position: int
    value: Any  # in the template's graph
    stored: Any
    context: Context

    @property
    def is_array(self) -> bool:
        return type(self.value) is Ref and self.value.array >= 0


class TemplateIndex(NameIndex):
    """The index of a template. It spells a path only if that is asked for, as few are."""

    def __init__(self, template: Template) -> None:
        arrays = template.arrays
        super().__init__(
            template.graph,
            lambda number: isinstance(arrays[number], np.generic),
            lambda number: _values_of(arrays[number]),
        )
        self.template = template
        self._spelt: dict[Visit, Leaf] = {}
        self._steps: dict[int, list[str]] = {}

    def live_value(self, visit: Visit, position: int) -> Any:
        live = self.template.live
        return live.root if visit.node == TOP else live.values_of(visit.node)[position]

    def steps_in(self, number: int) -> list[str]:
        if number not in self._steps:
            self._steps[number] = list(self.table_of(Ref(number)))
        return self._steps[number]

    def spell(self, slot: Slot) -> Leaf:
        return self.spell_inside(slot.visit, slot.position)

    def spell_inside(self, visit: Visit, position: int) -> Leaf:
        """The path and the name of one of a visit's values."""
        return self._step_from(self.spell_visit(visit), visit.node, position)

    def spell_visit(self, visit: Visit) -> Leaf:
        unspelt = []
        while visit not in self._spelt and visit.holder is not None:
            unspelt.append(visit)
            visit = visit.holder
        leaf = self._spelt.get(visit) or Leaf("", "", None, Role.WEIGHT)
        for inner in reversed(unspelt):
            leaf = self._spelt[inner] = self._step_from(leaf, visit.node, inner.position)
            visit = inner
        return leaf

    def _step_from(self, holder: Leaf, number: int, position: int) -> Leaf:
        if number == TOP:
            return holder
        step = self.steps_in(number)[position]
        is_boxed = step == paths.BOXED and patterns.is_box(self, Ref(number))
        word = "" if is_boxed else self.names_in(Ref(number))[position]
        name = paths.extend(holder.name, word)
        return Leaf(paths.extend(holder.path, step), name, None, holder.role, (), is_boxed)


def _values_of(array: Any) -> np.ndarray:
    """The values of an array that is a label. One that has none matches nothing."""
    try:
        return np.asarray(array)
    except TypeError:  # it is traced, or holds random keys
        return np.empty(0)


def has_value(graph: Graph, stored: Any) -> bool:
    return not (stored is ABSENT or stored is None or type(graph.node_of(stored)) is nodes.Skipped)


def is_scalar(graph: Graph, value: Any) -> bool:
    """Whether a value of a graph is a Python number or a string."""
    if type(value) is Ref:
        return bool(value.float) or isinstance(graph.node_of(value), nodes.Scalar)
    return value is not None and value is not ABSENT


def scalar_of(graph: Graph, value: Any) -> Any:
    node = graph.node_of(value)
    if isinstance(node, nodes.Scalar):
        return node.value()
    return scalars.parse_float(value.float) if type(value) is Ref else value


def form_of(node: nodes.Node | None) -> str:
    """What two whole values must have in common for one to take the other's place."""
    return (node.codec_name or node.kind) if node else "a name or an array"
