"""What one process has to write in a save."""

from typing import NamedTuple

from .._arrays import host_values
from .._arrays.assignment import LiveShard
from .._format.manifest import Manifest, total_bytes
from .._io import writer
from .._runtime.progress import Progress, is_reported, tracking
from .._storage.base import Place
from . import first_wins
from .grouping import total_size
from .incremental import Increment


class Payload(NamedTuple):
    """A checked manifest that lacks its shards, and the values that this process will write."""

    draft: Manifest
    shards: list[LiveShard]
    level: int | None  # of compression
    progress: Progress
    local: "Payload | None" = None  # this process's own state, which gets a file of its own
    has_local: bool = False  # if not, `local` is written only beside another process's
    increment: Increment | None = None  # what can be taken over from an earlier step
    is_exclusive: bool = False  # it must not replace a checkpoint

    def snapshot(self) -> "Payload":
        """The same, with values that the caller can no longer change."""
        shards = self.increment.shards_to_hold(self.shards) if self.increment else self.shards
        return self._replace(
            shards=host_values.snapshot(shards),
            # A bar would cut across the program's own output.
            progress=False if self.progress is None else self.progress,
            local=self.local.snapshot() if self.local else None,
        )

    def write_file(self, place: Place) -> None:
        """Write the whole checkpoint as one file."""
        total = total_bytes(self.draft.arrays) if is_reported(self.progress) else 0
        with tracking(self.progress, total, "Saving") as advance:
            blobs = host_values.blobs(self.shards)
            if not self.is_exclusive:
                return writer.write_file(place, self.draft, blobs, self.level, advance)
            with first_wins.committing(place, self.draft):
                writer.write_file(place.exclusive(), self.draft, blobs, self.level, advance)

    def write_part(self, place: Place, number: int, count: int) -> writer.WrittenBlobs:
        """Write this process's shards as one of `count` parts."""
        total = total_size(self.shards)
        with tracking(self.progress, total, "Saving") as advance:
            blobs = host_values.blobs(self.shards)
            return writer.write_part(
                place, blobs, self.level, advance, part=number, part_count=count, size_hint=total
            )
