"""Find the `select` that a caller has forgotten: the template is one part of the file."""

from collections.abc import Sequence

from ..._errors import MismatchError
from ..._format.graph import paths, patterns, traversal
from ..._format.graph.nodes import Graph
from ..._weights.names import loose_name

_MOST_TRIED = 16


def subtree_holding(graph: Graph, wanted: Sequence[str], unused: Sequence[str]) -> str | None:
    """The shortest path under which the file's `unused` paths include most of those `wanted`."""
    spare, names = set(map(loose_name, unused)), list(map(loose_name, wanted))
    endings = [f".{name}" for name in names[:1] + names[-1:]]
    prefixes = {name.removesuffix(end) for name in spare for end in endings if name.endswith(end)}
    for prefix in sorted(prefixes, key=lambda prefix: (prefix.count("."), prefix))[:_MOST_TRIED]:
        found = sum(f"{prefix}.{name}" in spare for name in names)
        if 2 * found > len(names) and _can_select(graph, prefix):
            return prefix
    return None


def _can_select(graph: Graph, path: str) -> bool:
    """In a file of flat names, a common beginning is no subtree."""
    try:
        patterns.find_one(traversal.Index(graph), graph.root, paths.parse(path))
    except MismatchError:
        return False
    return True
