"""Pair a template's leaves with a checkpoint's, by path."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from msgspec import UNSET, structs

from ..._errors import MismatchError, UnsupportedError
from ..._format.graph import nodes, paths, traversal
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.ordering import with_all_holders
from ..encoding.describe import Describer
from ..encoding.live_paths import LiveIndex, live_steps
from ..kinds import state_hooks
from ..kinds.kind import Description, Given, Saving
from ..reflect.lookup import ABSENT

SCALARS = (bool, int, float, complex, str, bytes)
_ARRAYS = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct)


class Slot:
    """A leaf of the template, with what the file has at its path. It becomes the filled value."""

    def __init__(self, path: str, like: Any, stored: Any, node: Description = None) -> None:
        self.path, self.like, self.stored = path, like, stored
        self.node = node  # for a value that is taken whole, such as a date or a set
        self.filled = Given(like)


class _Task(NamedTuple):
    index_: int
    obj: Any
    node: nodes.Node
    stored: Any
    path: str
    is_data: bool
    claimed: frozenset[str]  # steps that the object around a `through` value has taken


class Pairing:
    """A graph of the template, in which only what leads to a slot will be built anew."""

    def __init__(self, stored: Graph, like: Any) -> None:
        self._like, self._live_index = like, LiveIndex(like, self._describe)
        self._stored, self._index = stored, traversal.Index(stored)
        # Where the file needs no `__setstate__`, the template's own attributes are all kept.
        needs_setstate = any(getattr(node, "setstate", "") == "required" for node in stored.nodes)
        self.describer = Describer(Saving(is_template=True, uses_setstate=needs_setstate))
        self.classes: dict[str, type] = {}
        self.slots: list[Slot] = []
        self.extra: list[str] = []
        self._described: dict[int, tuple[Any, Description]] = {}
        self._tasks: list[_Task] = []
        self._nodes: list[Any] = []
        self._made: dict[tuple[int, Any, bool], Any] = {}
        self._holders: list[list[int]] = []
        self._changed: list[int] = []
        self._kept: set[tuple[int, int]] = set()
        self._ignored: set[str] = set()

    def skip(self, start: Any, steps: Sequence[str], prefix: Sequence[str]) -> None:
        """The path may be the template's, or the file's, or lead to an entry of just one."""
        spellings = [tuple(steps)]
        if prefix and tuple(steps[: len(prefix)]) == tuple(prefix):
            spellings.append(tuple(steps[len(prefix) :]))
        for spelling in spellings:
            try:
                edge = self._live_index.edge(spelling)
                self._kept.add((id(edge[0]), edge[1]) if edge else (0, 0))
                return
            except MismatchError as error:
                missing = error
            try:
                traversal.find_edge(start, spelling, self._index.table_of)
            except MismatchError:
                continue
            self._ignored.add(paths.join([*prefix, *spelling]))
            return
        raise missing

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

    def pair(self, start: Any, prefix: str) -> Graph:
        like = self._like
        root = Given(like) if (0, 0) in self._kept else self._value(like, start, prefix, True, -1)
        for task in self._tasks:
            self._expand(task)
        changed = with_all_holders(self._changed, lambda i: self._holders[i] if i >= 0 else ())

        def keep(value: Any) -> Any:
            is_same = type(value) is Ref and value.node not in changed
            return Given(self._tasks[value.node].obj) if is_same else value

        return Graph(
            keep(root), tuple(n.refill([keep(v) for v in n.values()]) for n in self._nodes)
        )

    def _value(
        self,
        obj: Any,
        stored: Any,
        path: str,
        is_data: bool,
        holder: int,
        claimed: frozenset[str] = frozenset(),
    ) -> Any:
        node = None if obj is None or type(obj) in SCALARS else self._describe(obj)
        is_array = isinstance(obj, _ARRAYS) and not isinstance(node, nodes.Custom)
        if not is_array and _treatment(node) == "opened":
            assert isinstance(node, nodes.Node)
            key = (id(obj), stored if type(stored) is Ref else None, is_data)
            if key not in self._made:
                self._made[key] = Ref(len(self._tasks))
                self._tasks.append(
                    _Task(len(self._tasks), obj, node, stored, path, is_data, claimed)
                )
                self._holders.append([])
            self._holders[self._made[key].node].append(holder)
            return self._made[key]
        if isinstance(obj, jax.ShapeDtypeStruct):
            is_array = getattr(self._stored.node_of(stored), "codec", "") != "shape_dtype_struct"
            is_array = is_array and (is_data or _is_array(stored))
            node = None
        if is_array or (is_data and (type(obj) in SCALARS or _treatment(node) == "whole")):
            self.slots.append(Slot(path, obj, stored, node))
            self._changed.append(holder)
            return self.slots[-1].filled
        self._note_extra(stored, path, is_data and obj is None)
        return Given(obj)

    def _expand(self, task: _Task) -> None:
        node, stored = task.node, self._index.children(task.stored)
        steps, static = live_steps(node), node.static_positions()
        omitted = self._omitted_by_getstate(task)
        is_opaque_function = callable(task.obj) and getattr(node, "children", ()) is UNSET
        is_data, values = task.is_data and not is_opaque_function, []
        for position, (step, child) in enumerate(zip(steps, node.values())):
            is_omitted = step in omitted and not any(self._leaves(stored.get(step), "value", True))
            if is_omitted or step.startswith("[key#") or (id(task.obj), position) in self._kept:
                values.append(Given(child))
                continue
            here, own = paths.extend(task.path, step), is_data and position not in static
            if step == paths.THROUGH:
                claimed = frozenset(steps)
                values.append(self._value(child, task.stored, here, own, task.index_, claimed))
            else:
                values.append(self._value(child, stored.get(step, ABSENT), here, own, task.index_))
        for name in node.record.explaining if isinstance(node, nodes.Codec) else ():
            if name in stored:  # such as the names that the stored numbers stand for
                items = getattr(self._stored.node_of(stored[name]), "items", ())
                values[steps.index(name)] = Given(tuple(items))
        self._nodes.append(node.refill(values))
        if not stored:
            self._note_extra(task.stored, task.path, is_data)
        elif paths.THROUGH not in steps:
            static_steps = self._static_steps(task.stored)
            for step in stored.keys() - steps - task.claimed:
                is_spare = (
                    step == paths.STATE
                    and getattr(self._stored.node_of(task.stored), "setstate", "") == "optional"
                )
                if not step.startswith("[key#") and not is_spare:
                    here = paths.extend(task.path, step)
                    self._note_extra(stored[step], here, is_data and step not in static_steps)

    def _omitted_by_getstate(self, task: _Task) -> set[str]:
        """The steps of the attributes that a save leaves out, and that the template may keep."""
        if not isinstance(task.node, nodes.Object) or task.node.setstate:
            return set()
        layout = self.describer.layouts[type(task.obj)]
        return set(map(paths.name_step, state_hooks.omitted_names(task.obj, layout)))

    def _static_steps(self, value: Any) -> set[str]:
        node = self._stored.node_of(value)
        steps = traversal.steps_of(self._stored, node)
        return {steps[position] for position in node.static_positions()}

    def _note_extra(self, stored: Any, path: str, with_scalars: bool) -> None:
        if stored is not ABSENT and stored is not None:
            self.extra += self._leaves(stored, path, with_scalars)

    def _leaves(self, start: Any, prefix: str, with_scalars: bool) -> Iterator[str]:
        """What the file has here that the template would lose. Functions are the template's."""
        pending, seen = [(start, prefix, with_scalars)], set()
        while pending:
            value, path, counts = pending.pop()
            node = self._stored.node_of(value)
            if path in self._ignored:
                continue
            if _is_array(value) or (counts and is_stored_scalar(self._stored, value)):
                yield path
            elif (
                _treatment(node) == "opened" or isinstance(node, nodes.Custom)
            ) and value not in seen:
                seen.add(value)
                static = node.static_positions()
                for position, (step, child) in enumerate(traversal.edges(self._stored, node)):
                    if not step.startswith("[key#"):
                        pending.append(
                            (child, paths.extend(path, step), counts and position not in static)
                        )


def _is_function(obj: Any) -> bool:
    return isinstance(obj, type) or type(obj).__module__ in ("builtins", "functools")


def _is_array(value: Any) -> bool:
    return type(value) is Ref and value.array >= 0


def is_stored_scalar(graph: Graph, value: Any) -> bool:
    if type(value) is Ref:
        return bool(value.float) or isinstance(graph.node_of(value), nodes.Scalar)
    return type(value) in SCALARS


def _treatment(node: Description) -> str:
    """What `load_into` does with such a node of the template, as its traits say."""
    return node.traits.in_template if isinstance(node, nodes.Node) else "kept"
