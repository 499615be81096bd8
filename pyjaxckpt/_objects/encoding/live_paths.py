"""Tree paths in live objects, spelt as they will be in the file."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths, patterns, traversal
from ..._weights.lazy_array import LazyArray
from ..kinds.kind import Description

ARRAY_LIKES = (jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct, LazyArray)
_SCALARS = (int, float, str, bool, type(None))


def live_steps(node: nodes.Node) -> list[str]:
    return paths.distinct(node.steps(paths.key_step))


class LiveIndex:
    """Looks up paths in live objects. Each object is described once, however many paths pass it."""

    def __init__(self, tree: Any, describe: Callable[[Any], Description]) -> None:
        self._tree, self._describe = tree, describe
        self.described: dict[int, tuple[Any, Description]] = {}  # by id, with the object
        self._tables: dict[int, dict[str, tuple[int, Any]]] = {}

    def node_of(self, obj: Any) -> Any:
        if type(obj) in _SCALARS:
            return None
        if id(obj) not in self.described:
            try:
                self.described[id(obj)] = obj, self._describe(obj)
            except UnsupportedError:
                return None
        return self.described[id(obj)][1]

    def table_of(self, obj: Any) -> dict[str, tuple[int, Any]]:
        node = self.node_of(obj)
        if not isinstance(node, nodes.Node):
            return {}
        if id(obj) not in self._tables:
            self._tables[id(obj)] = dict(zip(live_steps(node), enumerate(node.values())))
        return self._tables[id(obj)]

    def is_array(self, obj: Any) -> bool:
        return isinstance(obj, ARRAY_LIKES)

    def find_all(self, pattern: Sequence[str]) -> list[patterns.Match]:
        return patterns.find_all(self, self._tree, pattern)

    def edge(self, steps: Sequence[str]) -> traversal.Edge | None:
        """The holder and the position that a path ends in. None for the root."""
        return traversal.find_edge(self._tree, steps, self.table_of)[0]
