"""The part of a document that `select` and `skip` leave."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from .._errors import MismatchError, UnsupportedError
from .._format.graph import editing, nodes, paths, patterns, traversal
from .._format.graph.nodes import Graph, Node, Ref, Value
from .._io.array_source import ArraySource
from .._io.document import Document
from .names import DocumentIndex, Selection
from .roles import Role, roles_inside


def without(document: Document, skip: Selection, *, must_load: bool) -> Document:
    """Leave out what `skip` covers. With `must_load`, refuse what a load could not do without."""
    index = DocumentIndex(document)
    graph = document.graph
    selector = index.selector(skip)
    if selector.start == patterns.SELECTED:
        raise UnsupportedError("--skip names the root, which would leave nothing to convert.")
    for match in selector.matches() if must_load else ():
        editing.check_can_skip(index, graph.root, match.steps)
    return rebuilt(document, editing.without(selector, graph, graph.root, selector.start).graph)


def is_one_path(document: Document, select: Selection) -> bool:
    """Whether `select` names one subtree, and is not a pattern or a list of several."""
    given = DocumentIndex(document).parse(select)
    return len(given) == 1 and not patterns.has_wildcards(given[0])


def subtree(document: Document, select: Selection) -> Document:
    """What one path names, as a document of its own."""
    whole = DocumentIndex(document)
    index, prefix = whole.subtree(whole.parse(select)[0])
    graph = editing.edited(index.graph, index.graph.root, lambda *_: {}, None).graph
    part = rebuilt(document, graph, prefix=paths.parse(prefix))
    return part.edited(names_by_value=index.names_by_value)


def only(document: Document, select: Selection) -> Document:
    """The tree in its whole shape, with None for the weights that `select` does not cover.

    Settings stay. So does all of a value that cannot be built in part, if any of it is covered.
    """
    index = DocumentIndex(document)
    graph = document.graph
    wanted = index.select(select).keys()
    with_wanted = traversal.nodes_that_reach(graph, lambda v: type(v) is Ref and v.array in wanted)

    def edit_for(value: Value) -> Any:
        node = graph.node_of(value)
        if type(value) is not Ref or not index.holds_arrays(value) or value.array in wanted:
            return None
        if node is not None and not _is_indivisible(node):
            return True
        return None if value.node in with_wanted else editing.Put(None)

    def edits(value: Ref, _: Any) -> dict[int, Any]:
        node = graph.nodes[value.node]
        roles = roles_inside(graph, node, Role.WEIGHT)
        data = (pair for pair in enumerate(node.values()) if roles.at(pair[0]) is not Role.SETTING)
        return {position: edit_for(child) for position, child in data}

    return rebuilt(document, editing.edited(graph, graph.root, edits, edit_for(graph.root)).graph)


def _is_indivisible(node: Node) -> bool:
    """Whether building it computes with its arrays."""
    is_coded = isinstance(node, (nodes.Codec, nodes.Custom))
    return (is_coded and not node.is_function) or node.needs_setstate


def rebuilt(
    document: Document,
    graph: Graph,
    arrays: Sequence[ArraySource] | None = None,
    prefix: tuple[str, ...] = (),
) -> Document:
    """A document for an edited graph, without the arrays, names and programs that it has lost.

    `prefix` is the path that the graph's root had. Each array keeps its name in the source, which
    is the one to give in an error.
    """
    old_arrays = document.arrays if arrays is None else arrays
    values = [graph.root, *(value for node in graph.nodes for value in node.values())]
    refs = [value for value in values if type(value) is Ref]
    kept = sorted({ref.array for ref in refs} - {-1})
    numbers = {old: new for new, old in enumerate(kept)}

    def renumbered(value: Any) -> Any:
        return Ref(array=numbers[value.array]) if type(value) is Ref and value.array >= 0 else value

    refilled = tuple(node.refill(list(map(renumbered, node.values()))) for node in graph.nodes)
    graph = Graph(renumbered(graph.root), refilled)
    names = {ref.name for ref in refs} | {node.own_name for node in graph.nodes}
    shardings = sorted({old_arrays[old].header.sharding for old in kept} - {-1})
    places = {-1: -1} | {old: new for new, old in enumerate(shardings)}
    contents = structs.replace(
        document.contents,
        names=[name for name in document.contents.names if name in names],
        shardings=[document.contents.shardings[old] for old in shardings],
    )
    new_arrays = [old_arrays[old] for old in kept]
    programs = _programs_over(graph, document, numbers, prefix)
    return document.edited(
        contents=contents,
        graph=structs.replace(graph, programs=programs, source=document.graph.source),
        arrays=[array.with_header(sharding=places[array.header.sharding]) for array in new_arrays],
    )


def _programs_over(
    graph: Graph, source: Document, numbers: Mapping[int, int], prefix: tuple[str, ...]
) -> tuple[nodes.Program, ...]:
    """The source's programs whose weights are all still there, under their new paths."""
    first_paths = traversal.array_paths(graph, graph.root) if source.graph.programs else {}
    index = traversal.Index(graph)

    def weight_for(old_path: str, old_number: int) -> tuple[str, int] | None:
        # A shared array has several paths, and a weight stays at its own if that is left.
        with contextlib.suppress(MismatchError):
            steps = paths.parse(old_path)
            inner = steps[len(prefix) :]
            value = index.find_edge(inner)[1]
            if steps[: len(prefix)] == prefix and index.is_array(value):
                return paths.join(inner), value.array
        number = numbers.get(old_number)
        return None if number is None else (first_paths[number], number)

    kept = []
    for program in source.graph.programs:
        weights = dict(filter(None, (weight_for(*weight) for weight in program.weights)))
        if len(weights) == len(program.weights):
            kept.append(structs.replace(program, weights=list(weights.items())))
    return tuple(kept)
