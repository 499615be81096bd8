"""Walk a template's graph beside a file's, and pair their values by path."""

import collections
import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._format.graph import editing, nodes, patterns, traversal
from ..._format.graph.nodes import Node, Ref
from ..._format.graph.patterns import SELECTED, UNSELECTED, Selector
from ..._weights.names import Budget, NameIndex
from ..._weights.roles import Role, is_optimiser, roles_inside
from ..decoding.renames import Renames
from ..reflect.lookup import ABSENT
from . import settings
from .slots import TOP, Context, Slot, TemplateIndex, Visit, form_of
from .stored_values import Spare, Spares, StoredValues

_FIRST = operator.itemgetter(0)
_SHAPES = frozenset({"shape", "_shape"})


class Copy(NamedTuple):
    """An object of the result, if anything inside it changes. Otherwise the template's stays."""

    node: int
    children: dict[int, int]  # the copy at each position that has one
    is_skipped: bool


class Pairing(NamedTuple):
    copies: list[Copy]  # the first holds the root
    slots: list[Slot]
    spare: list[Spare]  # what the file has at paths where the template has no slot
    differing: list[Slot]  # the settings for which the file has other values
    shapes: list[Slot]  # the `shape`s of objects that have one of their own
    visits: list[Visit]


class Rules(NamedTuple):
    """What the caller has asked of a pairing."""

    skip: Selector
    renames: Renames
    follows_every_path: bool  # also where both sides share an object, since a table needs names


def pair(template: TemplateIndex, stored: NameIndex, rules: Rules) -> Pairing:
    """All paths start at the roots of the two graphs."""
    return _Walk(template, stored, rules).run()


class _Walk:
    """Weights are visited first, so that a function or a key finds its object already placed."""

    def __init__(self, template: TemplateIndex, stored: NameIndex, rules: Rules) -> None:
        self._index = template
        self._nodes = template.graph.nodes
        self._stored = stored
        self._rules = rules
        self._values = StoredValues(template, stored)
        self._spares = Spares(template, stored)
        self._found = Pairing([], [], self._spares.found, [], [], [])
        self._waiting: dict[Role, collections.deque[Visit]]
        self._waiting = {role: collections.deque() for role in Role}
        self._visits: dict[int, list[Visit]] = {}  # of each node
        self._paired: dict[tuple[int, Any, Context], Visit] = {}  # by a node and a stored one
        self._has_arrays: dict[int, bool] = {}
        self._budget = Budget(template.graph)

    def run(self) -> Pairing:
        top = Visit(TOP, ABSENT, Context(Role.WEIGHT, self._rules.skip.start), None, 0, 0)
        self._found.copies.append(Copy(TOP, {}, False))
        self._pair(top, 0, self._index.graph.root, self._stored.graph.root, top.context)
        queues = list(self._waiting.values())
        while any(queues):
            queue = next(filter(None, queues))
            while queue:
                self._enter(queue.popleft())
        return self._found

    def _pair(
        self, holder: Visit, position: int, value: Any, stored: Any, context: Context
    ) -> None:
        """Deal with one value of the template."""
        if type(value) is Ref and value.array >= 0:
            self._pair_array(holder, position, value, stored, context)
            return
        node = self._nodes[value.node] if type(value) is Ref and value.node >= 0 else None
        if node is None or isinstance(node, nodes.Scalar):
            self._pair_plain(holder, position, value, stored, context)
        elif context.role is not Role.WEIGHT:
            if not settings.is_same_literal(node, self._stored.node_of(stored)):
                self._wait(Visit(value.node, stored, context, holder, position, -1))
        elif node.traits.in_template == "whole" and not self._is_opened(
            holder, position, value, context
        ):
            self._found.slots.append(Slot(holder, position, value, stored, context))
            # If it stays the template's, the objects in it must still be the new ones.
            kept = Context(Role.SETTING, SELECTED, is_quiet=True)
            self._wait(Visit(value.node, ABSENT, kept, holder, position, -1))
        else:
            self._wait(Visit(value.node, stored, context, holder, position, -1))

    def _wait(self, visit: Visit) -> None:
        self._waiting[visit.context.role].append(visit)

    def _pair_array(
        self, holder: Visit, position: int, value: Ref, stored: Any, context: Context
    ) -> None:
        if context.role is Role.SETTING and not context.is_quiet:
            template = self._index.template
            if settings.is_state_after_all(template, holder, position):
                context = context._replace(role=Role.PART)
        if type(stored) is Ref and stored.node >= 0:
            stored = patterns.unboxed(self._stored, stored)
        self._found.slots.append(Slot(holder, position, value, stored, context))

    def _pair_plain(
        self, holder: Visit, position: int, value: Any, stored: Any, context: Context
    ) -> None:
        """Deal with a number, a string, None, or the name of a class or a function."""
        is_name = type(value) is Ref and value.name
        if context.role is Role.WEIGHT and value is not None and not is_name:
            self._found.slots.append(Slot(holder, position, value, stored, context))
            return
        is_node = type(value) is Ref and value.node >= 0
        if type(value) is type(stored) and value == stored and not is_node:
            return
        self._spares.add(holder, position, stored, context)
        # Where the template has None, the file's value is extra. `eqx.filter` puts None for code.
        if context.role is Role.WEIGHT and (value is None or stored is None):
            return
        if self._is_compared(context) and not self._stored.is_array(stored):
            live = self._index.live_value(holder, position)
            if settings.value_differs(live, value, self._stored.graph, stored, self._rules.renames):
                self._found.differing.append(Slot(holder, position, value, stored, context))

    @staticmethod
    def _is_compared(context: Context) -> bool:
        return not (context.is_quiet or context.is_skipped or context.role is Role.PART)

    def _is_opened(self, holder: Visit, position: int, value: Ref, context: Context) -> bool:
        """Whether a value that is usually taken whole must be filled in parts."""
        node = self._nodes[value.node]
        if context.skip and not context.is_skipped:
            path = self._index.spell_inside(holder, position).path
            self._values.check_can_skip_inside(node, path)
            return True
        return form_of(node) not in self._values.forms and self._index.holds_arrays(value)

    def _enter(self, visit: Visit) -> None:
        """Give a visit its copy, and pair what is inside it unless another visit has done so."""
        assert visit.holder is not None
        siblings = self._found.copies[visit.holder.copy].children
        earlier = self._visits.get(visit.node)
        if earlier is None:
            self._visits[visit.node] = [visit]
        else:
            same = self._same_as(visit, earlier)
            if same is not None:
                siblings.setdefault(visit.position, same.copy)
                return
            visit.copy = siblings.get(visit.position, self._tie_of(visit, earlier))
            self._budget.spend("", len(self._nodes[visit.node].values()))
            earlier.append(visit)
        if visit.copy < 0:
            visit.copy = len(self._found.copies)
            self._found.copies.append(Copy(visit.node, {}, visit.context.is_skipped))
        siblings.setdefault(visit.position, visit.copy)
        self._found.visits.append(visit)
        self._expand(visit)

    def _same_as(self, visit: Visit, earlier: list[Visit]) -> Visit | None:
        """An earlier visit that stands for this one too."""
        outer = visit.holder
        while outer is not None and outer.node != visit.node:
            outer = outer.holder
        is_link = visit.context.role is not Role.WEIGHT
        same = (
            outer
            or (self._linked(visit, earlier) if is_link else None)
            or self._repeated(visit, earlier)
        )
        if same is not None and same.stored != visit.stored and visit.holder is not None:
            self._spares.add(visit.holder, visit.position, visit.stored, visit.context)
        return same

    def _linked(self, visit: Visit, earlier: list[Visit]) -> Visit | None:
        """The visit whose object a function, a key or static data refers to."""
        placed = [other for other in earlier if other.context.role is not Role.SETTING]
        placed.sort(key=lambda other: other.context.is_skipped)
        if not placed:
            return None
        same = next((other for other in placed if other.stored == visit.stored), None)
        if same is not None and self._stored.node_of(visit.stored) is not None:
            return same
        if settings.has_identity(self._index.template, visit.node):
            return placed[0]
        # It is a value, of which the function may hold an earlier version than the tree does.
        if self._stored.node_of(visit.stored) is not None:
            return None
        return next((other for other in placed if self._spares.agree(visit, other)), None)

    def _repeated(self, visit: Visit, earlier: list[Visit]) -> Visit | None:
        """An earlier visit whose slots would be this one's over again."""
        first = earlier[0]
        self._paired.setdefault((first.node, first.stored, first.context), first)
        same = self._paired.setdefault((visit.node, visit.stored, visit.context), visit)
        if same is visit:
            return None
        goes_by_name = self._rules.follows_every_path or self._stored.node_of(visit.stored) is None
        return None if goes_by_name and self._has_slots(visit) else same

    def _has_slots(self, visit: Visit) -> bool:
        if visit.context.role is Role.WEIGHT:
            return visit.node in self._with_slots
        if visit.node not in self._has_arrays:  # of a few functions, so the rest is not searched
            inside = traversal.arrays_inside(self._index.graph, [visit.node])
            self._has_arrays[visit.node] = bool(inside)
        return self._has_arrays[visit.node]

    def _tie_of(self, visit: Visit, earlier: list[Visit]) -> int:
        """The copy that an object with identity has already, or else -1."""
        if not settings.has_identity(self._index.template, visit.node):
            return -1
        return next((o.copy for o in earlier if o.context.skip == visit.context.skip), -1)

    @functools.cached_property
    def _with_slots(self) -> set[int]:
        def is_leaf(value: Any) -> bool:
            node = self._index.node_of(value)
            return value is not None and (node is None or node.traits.in_template != "opened")

        return traversal.nodes_that_reach(self._index.graph, is_leaf)

    def _expand(self, visit: Visit) -> None:
        node = self._nodes[visit.node]
        context = visit.context
        stored = self._values.beside(visit, self._spares)
        is_code = node.is_function or node.traits.in_template == "kept"
        is_static = context.role is not Role.WEIGHT or (is_code and visit.stored is not None)
        if is_static and self._is_compared(context):
            assert visit.holder is not None
            if settings.node_differs(node, self._stored.graph, visit.stored):
                slot = Slot(visit.holder, visit.position, Ref(visit.node), visit.stored, context)
                self._found.differing.append(slot)
        roles = roles_inside(self._index.graph, node, context.role)
        usual = context
        if roles.usual is not context.role or (is_code and not context.is_quiet):
            usual = Context(roles.usual, context.skip, context.is_quiet or self._is_quiet(visit))
        special = self._special_contexts(visit, node, usual)
        static = Context(Role.SETTING, usual.skip, usual.is_quiet) if roles.settings else usual
        for position, value in enumerate(node.values()):
            other = stored[position]
            if special and position in special:
                self._pair(visit, position, value, other, special[position])
            elif position not in roles.settings:
                self._pair(visit, position, value, other, usual)
            elif type(value) is Ref or value != other:  # most settings are the same
                self._pair(visit, position, value, other, static)
        if type(node) is nodes.Object:
            self._note_shape(visit, node, stored)

    def _is_quiet(self, visit: Visit) -> bool:
        """Whether what a node holds may differ from the file's unremarked."""
        node = self._nodes[visit.node]
        if is_optimiser(node):
            return True
        if not editing.holds_links(node):
            return node.codec_name not in ("", "dtype")
        if visit.context.role is Role.SETTING:
            return True
        assert visit.holder is not None
        holder = visit.holder.node
        return holder != TOP and visit.position in self._nodes[holder].static_positions()

    def _special_contexts(self, visit: Visit, node: Node, usual: Context) -> dict[int, Context]:
        """The contexts of the values that are skipped, are keys, or are not saved."""
        keys = node.hashed_values()
        unsaved = self._index.template.unsaved
        if not (usual.skip or unsaved or type(node) is nodes.Codec or Ref in map(type, keys)):
            return {}
        special = {}
        if usual.skip and not usual.is_skipped:
            inside = self._rules.skip.inside(Ref(visit.node), usual.skip)
            roles = roles_inside(self._index.graph, node, visit.context.role)
            for position in range(len(node.values())):
                skip = inside.get(position, UNSELECTED)
                special[position] = Context(roles.at(position), skip, usual.is_quiet)
        linked = Context(Role.SETTING, SELECTED, is_quiet=True)
        special |= dict.fromkeys(range(len(keys)), linked)
        names = unsaved.get(id(self._index.template.live.objects[visit.node]), ())
        special |= {i: linked for i, (name, _) in enumerate(node.named()) if name in names}
        for name in node.record.explaining if type(node) is nodes.Codec else ():
            # Such as the names that stored numbers stand for, which must come with them.
            position = [field for field, _ in node.named()].index(name)
            special[position] = linked
            stored = self._values.beside(visit, None)[position]
            if stored is not ABSENT and not usual.skip:
                whole = usual._replace(role=Role.WEIGHT)
                self._found.slots.append(
                    Slot(visit, position, node.values()[position], stored, whole)
                )
        return special

    def _note_shape(self, visit: Visit, node: nodes.Object, stored: Sequence[Any]) -> None:
        named = node.fields + node.attributes
        if _SHAPES.isdisjoint(map(_FIRST, named)):
            return
        for position, (name, value) in enumerate(named):
            if name in _SHAPES and stored[position] is not ABSENT:
                self._found.shapes.append(
                    Slot(visit, position, value, stored[position], visit.context)
                )
