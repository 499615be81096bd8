"""Share shards out among parts, so that those which will change rarely sit with those that won't.

It is a guess from names and shapes. A wrong one costs space once: the next step sees what has
changed, and writes the rest of that part again on its own.
"""

import itertools
import re
from collections.abc import Sequence

from .._arrays.assignment import LiveShard

_SMALLEST_BYTES = 4096
_LARGEST_BYTES = 2 << 30


def total_size(shards: Sequence[LiveShard]) -> int:
    return sum(shard.nbytes for shard in shards)


def _likeness(shard: LiveShard) -> tuple[str, str, int, str]:
    """The same weight of different layers is alike, and an optimiser's copy of it is not."""
    array = shard.array
    branch = re.split(r"[.\[]", array.path, maxsplit=1)
    return array.kind, branch[0] if len(branch) > 1 else "", shard.nbytes, array.dtype


def into_parts(shards: Sequence[LiveShard], total_bytes: int) -> list[list[LiveShard]]:
    """`total_bytes` is all that this process saves, which sets the scale."""
    full = min(max(total_bytes // 8, _SMALLEST_BYTES), _LARGEST_BYTES)
    worth_a_file = max(total_bytes // 32, _SMALLEST_BYTES)
    parts: list[list[LiveShard]] = []
    oddments: list[LiveShard] = []
    for _, group in itertools.groupby(sorted(shards, key=_likeness), _likeness):
        alike = list(group)
        if total_size(alike) >= worth_a_file:
            parts += _cut(alike, full)
        else:
            oddments += alike
    return parts + _cut(sorted(oddments, key=lambda shard: shard.nbytes, reverse=True), full)


def _cut(shards: list[LiveShard], full: int) -> list[list[LiveShard]]:
    parts: list[list[LiveShard]] = []
    filled = full
    for shard in shards:
        if filled >= full:
            parts.append([])
            filled = 0
        parts[-1].append(shard)
        filled += shard.nbytes
    return parts
