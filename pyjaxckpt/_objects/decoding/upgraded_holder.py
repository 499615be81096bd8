"""A `select` that leads into an object which needs an upgrade. That may change any part of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._errors import MismatchError
from ..._format.graph import paths, patterns, traversal
from ..._format.graph.nodes import Graph
from ..kinds import upgrades
from .edits import way_to


class Holder(NamedTuple):
    node: int
    depth: int  # how many steps of the path lead to it
    steps: tuple[str, ...]  # the whole path, with today's field names


def find(stored: Graph, renamed: Graph, select: Sequence[str]) -> Holder | None:
    """The outermost such object. `renamed` is what `rename_fields` has made of `stored`."""
    if renamed is stored:
        return None
    before = traversal.Index(stored)
    after = traversal.Index(renamed)
    way = list(way_to(before, select))
    steps = list(select)
    for depth, (ref, step) in enumerate(way):
        value = before.table_of(ref).get(step, (-1, None))[1]
        # Equal small numbers are one object, so a field that has kept its name does not count.
        names = _names_of(value, after, ref) - _names_of(value, before, ref)
        if value is not None and len(names) == 1 and step not in _names_of(value, after, ref):
            steps[depth] = names.pop()
    for depth, (ref, _) in enumerate(way):
        node = renamed.nodes[ref.node]
        if upgrades.is_marked_node(node) and upgrades.plan_of(node).steps:
            return Holder(ref.node, depth, tuple(steps))
    return None


def _names_of(value: Any, index: traversal.Index, holder: Any) -> set[str]:
    return {name for name, (_, held) in index.table_of(holder).items() if name and held is value}


def part_of(upgraded: Any, holder: Holder) -> Any:
    """What the rest of the path leads to in the loaded holder."""
    from ..encoding.template import encode_template  # which an ordinary load does not need

    template = encode_template(upgraded)
    index = traversal.Index(template.graph)
    try:
        found = patterns.find_one(index, template.graph.root, holder.steps[holder.depth :])
    except MismatchError:
        raise moved_away(holder) from None
    edge, _ = index.find_edge(found.steps)
    return upgraded if edge is None else template.live.values_of(edge[0].node)[edge[1]]


def moved_away(holder: Holder) -> MismatchError:
    outer = paths.shown(paths.join(holder.steps[: holder.depth]))
    return MismatchError(
        f"the upgrade of {outer} leaves nothing at {paths.join(holder.steps)}. Load all of"
        f" {outer}, and take the part from the result.",
        "path",
    )
