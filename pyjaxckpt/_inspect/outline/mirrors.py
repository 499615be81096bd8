"""Find the parts of an optimiser's state that only repeat the layout of a model."""

import functools
from collections.abc import Callable, Iterator

from .items import Item

# A model lies near the root. Looking no further keeps the search linear.
_CANDIDATES = 64


def find_mirrors(root: Item) -> dict[Item, Item]:
    """Map each such part to an item, outside any optimiser, that has arrays like all of its own."""
    outside = [root]
    states = []
    for item in outside:
        if item.is_optimiser_state:
            states.append(item)
        else:
            outside += _children(item)
    models = [item for item in outside if item.rows and not item.is_optimiser_state][:_CANDIDATES]
    by_step = functools.cache(lambda item: {row.step: row.item for row in item.rows})
    mirrors = {}
    for holder in states:
        for child in _children(holder):
            # What lies between two states, such as the tuple of a chain, is only looked through.
            may_repeat = holder.is_optimiser_state and child.rows and not child.is_optimiser_state
            found = (model for model in models if may_repeat and _repeats(child, model, by_step))
            model = next(found, None)
            if model is None:
                states.append(child)
            else:
                mirrors[child] = model
    return mirrors


def _children(item: Item) -> Iterator[Item]:
    return (row.item for row in item.rows if row.is_first and row.item.has_arrays)


def _repeats(part: Item, model: Item, by_step: Callable[[Item], dict[str, Item]]) -> bool:
    """Return whether the model has an array of the same shape at each path of the part."""
    pairs = [(part, model)]
    for ours, theirs in pairs:
        if ours.is_optimiser_state or ours.shape != theirs.shape:
            return False
        for step, item, is_first in ours.rows:
            if item.has_arrays:
                if step not in by_step(theirs):
                    return False
                if is_first:
                    pairs.append((item, by_step(theirs)[step]))
    return True
