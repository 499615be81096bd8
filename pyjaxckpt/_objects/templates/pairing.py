"""Walk a template beside a file's graph, and pair their leaves by path."""

import operator
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import jax
from msgspec import UNSET, structs

from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths, patterns, traversal
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.ordering import with_all_holders
from ..._runtime.gc_pause import deferred_collection
from ..encoding.describe import Describer
from ..encoding.live_paths import ARRAY_LIKES, LiveIndex, live_steps
from ..kinds import state_hooks
from ..kinds.kind import Description, Given, Saving
from ..libraries import has_role
from ..reflect import lookup
from ..reflect.lookup import ABSENT
from .stored_leaves import (
    SCALARS,
    Leaf,
    StoredLeaves,
    is_stored_scalar,
    is_whole_value,
    stored_scalar,
    treatment,
)

_NAME = operator.itemgetter(0)
_JSON = frozenset({bool, int, str, type(None)})
_MOST_VISITS = 8  # of an object that may be on a cycle, whose paths are without number


class _Context(NamedTuple):
    """What a value inherits from the objects around it."""

    is_data: bool = True  # not static, nor inside a function
    is_skipped: bool = False
    tie: tuple[int, int] | None = None  # the nearest object with identity, and its path's length


class Slot:
    """A leaf of the template, with what the file has at its path. It becomes the filled value."""

    __slots__ = ("filled", "is_boxed", "is_skipped", "like", "node", "path", "stored", "tie")

    def __init__(
        self, path: str, like: Any, stored: Any, node: Description, context: _Context
    ) -> None:
        self.path, self.like, self.stored = path, like, stored
        self.node = node  # for a value that is taken whole, such as a date or a set
        self.is_skipped, self.is_boxed = context.is_skipped, False
        # Equal for slots that are one place in the template, reached by several paths.
        self.tie = context.tie and (context.tie[0], path[context.tie[1] :].removeprefix("."))
        self.filled = Given(like)

    @property
    def name(self) -> str:
        """Its path, without the step into a box."""
        return self.path.removesuffix(paths.BOXED).removesuffix(".") if self.is_boxed else self.path

    @property
    def is_array(self) -> bool:
        return self.node is None and type(self.like) not in SCALARS


class _Role(NamedTuple):
    has_identity: bool = False  # two paths to one instance are a tie
    is_changed_in_place: bool = False  # as training does to NNX's objects
    has_getstate: bool = False


_VALUE = _Role()
_UNUSED = nodes.Skipped()  # in the place of a node that stays the template's own object


class _Shape(NamedTuple):
    """What the objects of one class with one set of attributes have in common."""

    steps: list[str]
    static: Container[int]


class _Task(NamedTuple):
    obj: Any
    node: nodes.Node
    stored: Any
    path: str
    context: _Context
    holder: int
    claimed: frozenset[str]  # steps that the object around a `through` value has taken


class Pairing:
    """A graph of the template, in which only what leads to a slot will be built anew.

    All paths start at the template's root.
    """

    def __init__(self, stored: Graph, like: Any, *, follows_every_path: bool) -> None:
        self._like, self._live_index = like, LiveIndex(like, self._describe)
        self._stored, self._index = stored, traversal.Index(stored)
        self._follows_every_path = follows_every_path  # also where both sides share an object
        # Where the file needs no `__setstate__`, the template's own attributes are all kept.
        needs_setstate = any(getattr(node, "setstate", "") == "required" for node in stored.nodes)
        self.describer = Describer(Saving(is_template=True, uses_setstate=needs_setstate))
        self.leaves = StoredLeaves(self._index)
        self.classes: dict[str, type] = {}
        self.slots: list[Slot] = []
        self.extra: list[Leaf] = []
        self.other_settings: list[str] = []  # static scalars of which the file has another value
        self.function_paths: list[str] = []  # of the template's functions, which stay as they are
        self._described: dict[int, tuple[Any, Description]] = {}
        self._tasks: list[_Task] = []
        self._nodes: list[Any] = []
        self._values: list[list[Any]] = []  # of each node, as they will be built
        self._visits: dict[tuple[int, bool, bool], list[int]] = {}  # the tasks of each object
        self._on_cycles: set[int] = set()  # the ids of objects that were found inside themselves
        self._holders: list[list[int]] = []
        self._changed: list[int] = []
        self._kept: set[tuple[int, int]] = set()
        self._array_classes: set[type] = set()  # a short cut for the commonest leaves
        self._shapes: dict[tuple[Any, ...], _Shape] = {}
        self._roles: dict[type, _Role] = {}
        self.skipped_in_file: set[int] = set()  # arrays at skipped paths that only the file has

    def skip(self, start: Any, pattern: Sequence[str], prefix: Sequence[str]) -> None:
        """The path may be the template's, or the file's, or lead to an entry of just one."""
        spellings = [tuple(pattern)]
        if prefix and tuple(pattern[: len(prefix)]) == tuple(prefix):
            spellings.append(tuple(pattern[len(prefix) :]))
        for spelling in spellings:
            in_template = patterns.search(self._live_index, self._like, spelling)
            in_file = patterns.search(self._index, start, spelling)
            for match in in_template:
                edge = self._live_index.edge(match.steps)
                self._kept.add((id(edge[0]), edge[1]) if edge else (0, 0))
            for match in in_file:
                self.leaves.skipped_paths.add(paths.join(match.steps))
                if not in_template:
                    self.skipped_in_file.update(traversal.array_paths(self._stored, match.value))
            if in_template or in_file:
                return
        self._live_index.find_all(spellings[-1])  # which raises, and says what is there instead

    def _describe(self, obj: Any) -> Description:
        if id(obj) not in self._described:
            try:
                description = None if callable(obj) and _is_function(obj) else self._open(obj)
            except UnsupportedError:
                description = None
            self._described[id(obj)] = obj, description
        return self._described[id(obj)][1]

    def _open(self, obj: Any) -> Description:
        node = self.describer.describe(obj)
        if isinstance(node, nodes.Node) and node.own_name:
            # Two classes can share a name when a cell has been run again.
            node = structs.replace(node, cls=f"{node.own_name}#{id(type(obj))}")
            self.classes[node.own_name] = type(obj)
        return node

    @deferred_collection()
    def pair(self, start: Any) -> Graph:
        root = self._value(self._like, start, "", _Context(is_skipped=(0, 0) in self._kept), -1)
        for index, task in enumerate(self._tasks):  # which grows as we go
            self._expand(index, task)
        changed = with_all_holders(self._changed, lambda i: self._holders[i] if i >= 0 else ())

        def keep(value: Any) -> Any:
            is_same = type(value) is Ref and value.node not in changed
            return Given(self._tasks[value.node].obj) if is_same else value

        built = (
            node.refill(list(map(keep, values))) if index in changed else _UNUSED
            for index, (node, values) in enumerate(zip(self._nodes, self._values))
        )
        graph = Graph(keep(root), tuple(built))
        # Freed now, the records of the walk are spared the collections that follow the pause.
        for records in (self._described, self._tasks, self._nodes, self._values, self._visits):
            records.clear()
        self._holders.clear()
        return graph

    def _value(
        self,
        obj: Any,
        stored: Any,
        path: str,
        context: _Context,
        holder: int,
        claimed: frozenset[str] = frozenset(),
    ) -> Any:
        if type(obj) in self._array_classes:
            return self._slot(Slot(path, obj, stored, None, context), holder)
        if not context.is_data and (obj is stored or self._is_bare_setting(obj, stored)):
            return Given(obj)
        is_scalar = type(obj) in SCALARS
        node = None if obj is None or is_scalar else self._describe(obj)
        is_array = isinstance(obj, ARRAY_LIKES) and not isinstance(node, nodes.Custom)
        if not is_array and treatment(node) == "opened":
            assert isinstance(node, nodes.Node)
            return self._visit(_Task(obj, node, stored, path, context, holder, claimed))
        if isinstance(obj, jax.ShapeDtypeStruct):
            is_array = getattr(self._stored.node_of(stored), "codec", "") != "shape_dtype_struct"
            is_array = is_array and (context.is_data or self._index.is_array(stored))
            node = None
        if is_array or (context.is_data and (is_scalar or treatment(node) == "whole")):
            if isinstance(obj, jax.Array) and node is None:
                self._array_classes.add(type(obj))
            return self._slot(Slot(path, obj, stored, node, context), holder)
        if is_scalar and stored is not obj and is_stored_scalar(self._stored, stored):
            if stored_scalar(self._stored, stored) != obj:
                self.other_settings.append(path)
            return Given(obj)
        if callable(obj):
            self.function_paths.append(path)
        # Where the template has code, the settings inside the file's code are no loss.
        is_data = context.is_data and (obj is None or is_whole_value(self._stored, stored))
        self._note_extra(stored, path, is_data, context.is_skipped)
        return Given(obj)

    def _slot(self, slot: Slot, holder: int) -> Given:
        self.slots.append(slot)
        if not slot.is_skipped:
            self._changed.append(holder)
        return slot.filled

    def _is_bare_setting(self, obj: Any, stored: Any) -> bool:
        """Whether both sides have the same few scalars here, so that there is nothing to pair."""
        node = self._stored.node_of(stored)
        if type(obj) is dict and type(node) is nodes.Dict:
            return _JSON.issuperset(map(type, obj.values())) and list(obj.items()) == node.items
        if type(obj) is tuple and type(node) is nodes.Tuple:
            return _JSON.issuperset(map(type, obj)) and list(obj) == node.items
        return False

    def _visit(self, task: _Task) -> Ref:
        """The node for an object. One with identity has one node, however many paths it has."""
        context = task.context
        visits = self._visits.setdefault((id(task.obj), context.is_data, context.is_skipped), [])
        role = self._role_of(task.obj) if type(task.node) is nodes.Object else _VALUE
        has_identity = role.has_identity
        index = self._earlier_visit(task, visits, has_identity) if visits else None
        if index is None:
            index = len(self._tasks)
            if has_identity:
                task = task._replace(context=context._replace(tie=(id(task.obj), len(task.path))))
            self._tasks.append(task)
            self._holders.append([])
            visits.append(index)
            if context.is_skipped and role.is_changed_in_place:
                self._changed.append(index)  # or training the result would train the template
        index = visits[0] if has_identity else index
        self._holders[index].append(task.holder)
        return Ref(index)

    def _role_of(self, obj: Any) -> _Role:
        cls = type(obj)
        if cls not in self._roles:
            is_reference = has_role(cls, "reference")
            is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
            # JAX takes a pytree for a value, so for most of those two paths are two values.
            has_identity = is_reference or not (self.describer.layouts[cls].is_node or is_frozen)
            self._roles[cls] = _Role(
                has_identity, is_reference, state_hooks.hooks_of(cls) is not None
            )
        return self._roles[cls]

    def _earlier_visit(self, task: _Task, visits: list[int], has_identity: bool) -> int | None:
        """A task that stands for this one too, so that its path need not be followed."""
        if self._stored.node_of(task.stored) is not None and not self._follows_every_path:
            alike = self._visit_with(task.stored, visits[-_MOST_VISITS:])
            if alike is not None:
                return alike
        above, between = task.holder, [id(task.obj)]
        while above >= 0 and self._tasks[above].obj is not task.obj:
            between.append(id(self._tasks[above].obj))
            above = self._tasks[above].holder
        if above >= 0:
            self._on_cycles.update(between)
            return above
        if len(visits) < _MOST_VISITS:
            return None
        if has_identity and task.stored is ABSENT:
            return visits[0]
        return self._visit_with(task.stored, visits) if id(task.obj) in self._on_cycles else None

    def _visit_with(self, stored: Any, visits: list[int]) -> int | None:
        return next((index for index in visits if self._tasks[index].stored == stored), None)

    def _expand(self, index: int, task: _Task) -> None:
        node = task.node
        (steps, static), stored = self._shape_and_stored_values(node, task.stored)
        omitted = self._omitted_by_getstate(task)
        context = task.context
        if context.is_data and _is_function_object(task.obj, node):
            context = context._replace(is_data=False)
        static_context = context._replace(is_data=False) if static else context
        values, slot_count = [], len(self.slots)
        for position, (step, child) in enumerate(zip(steps, node.values())):
            if position in static and child is stored.get(step, ABSENT):
                values.append(Given(child))  # an unchanged setting, which most values are
                continue
            here = paths.extend(task.path, step)
            is_omitted = step in omitted and not any(
                self.leaves.under(stored.get(step), here, True, False)
            )
            if is_omitted or step.startswith("[key#"):
                values.append(Given(child))
                continue
            own = static_context if position in static else context
            if self._kept and (id(task.obj), position) in self._kept:
                own = own._replace(is_skipped=True)
            if step == paths.THROUGH:
                values.append(self._value(child, task.stored, here, own, index, frozenset(steps)))
            else:
                values.append(self._value(child, stored.get(step, ABSENT), here, own, index))
        if paths.BOXED in steps and len(getattr(node, "children", None) or ()) == 1:
            boxed = (
                None if steps.index(paths.BOXED) in static else paths.extend(task.path, paths.BOXED)
            )
            for slot in self.slots[slot_count:]:
                slot.is_boxed = slot.path == boxed and slot.is_array
        for name in node.record.explaining if isinstance(node, nodes.Codec) else ():
            if name in stored:  # such as the names that the stored numbers stand for
                items = getattr(self._stored.node_of(stored[name]), "items", ())
                values[steps.index(name)] = Given(tuple(items))
        self._nodes.append(node)
        self._values.append(values)
        if not stored:
            self._note_extra(task.stored, task.path, context.is_data, context.is_skipped)
        elif paths.THROUGH not in steps:
            self._note_other_steps(task, stored, stored.keys() - steps - task.claimed, context)

    def _shape_and_stored_values(
        self, node: nodes.Node, stored: Any
    ) -> tuple[_Shape, dict[str, Any]]:
        """The steps of a node of the template, and the file's values by their steps."""
        key = _shape_key(node)
        shape = self._shapes.get(key) if key else None
        if shape is None:
            shape = _Shape(live_steps(node), node.static_positions())
            if key:
                self._shapes[key] = shape
        twin = self._stored.node_of(stored)
        if key and key == _shape_key(twin):
            return shape, dict(zip(shape.steps, twin.values()))
        return shape, self._index.children(stored)

    def _note_other_steps(
        self, task: _Task, stored: dict[str, Any], others: set[str], context: _Context
    ) -> None:
        if not others:
            return
        node, table = self._stored.node_of(task.stored), self._index.table_of(task.stored)
        static = node.static_positions()
        for step in filter(others.__contains__, stored):
            is_spare = step == paths.STATE and getattr(node, "setstate", "") == "optional"
            if not step.startswith("[key#") and not is_spare:
                is_data = context.is_data and table.get(step, (-1,))[0] not in static
                self._note_extra(
                    stored[step], paths.extend(task.path, step), is_data, context.is_skipped
                )

    def _omitted_by_getstate(self, task: _Task) -> set[str]:
        """The steps of the attributes that a save leaves out, and that the template may keep."""
        is_plain = type(task.node) is nodes.Object and not task.node.setstate
        if not is_plain or not self._role_of(task.obj).has_getstate:
            return set()
        layout = self.describer.layouts[type(task.obj)]
        return set(map(paths.name_step, state_hooks.omitted_names(task.obj, layout)))

    def _note_extra(self, stored: Any, path: str, is_data: bool, is_skipped: bool) -> None:
        is_nothing = stored is ABSENT or stored is None or (type(stored) is Ref and stored.name)
        if not is_nothing:
            self.extra += self.leaves.under(stored, path, is_data, is_skipped)


def _shape_key(node: Any) -> tuple[Any, ...] | None:
    """All that the steps and the static positions of a simple object depend on."""
    is_simple = type(node) is nodes.Object and node.base is node.state is node.subclass is UNSET
    if not is_simple or node.through or node.children is UNSET:
        return None
    return (
        tuple(map(_NAME, node.fields + node.attributes)),
        frozenset(node.names_of_children()),
        *node.keys,
    )


def _is_function(obj: Any) -> bool:
    return isinstance(obj, type) or type(obj).__module__ in ("builtins", "functools")


def _is_function_object(obj: Any, node: nodes.Node) -> bool:
    """Whether it is what a decorator made of a function, and so is code and not data."""
    if not callable(obj) or getattr(node, "children", ()) is not UNSET:
        return False
    return "__wrapped__" in lookup.own_dict(obj) or has_role(type(obj), "function")
