"""Tell the nodes of a graph that are a model's from those that mirror one."""

import re
from typing import Any, NamedTuple

from ...._format.graph import nodes, ordering, paths, patterns, traversal
from ...._format.graph.nodes import Graph, Node, Ref
from ...kinds.kind import Given
from ...libraries import NNX, OPTIMISER_STATES
from .following import Site

# Outside Optax, only its path tells what a tree is for. These words lead to an error at worst.
_STATE_WORDS = re.compile(
    r"(?<![a-z])(grad(ient)?s?|acc(um(ulator|ulated)?)?|moments?|velocity|opt(im(i[sz]er)?)?)(?![a-z])"
)
_COPY_WORDS = re.compile(r"(?<![a-z])(ema|avg|averaged?|shadow|polyak|params|fast|slow|z)(?![a-z])")


class Places(NamedTuple):
    paths: dict[int, str]
    sites: dict[int, Site]  # of each node that is only inside an Optax state
    holders: dict[int, int]


def find_places(graph: Graph) -> Places:
    visits = traversal.first_visits(graph, graph.root)
    found = Places({ref.node: path for ref, path in visits if ref.node >= 0}, {}, {})
    outside: list[tuple[int, int | None, Site | None]] = [
        (number, None, None) for number in ordering.targets([graph.root])
    ]
    inside: list[tuple[int, int | None, Site | None]] = []
    seen = set()
    while outside or inside:  # a node that both reach belongs to the model
        number, holder, site = (outside or inside).pop()
        if number in seen:
            continue
        seen.add(number)
        if holder is not None:
            found.holders[number] = holder
        if site is not None:
            found.sites[number] = site
        for step, value in traversal.edges(graph, graph.nodes[number]):
            if type(value) is Ref and value.node >= 0:
                inner = _site_inside(graph, found, number, step)
                (inside if inner else outside).append((value.node, number, inner))
    return found


def is_state(node: Node | None) -> bool:
    return type(node) is nodes.NamedTuple and OPTIMISER_STATES.includes(node.cls)


def is_box(index: traversal.Index, value: Any) -> bool:
    """Whether it is a box, also one whose array `replace` has given."""
    inner = index.table_of(value).get(paths.BOXED, (-1, None))[1]
    node = index.node_of(value)
    is_refilled = type(inner) is Given and len(getattr(node, "children", None) or ()) == 1
    return is_refilled or patterns.is_box(index, value)


def site_of_field(state: str, field: str, outer: Site, *, is_chained: bool) -> Site:
    """The site of one field of the Optax state that is named `state`."""
    return Site(
        state=outer.state,
        field=field,
        is_moment=field in OPTIMISER_STATES.moments
        or (field == OPTIMISER_STATES.average and is_chained),
        is_masked=outer.is_masked or state.endswith(OPTIMISER_STATES.masked),
        is_factored=state.endswith(OPTIMISER_STATES.factored),
    )


def _site_inside(graph: Graph, found: Places, number: int, step: str) -> Site | None:
    node = graph.nodes[number]
    outer = found.sites.get(number)
    if not is_state(node):
        return outer
    if step in OPTIMISER_STATES.weight_copies:
        return None
    whole = number
    while whole in found.holders and _is_chain(graph, found.holders[whole]):
        whole = found.holders[whole]
    is_chained = whole != number or outer is not None
    holder = found.holders.get(whole)
    if holder is not None and graph.nodes[holder].own_name == NNX.OPTIMISER:
        is_chained = True
        whole = holder if found.paths[holder] else whole
    outer = outer or Site(found.paths[whole])
    return site_of_field(node.own_name, step, outer, is_chained=is_chained)


def _is_chain(graph: Graph, number: int) -> bool:
    node = graph.nodes[number]
    if type(node) is not nodes.Tuple:
        return False
    items = map(graph.node_of, node.items)
    return all(is_state(item) or _starts_with_state(graph, item) for item in items)


def _starts_with_state(graph: Graph, node: Node | None) -> bool:
    return type(node) is nodes.Tuple and any(is_state(graph.node_of(v)) for v in node.items)


def path_of_unknown_state(path: str, selected: int) -> str | None:
    """The part of a path that ends in a word such as `grads`, after its first `selected` steps."""
    if not _STATE_WORDS.search(path.lower()):
        return None
    steps = paths.parse(path)
    ends = (i + 1 for i in range(selected, len(steps)) if _STATE_WORDS.search(steps[i].lower()))
    end = next(ends, None)
    return None if end is None else paths.join(steps[:end])


def is_named_as_a_copy(path: str) -> bool:
    return bool(_COPY_WORDS.search(path.lower()))
