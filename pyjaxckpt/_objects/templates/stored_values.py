"""What the file has beside each node of a template, and what it has that the template lacks."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from ..._errors import MismatchError
from ..._format.graph import nodes, paths, patterns
from ..._format.graph.nodes import Node, Ref
from ..._weights import keys
from ..._weights.names import Leaf, NameIndex
from ..._weights.roles import Role, roles_inside
from ..reflect.lookup import ABSENT
from .slots import TOP, Context, TemplateIndex, Visit, form_of, is_scalar

_FIRST = itemgetter(0)


class Spare(NamedTuple):
    """A leaf of the file that no slot has taken by its path."""

    leaf: Leaf
    is_skipped: bool


def whole_values(index: NameIndex) -> Callable[[Any, Role], bool]:
    """The test for a stored value that fills a template in one piece, as a date does."""

    def is_whole(value: Any, role: Role) -> bool:
        node = index.node_of(value)
        is_coded = node is not None and node.traits.in_template == "whole"
        return role is Role.WEIGHT and (is_coded or is_scalar(index.graph, value))

    return is_whole


class Spares:
    """Collects the file's leaves under the paths at which the template has no use for them."""

    def __init__(self, template: TemplateIndex, stored: NameIndex) -> None:
        self._template = template
        self._stored = stored
        self.found: list[Spare] = []
        self._is_whole = whole_values(stored)

    def add(self, visit: Visit, position: int, stored: Any, context: Context) -> None:
        """Add what the file has in the place of one of a visit's values."""
        is_nothing = stored is ABSENT or stored is None
        if not is_nothing and (type(stored) is Ref or context.role is Role.WEIGHT):
            place = self._template.spell_inside(visit, position)
            self.add_under(place._replace(value=stored, role=context.role), context.is_skipped)

    def add_under(self, start: Leaf, is_skipped: bool) -> None:
        if self._stored.is_array(start.value):
            self.found.append(Spare(start, is_skipped))
        elif start.role is Role.WEIGHT or self._stored.holds_arrays(start.value):
            leaves = self._stored.leaves(also=self._is_whole, start=start)
            self.found += [Spare(leaf, is_skipped) for leaf in leaves]

    def agree(self, link: Visit, placed: Visit) -> bool:
        """Whether all that the file has under the name of a link is also under its object's."""
        start = self._template.spell_visit(link).name
        home = self._template.spell_visit(placed).name
        return all(
            self._by_name.get(paths.plain(home + leaf.name[len(start) :])) == leaf.value
            for leaf in self._by_beginning.get(start, ())
        )

    @functools.cached_property
    def _by_name(self) -> dict[str, Any]:
        return {leaf.name: leaf.value for leaf, _ in self.found}

    @functools.cached_property
    def _by_beginning(self) -> dict[str, list[Leaf]]:
        found = defaultdict(list)
        for leaf, _ in self.found:
            name = ""
            for word in paths.words(leaf.name)[:-1]:
                name = paths.extend(name, word)
                found[name].append(leaf)
        return found


class StoredValues:
    """Lines up the values of a stored node with those of a template's."""

    def __init__(self, template: TemplateIndex, stored: NameIndex) -> None:
        self._template = template
        self._stored = stored
        self._passed_on: dict[tuple[Visit, int], set[str]] = {}

    @functools.cached_property
    def forms(self) -> set[str]:
        """The forms of whole value that the file has any of."""
        return set(map(form_of, self._stored.graph.nodes))

    def beside(self, visit: Visit, spares: Spares | None) -> Sequence[Any]:
        """The stored value for each of a visit's values. Any others go to `spares`."""
        node = self._template.graph.nodes[visit.node]
        other = self._stored.node_of(visit.stored)
        if type(node) is nodes.Custom and type(other) is nodes.Custom:
            self._check_version(visit, node, other)
        is_alike = type(other) is type(node) and not self._has_labels_elsewhere(visit, node)
        quick = _lined_up(node, other) if is_alike else None
        if quick is not None:
            return quick
        count = len(node.values())
        if other is None:
            return self._beside_a_leaf(visit, count, spares)
        unused = self._children(visit.stored)
        for step in self._passed_on.get((visit.holder, visit.position), ()) if visit.holder else ():
            unused.pop(step, None)
        steps = self._template.steps_in(visit.node)
        found = self._take(visit, steps, unused)
        if paths.THROUGH in steps:  # the container inside goes on with the same stored node
            position = steps.index(paths.THROUGH)
            found[position] = visit.stored
            self._passed_on[visit, position] = self._children(visit.stored).keys() - unused.keys()
        elif spares is not None:
            self._add_unused(visit, unused, spares)
        return found

    def _has_labels_elsewhere(self, visit: Visit, node: Node) -> bool:
        """Whether its items have the same steps in any order, as the columns of a table do."""
        if visit.context.role is Role.PART:
            return True
        if type(node) is not nodes.List or visit.holder is None or visit.holder.node == TOP:
            return False
        return keys.is_flat_state(self._template.graph.nodes[visit.holder.node])

    def _beside_a_leaf(self, visit: Visit, count: int, spares: Spares | None) -> list[Any]:
        found = [ABSENT] * count
        if self._stored.is_array(visit.stored) and patterns.is_box(self._template, Ref(visit.node)):
            found[self._template.steps_in(visit.node).index(paths.BOXED)] = visit.stored
        elif spares is not None and visit.holder is not None:
            spares.add(visit.holder, visit.position, visit.stored, visit.context)
        return found

    def _children(self, stored: Any) -> dict[str, Leaf]:
        """A stored node's values by their steps, with those of any container it stands for."""
        found: dict[str, Leaf] = {}
        role = Role.WEIGHT
        while (node := self._stored.node_of(stored)) is not None:
            table = self._stored.table_of(stored)
            names = self._stored.names_in(stored)
            roles = roles_inside(self._stored.graph, node, role)
            for step, (position, value) in table.items():
                if step and position >= len(node.hashed_values()):
                    found.setdefault(step, Leaf(step, names[position], value, roles.at(position)))
            stored = table.get(paths.THROUGH, (-1, None))[1]
        return found

    def _take(self, visit: Visit, steps: list[str], unused: dict[str, Leaf]) -> list[Any]:
        """Take a stored value for each step: the one with that step, or else with its name."""
        names = self._template.names_in(Ref(visit.node))
        by_name = defaultdict(list)
        for step, leaf in unused.items():
            by_name[leaf.name].append(step)
        uses = Counter(names)
        found = []
        for step, name in zip(steps, names):
            candidates = by_name.get(name, [])
            if step not in candidates:
                step = candidates[0] if len(candidates) == uses[name] == 1 else paths.THROUGH
            found.append(unused.pop(step).value if step in unused else ABSENT)
        return found

    def _add_unused(self, visit: Visit, unused: dict[str, Leaf], spares: Spares) -> None:
        template = self._template.template
        context = visit.context
        unsaved = template.unsaved.get(id(template.live.objects[visit.node]), ())
        other = self._stored.graph.nodes[visit.stored.node]
        holder = self._template.spell_visit(visit) if unused else Leaf("", "", None, context.role)
        for step, leaf in unused.items():
            is_needless = step == paths.STATE and not other.needs_setstate
            if not is_needless and leaf.name not in unsaved:
                # The more static of the two sides decides.
                role = max(leaf.role, context.role, key=lambda role: role.value)
                is_boxed = step == paths.BOXED and patterns.is_box(self._stored, visit.stored)
                name = holder.name if is_boxed else paths.extend(holder.name, leaf.name)
                start = Leaf(paths.extend(holder.path, step), name, leaf.value, role)
                spares.add_under(start, context.is_skipped)

    def _check_version(self, visit: Visit, node: nodes.Custom, other: Any) -> None:
        if node.version != other.version and visit.context.role is Role.WEIGHT:
            raise MismatchError(
                f"cannot skip a part of {paths.shown(self._template.spell_visit(visit).path)}: it"
                f" was saved by version {other.version} of its codec. Skip all of it, or none."
            )

    @staticmethod
    def check_can_skip_inside(node: Node, path: str) -> None:
        if type(node) is not nodes.Custom and node.codec_name != "deque":
            raise MismatchError(
                f"cannot skip a part of {paths.shown(path)}, which is taken whole. Skip all of it.",
                "path",
            )


def _lined_up(node: Any, other: Any) -> Sequence[Any] | None:
    """The quick way for two nodes of one kind that have the same steps, in any order."""
    if isinstance(node, nodes.Items):
        return other.items if len(node.items) == len(other.items) else None
    if isinstance(node, nodes.Keyed):
        own = node.keys()
        is_plain = {*map(type, own), *map(type, other.keys())} in ({str}, {int})
        found = _in_order(own, other.items) if is_plain else None
        return None if found is None else [*own, *found, *other.values()[2 * len(own) :]]
    if type(node) is nodes.Object:
        if (node.keys, node.through) != (other.keys, other.through):
            return None
        names = node.value_names()
        other_names = other.value_names()
        values = other.values()
        return values if names == other_names else _in_order(names, list(zip(other_names, values)))
    names = list(map(_FIRST, node.named()))
    return other.values() if type(node) is nodes.Custom else _in_order(names, other.named())


def _in_order(order: list[Any], pairs: list[tuple[Any, Any]]) -> list[Any] | None:
    by_key = dict(pairs)
    is_same_set = len(order) == len(by_key) == len(pairs) and by_key.keys() == set(order)
    return list(map(by_key.__getitem__, order)) if is_same_set else None
