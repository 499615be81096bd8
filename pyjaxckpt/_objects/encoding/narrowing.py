"""Store only the parts of an object that a function reads, so that its other parts stay private."""

import os
from collections.abc import Callable, Container, Sequence
from typing import Any

from ..._format.graph import nodes
from ..code.own_code import only_parts
from ..kinds.functions.part_reads import reads_of
from ..libraries import boxed_attribute


class Narrower:
    """Puts a namespace or a dictionary in the place of each object that is read only in part."""

    def __init__(self, is_needed_whole: Callable[[int], bool]) -> None:
        """`is_needed_whole` takes an id. An object that the tree also holds must stay shared."""
        self._is_needed_whole = is_needed_whole
        self.replaced: dict[int, Any] = {}  # by id

    def narrowed(
        self,
        node: nodes.Lambda | nodes.Closure,
        function: Any,
        values: Sequence[Any],
        positions: Container[int] | None = None,
    ) -> list[Any]:
        """The values of a function's node, with stand-ins at any of `positions`, or at all."""
        reads = reads_of(node, function)
        names = [name for name, _ in node.named()]
        return [
            only_parts(value, reads[name], self._may_replace, self._note)
            if name in reads and (positions is None or position in positions)
            else value
            for position, (name, value) in enumerate(zip(names, values))
        ]

    def _may_replace(self, holder: Any) -> bool:
        is_refused_anyway = isinstance(holder, type(os.environ))
        is_array = boxed_attribute(type(holder)) is not None
        return not (is_refused_anyway or is_array or self._is_needed_whole(id(holder)))

    def _note(self, holder: Any) -> None:
        self.replaced[id(holder)] = holder
