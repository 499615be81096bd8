"""Tree paths in live objects, spelt as they will be in the file."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths
from ..kinds.kind import Description
from ..reflect.contents import ARRAY_LIKES, SCALARS


def live_steps(node: nodes.Node) -> list[str]:
    return paths.distinct(node.steps(paths.key_step))


class LiveIndex:
    """Looks up paths in live objects. Each object is described once, however many paths pass it."""

    def __init__(self, describe: Callable[[Any], Description]) -> None:
        self._describe = describe
        self.described: dict[int, tuple[Any, Description]] = {}  # by id, with the object
        self._tables: dict[int, dict[str, tuple[int, Any]]] = {}

    def node_of(self, obj: Any) -> nodes.Node | None:
        if type(obj) in SCALARS:
            return None
        if id(obj) not in self.described:
            try:
                self.described[id(obj)] = obj, self._describe(obj)
            except UnsupportedError:
                return None
        description = self.described[id(obj)][1]
        return description if isinstance(description, nodes.Node) else None

    def table_of(self, obj: Any) -> dict[str, tuple[int, Any]]:
        node = self.node_of(obj)
        if node is None:
            return {}
        if id(obj) not in self._tables:
            self._tables[id(obj)] = dict(zip(live_steps(node), enumerate(node.values())))
        return self._tables[id(obj)]

    def steps_by_value(self, obj: Any) -> Mapping[str, str]:
        """The steps that the NumPy scalars among a dictionary's keys would have as Python's."""
        node = self.node_of(obj)
        if not isinstance(node, nodes.Keyed):
            return {}
        pairs = zip(list(self.table_of(obj))[len(node.items) :], node.keys())
        found = ((s, paths.key_step(key.item())) for s, key in pairs if isinstance(key, np.generic))
        return {step: better for step, better in found if better}

    def is_array(self, obj: Any) -> bool:
        return isinstance(obj, ARRAY_LIKES)
