"""`sharding=` as a pytree: which of its shardings each stored array gets."""

import functools
from typing import Any

from ..._arrays.targets import ShardingRule, holds_placements, is_placement
from ..._errors import MismatchError
from ..._format.graph import paths, patterns, traversal
from ..._io.document import Document
from ..encoding.describe import Describer
from ..encoding.live_paths import LiveIndex


def as_function(rule: ShardingRule, document: Document, start: Any) -> ShardingRule:
    """A pytree as `fn(path, struct)`, and any other rule as it is.

    The tree is matched by path, so its classes need not be the file's, and one sharding may stand
    for a whole subtree. An array that it does not reach keeps the default.
    """
    if isinstance(rule, functools.partial) or not holds_placements(rule):
        return rule
    chosen: dict[str, Any] = {}
    lacking: list[MismatchError] = []
    live, stored = LiveIndex(rule, Describer().describe), traversal.Index(document.graph)
    pending, seen = [(rule, start, "")], set()
    while pending:
        here, value, path = pending.pop()
        if is_placement(here):
            for number in traversal.array_paths(document.graph, value):
                chosen.setdefault(document.arrays[number].header.path, here)
        elif (id(here), value) not in seen:
            seen.add((id(here), value))
            for (step,), child in reversed(list(patterns.data_children(live, here))):
                try:
                    found = patterns.find_one(stored, value, (step,)).value
                    pending.append((child, found, paths.extend(path, step)))
                except MismatchError as error:
                    if is_placement(child) or holds_placements(child):
                        where = paths.shown(path)
                        lacking.append(
                            MismatchError(
                                f"sharding does not fit the file: at {where}, {error}",
                                "sharding",
                            )
                        )
    if callable(rule) and not chosen:  # a function that happens to be a pytree
        return rule
    if lacking:
        raise lacking[0]
    return lambda path, struct: chosen.get(path)
