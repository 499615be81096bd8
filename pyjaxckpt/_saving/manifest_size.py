"""Find out before any data is written whether the manifest of a directory will fit its limit."""

import math
from collections.abc import Sequence

import msgspec
from msgspec import UNSET

from .._arrays.assignment import LiveShard
from .._errors import UnsupportedError
from .._format import container, limits
from .._format.manifest import Block, Manifest, Shard
from .._io.writer import BLOCK_BYTES

_ADDED_AT_COMMIT = 300  # the features, the save's id and a step's facts
_PER_PART = 16


def of_draft(draft: Manifest, process_count: int) -> int:
    return len(msgspec.json.encode(draft)) + _ADDED_AT_COMMIT + _PER_PART * process_count


def of_shards(shards: Sequence[LiveShard], is_compressed: bool, process_count: int) -> int:
    """What one process's shards will add. It is too high by a few digits for each, at most."""
    largest = min(max((shard.nbytes for shard in shards), default=0), BLOCK_BYTES)
    checksum = "0" * 16
    block = (
        Block(largest, checksum, "planes", largest) if is_compressed else Block(largest, checksum)
    )
    end = sum(shard.nbytes + container.ALIGNMENT for shard in shards) + container.ALIGNMENT
    regions = [shard.region for shard in shards if shard.region is not UNSET]
    blocks = sum(math.ceil(shard.nbytes / BLOCK_BYTES) for shard in shards)
    return (
        len(shards) * len(msgspec.json.encode(Shard(end, [], part=100 * process_count)))
        + blocks * (len(msgspec.json.encode(block)) + 1)
        + len(regions) * len('"box":')
        + len(msgspec.json.encode(regions))
    )


def check(size: int) -> None:
    if size > limits.MANIFEST_BYTES:
        raise UnsupportedError(
            f"cannot save this tree: its manifest would take about {size:,} bytes, and the limit"
            f" is {limits.MANIFEST_BYTES:,}. Nothing was written. It lists each shard of each"
            f" array, so split the tree among {size // limits.MANIFEST_BYTES + 1} checkpoints or"
            " more, such as one for the model and one for each moment of the optimiser. If the"
            " shards are smaller than 2 MiB, you can instead stack the layers into fewer arrays.",
            "limit",
        )
