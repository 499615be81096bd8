"""Steps that take over the unchanged parts of an earlier step, as links or server-side copies."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np
from msgspec import structs

from .._arrays import host_values, transfers
from .._arrays.assignment import LiveShard
from .._format import container
from .._io import writer
from .._runtime.notices import warn_without_failing
from .._runtime.progress import Advance, Progress, tracking
from .._runtime.threads import ordered_map
from .._storage.base import Place
from . import directories, grouping, stored_parts
from .stored_parts import ShardKey, StoredPart, StoredParts, StoredShard, key_of

CHECK_EVERY = 16  # steps, after which a part that is passed on is read back
_MOST_PARTS = 1024  # a part with a smaller share of the bytes is not worth keeping apart


class BaseStep(NamedTuple):
    """A committed step whose parts can be taken over."""

    step: Place
    record: StoredParts
    arrays: dict[ShardKey, "weakref.ref[Any]"]  # the immutable ones that it was saved from


class IncrementalHistory:
    """The step that one process's next incremental save builds on."""

    def __init__(self) -> None:
        self.base: BaseStep | None = None

    def adopt(self, step: Place, process: int) -> None:
        """Build on a step that is on disk, as after a restart."""
        record = stored_parts.read_digests(step, process)
        self.base = BaseStep(step, record, {}) if record else None


class PlannedPart(NamedTuple):
    earlier: StoredPart | None  # which holds the same bytes
    shards: list[LiveShard]  # empty if the values of `earlier` were not held


class Increment:
    """One process's share of one incremental save."""

    def __init__(self, history: IncrementalHistory, process: int, level: int | None) -> None:
        self._history = history
        self._process = process
        self._level = level
        base = history.base
        self._base = base if base and base.record.level == level else None
        self._indices: dict[ShardKey, int] = {}
        self._sizes: dict[ShardKey, int] = {}
        self._total_bytes = 0
        self._arrays: dict[ShardKey, weakref.ref[Any]] = {}
        self._is_same: dict[ShardKey, bool] = {}  # as in the base, as far as that is known
        self._usable: list[StoredPart] = []
        self._to_check: set[str] = set()
        self._not_held: set[str] = set()
        self._written: BaseStep | None = None

    def shards_to_hold(self, shards: Sequence[LiveShard]) -> list[LiveShard]:
        """On the caller's thread: leave out the parts that are quicker to compare than to copy."""
        live = {key_of(shard): shard for shard in shards}
        for key, shard in live.items():
            self._indices[key], self._sizes[key] = shard.index, shard.nbytes
            if _cannot_change(shard.values):
                self._arrays[key] = weakref.ref(shard.values)
        self._total_bytes = sum(self._sizes.values())
        if self._base is None:
            return list(shards)
        self._find_usable_parts(self._base)
        unchecked = [part for part in self._usable if part.name not in self._to_check]
        stored = [shard for part in unchecked for shard in part.shards if shard.key in live]
        for key in (shard.key for shard in stored):
            earlier = self._base.arrays.get(key)
            if earlier is not None and earlier() is live[key].values:
                self._is_same[key] = True
        self._compare([s for s in stored if isinstance(live[s.key].values, np.ndarray)], live)
        for part in unchecked:
            keys = [shard.key for shard in part.shards]
            if self._is_unchanged(part) and any(_is_copied(live[key]) for key in keys):
                self._not_held.add(part.name)
                for key in keys:
                    del live[key]
        return list(live.values())

    def _find_usable_parts(self, base: BaseStep) -> None:
        with suppress(OSError):  # then the parts are written
            sizes = base.step.list()
            for part in base.record.parts:
                if sizes.get(part.name) != part.size:
                    continue
                was_touched = (
                    stored_parts.modified_time(base.step.child(part.name)) != part.modified
                )
                if was_touched or part.steps_until_check <= 1:
                    self._to_check.add(part.name)
                self._usable.append(part)

    def _compare(self, stored: list[StoredShard], live: dict[ShardKey, LiveShard]) -> None:
        """Find out which of these shards still have the same bytes."""
        doubtful = []
        for shard in stored:
            if shard.key in live and shard.key not in self._is_same:
                if _head_of(live[shard.key]) == shard.digest.head:
                    doubtful.append(shard)
                else:
                    self._is_same[shard.key] = False
        digests = writer.digests_of(host_values.blobs([live[shard.key] for shard in doubtful]))
        for shard, digest in zip(doubtful, digests, strict=True):
            self._is_same[shard.key] = digest == shard.digest

    def _is_unchanged(self, part: StoredPart) -> bool:
        if not all(self._is_same.get(shard.key) for shard in part.shards):
            return False
        return self._is_worth_a_part(sum(self._sizes[shard.key] for shard in part.shards))

    def _is_worth_a_part(self, size: int) -> bool:
        return size > 0 and size * _MOST_PARTS >= self._total_bytes

    def plan(self, held: Sequence[LiveShard]) -> list[PlannedPart]:
        """Decide which parts are taken over, and which shards go into each new one."""
        live = {key_of(shard): shard for shard in held}
        self._compare([shard for part in self._usable for shard in part.shards], live)
        plan = []
        for part in self._usable:
            if part.name in self._not_held:
                plan.append(PlannedPart(part, []))
            elif self._is_unchanged(part) and self._passes_check(part):
                plan.append(PlannedPart(part, [live.pop(shard.key) for shard in part.shards]))
        # What has changed once is likely to change again, so all of that goes into one part.
        changed = [shard for key, shard in live.items() if self._is_same.get(key) is False]
        others = [shard for key, shard in live.items() if self._is_same.get(key) is not False]
        if not self._is_worth_a_part(grouping.total_size(others)):
            changed = changed + others
            others = []
        groups = grouping.into_parts(others, self._total_bytes)
        plan += [PlannedPart(None, group) for group in groups]
        return [*plan, PlannedPart(None, changed)] if changed or not plan else plan

    def _passes_check(self, part: StoredPart) -> bool:
        assert self._base is not None
        try:
            if part.name not in self._to_check or stored_parts.is_intact(self._base.step, part):
                return True
        except OSError:
            return False
        warn_without_failing(
            f"the part {part.name} of {self._base.step.name} is damaged, and earlier steps may"
            " share it. The new step gets a fresh copy. Check the others with verify."
        )
        return False

    def write(
        self, plan: list[PlannedPart], step: Place, save_id: str, first: int, progress: Progress
    ) -> list[writer.WrittenBlobs]:
        """Make the planned parts, numbered from `first`, and the record of them."""
        places = [directories.part_place(step, save_id, first + i) for i in range(len(plan))]
        workers = step.tuning.workers
        linked = list(ordered_map(self._link, zip(plan, places), workers, 2 * workers))
        parts = []
        with tracking(progress, self._total_bytes, "Saving") as advance:
            for offset, (planned, place, is_linked) in enumerate(zip(plan, places, linked)):
                if planned.earlier and (is_linked or not planned.shards):
                    part = self._take_over(planned.earlier, place, is_linked, advance)
                else:
                    part = self._write_part(planned.shards, place, advance)
                    # Staggered, so that no one step has to check all the parts.
                    part.steps_until_check = CHECK_EVERY - CHECK_EVERY * offset // len(plan)
                part.name = container.part_name(save_id, first + offset)
                part.modified = stored_parts.modified_time(place)
                parts.append(part)
        record = StoredParts(self._level, parts)
        name = directories.digests_name(save_id, self._process)
        stored_parts.write_digests(directories.new_file(step, name), record)
        self._written = BaseStep(step, record, self._arrays)
        return [self._report(part, first + offset) for offset, part in enumerate(parts)]

    def _link(self, task: tuple[PlannedPart, Place]) -> bool:
        (earlier, _), place = task
        if earlier is None or self._base is None:
            return False
        return place.duplicate(self._base.step.child(earlier.name))

    def _take_over(
        self, part: StoredPart, place: Place, is_linked: bool, advance: Advance | None
    ) -> StoredPart:
        assert self._base is not None
        if not is_linked:
            self._history.base = None  # if the copy fails, the next save must not try it again
            stored_parts.copy_part(self._base.step, part, place)
        if advance:
            advance(sum(self._sizes[shard.key] for shard in part.shards))
        was_checked = part.name in self._to_check
        countdown = CHECK_EVERY if was_checked else part.steps_until_check - 1
        return structs.replace(part, steps_until_check=countdown)

    def _write_part(
        self, shards: list[LiveShard], place: Place, advance: Advance | None
    ) -> StoredPart:
        blobs = host_values.blobs(shards)
        size = grouping.total_size(shards)
        written, digests = writer.write_reusable_part(
            place, blobs, self._level, advance, part=0, size_hint=size
        )
        stored = [
            StoredShard(key_of(shard), digest, location)
            for shard, digest, (_, location) in zip(shards, digests, written.shards, strict=True)
        ]
        return StoredPart("", written.end, None, CHECK_EVERY, stored)

    def _report(self, part: StoredPart, number: int) -> writer.WrittenBlobs:
        shards = [
            (self._indices[shard.key], structs.replace(shard.location, part=number))
            for shard in part.shards
        ]
        return writer.WrittenBlobs(part.size, shards)

    def note_commit(self) -> None:
        self._history.base = self._written


def _head_of(shard: LiveShard) -> str:
    blobs = host_values.blobs([shard])  # a lazy array's file stays open while this lives
    return writer.head_of(next(blobs))


def _cannot_change(values: Any) -> bool:
    """A JAX array in the host's memory may share it with a NumPy array, and does not tell."""
    return isinstance(values, jax.Array) and transfers.is_in_accelerator_memory(values.sharding)


def _is_copied(shard: LiveShard) -> bool:
    """Whether a snapshot copies it. Holding a JAX array that is on the CPU costs nothing."""
    values = shard.values
    return not (isinstance(values, jax.Array) and transfers.is_on_cpu(values.sharding))
