"""The part of a document that `--select` and `--skip` leave."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from .._errors import MismatchError, UnsupportedError
from .._format.graph import nodes, paths, patterns, traversal
from .._format.graph.nodes import Graph, Ref
from .._io.array_source import ArraySource
from .._io.document import Document
from .._weights.names import matches


def narrow(document: Document, select: Sequence[str], skip: Sequence[str]) -> Document:
    """What `select` covers, without what is at the `skip` paths. All start at the root.

    One plain path gives its subtree. Patterns, or several paths, leave the tree in its shape, with
    all other arrays skipped.

    Each array keeps the path that it had in the source, which is the one to name in an error.
    """
    index = traversal.Index(document.graph)
    chosen = matches(index, list(select) or None)
    is_subtree = len(select) < 2 and not any(
        patterns.has_wildcards(paths.parse_pattern(s)) for s in select
    )
    start = chosen[0].value if is_subtree else document.graph.root
    wanted = (
        None
        if is_subtree
        else {n for m in chosen for n in traversal.array_paths(document.graph, m.value)}
    )
    skipped = {index.find(match.steps)[0] for match in (matches(index, list(skip)) if skip else ())}
    if None in skipped:
        raise UnsupportedError("--skip names the root, which would leave nothing to convert.")
    old_nodes: list[Ref | None] = []  # None where something is skipped
    arrays: list[ArraySource] = []
    renumbered: dict[Ref, Ref] = {}
    names: set[str] = set()

    def keep(value: Any) -> Any:
        if type(value) is not Ref or value.float:
            return value
        if value.name:
            names.add(value.name)
            return value
        if wanted is not None and value.array >= 0 and value.array not in wanted:
            return leave_out()
        if value not in renumbered and value.node >= 0:
            renumbered[value] = Ref(node=len(old_nodes))
            old_nodes.append(value)
        elif value not in renumbered:
            renumbered[value] = Ref(array=len(arrays))
            arrays.append(document.arrays[value.array])
        return renumbered[value]

    def leave_out() -> Ref:
        old_nodes.append(None)
        return Ref(node=len(old_nodes) - 1)

    root, new_nodes = keep(start), []
    for old in old_nodes:  # which grows as we go
        node = document.graph.node_of(old) or nodes.Skipped()
        values = [
            leave_out() if (old, position) in skipped else keep(value)
            for position, value in enumerate(node.values())
        ]
        new_nodes.append(node.refill(values))
        names.add(node.own_name)
    used = sorted({array.header.sharding for array in arrays} - {-1})
    numbers = {-1: -1} | {old: new for new, old in enumerate(used)}
    contents = structs.replace(
        document.contents,
        names=[name for name in document.contents.names if name in names],
        shardings=[document.contents.shardings[old] for old in used],
    )
    arrays = [array.with_header(sharding=numbers[array.header.sharding]) for array in arrays]
    graph = Graph(root, tuple(new_nodes))
    programs = _programs_over(graph, document, renumbered, chosen[0].steps if is_subtree else ())
    return Document(contents, structs.replace(graph, programs=programs), arrays)


def _programs_over(
    graph: Graph, source: Document, renumbered: Mapping[Ref, Ref], prefix: tuple[str, ...]
) -> tuple[nodes.Program, ...]:
    """The source's programs whose weights are all still there, under their new paths."""
    first_paths = traversal.array_paths(graph, graph.root) if source.graph.programs else {}
    index = traversal.Index(graph)

    def new_path(old_path: str, ref: Ref) -> str:
        """A shared array has several paths, and a weight stays at its own if that is left."""
        with contextlib.suppress(MismatchError):
            steps = paths.parse(old_path)
            inner = steps[len(prefix) :]
            if steps[: len(prefix)] == prefix and index.find(inner)[1] == ref:
                return paths.join(inner)
        return first_paths[ref.array]

    kept = []
    for program in source.graph.programs:
        found = [(path, renumbered.get(Ref(array=old))) for path, old in program.weights]
        weights = {new_path(path, ref): ref.array for path, ref in found if ref is not None}
        if len(weights) == len(found):
            kept.append(structs.replace(program, weights=list(weights.items())))
    return tuple(kept)
