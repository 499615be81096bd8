"""The values that the caller has asked to leave out."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import UnsupportedError
from ..._format.graph import nodes, paths
from ..kinds.kind import Description
from .live_paths import LiveIndex

SKIPPED: Any = object()

_SHORT_TUPLE = 16
_JSON_SCALARS = (int, float, str, bool, type(None))


class Skips:
    """Finds each path among the live objects, and says what goes in its place."""

    def __init__(
        self, tree: Any, skip: Sequence[tuple[str, ...]], describe: Callable[[Any], Description]
    ) -> None:
        self._index = LiveIndex(tree, describe)
        # A description holds fresh containers, so the encoder must use the very same one.
        self.described = self._index.described
        self.stand_ins: dict[int, dict[int, Any]] = {}  # by the id of a holder, and a position
        self.left_out: dict[int, Any] = {}  # by id
        for pattern in skip:
            for match in self._index.find_all(pattern):
                self._add(match.steps)

    def _add(self, steps: tuple[str, ...]) -> None:
        edge = self._index.edge(steps)
        if edge is None:
            return
        if not self._can_be_missing(steps):
            outer = steps[:-1]
            while outer and not self._can_be_missing(outer):
                outer = outer[:-1]
            raise UnsupportedError(
                f"cannot skip {paths.join(steps)}: what holds it could not be built without it."
                + (f" Skip all of {paths.join(outer)}." if outer else "")
            )
        holder, position = edge
        skipped = self._index.table_of(holder)[steps[-1]][1]
        self.left_out[id(skipped)] = skipped
        outer_edge = self._index.edge(steps[:-1]) if is_constant(holder) else None
        if outer_edge is None:
            self.stand_ins.setdefault(id(holder), {})[position] = SKIPPED
            return
        # Equal tuples elsewhere may be this very one, so the edge gets a copy of its own.
        stand_ins = self.stand_ins.setdefault(id(outer_edge[0]), {})
        items: Any = stand_ins.get(outer_edge[1], holder)
        if items is not SKIPPED:
            stand_ins[outer_edge[1]] = (*items[:position], SKIPPED, *items[position + 1 :])

    def _can_be_missing(self, steps: tuple[str, ...]) -> bool:
        edge = self._index.edge(steps)
        is_in_codec = edge is not None and isinstance(self._index.node_of(edge[0]), nodes.Codec)
        is_needed = steps[-1] in (paths.BASE, paths.STATE, paths.SUBCLASS) or "[key#" in steps[-1]
        return not (is_in_codec or is_needed)


def is_constant(obj: Any) -> bool:
    """Whether Python may share the value at its own whim, which must not show in the file."""
    if type(obj) is tuple:
        return len(obj) <= _SHORT_TUPLE and all(type(item) in _JSON_SCALARS for item in obj)
    return type(obj) is complex
