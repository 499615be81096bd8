"""Tree paths in live objects, spelt as they will be in the file."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._format.graph import nodes, paths, traversal
from ..kinds.kind import Description

_SCALARS = (int, float, str, bool, type(None))


def live_steps(node: nodes.Node) -> list[str]:
    return paths.distinct(node.steps(paths.key_step))


def find_live_edge(
    tree: Any, steps: Sequence[str], describe: Callable[[Any], Description]
) -> traversal.Edge | None:
    def table_of(obj: Any) -> dict[str, tuple[int, Any]]:
        node = None if type(obj) in _SCALARS else describe(obj)
        if not isinstance(node, nodes.Node):
            return {}
        return dict(zip(live_steps(node), enumerate(node.values())))

    return traversal.find_edge(tree, steps, table_of)[0]
