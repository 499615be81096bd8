"""What one process has to write in a save."""

from typing import NamedTuple

from .._arrays import host_values
from .._arrays.assignment import LiveShard
from .._format.dtypes import ITEM_BYTES
from .._format.manifest import Manifest, total_bytes
from .._io import writer
from .._runtime.progress import Progress, is_reported, tracking
from .._storage.base import Place


class Payload(NamedTuple):
    """A checked manifest that lacks its shards, and the values that this process will write."""

    draft: Manifest
    shards: list[LiveShard]
    level: int | None  # of compression
    progress: Progress

    def write_file(self, place: Place) -> None:
        """Write the whole checkpoint as one file."""
        total = total_bytes(self.draft.arrays) if is_reported(self.progress) else 0
        with tracking(self.progress, total, "Saving") as advance:
            blobs = host_values.blobs(self.shards)
            writer.write_file(place, self.draft, blobs, self.level, advance)

    def write_part(self, place: Place, number: int, count: int) -> writer.WrittenBlobs:
        """Write this process's shards as one of `count` parts."""
        total = sum(shard.values.size * ITEM_BYTES[shard.array.dtype] for shard in self.shards)
        with tracking(self.progress, total, "Saving") as advance:
            blobs = host_values.blobs(self.shards)
            return writer.write_part(
                place, blobs, self.level, advance, part=number, part_count=count, size_hint=total
            )
