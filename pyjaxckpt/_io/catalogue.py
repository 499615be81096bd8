"""What the steps of a run say of themselves. Each is read once, and only its last few bytes."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec import UNSET

from .._errors import FormatError
from .._format import container, step_facts
from .._format.manifest import Step
from .._format.step_facts import StepFacts
from .._runtime.threads import ordered_map
from .._storage.base import NEARBY, Place, Version
from . import checkpoint, metric_files, steps

T = TypeVar("T")

_TAIL_BYTES = 1024
_END_OF_METRICS = b'"}}}'
_MOST_LISTINGS = 10


class Summary(NamedTuple):
    step: Step  # with its late metrics
    facts: StepFacts
    version: Version


class _Listed(NamedTuple):
    number: int
    file: Place  # which holds the step's manifest
    version: Version
    metric_files: Sequence[str]


@dataclasses.dataclass
class _Read:
    """What has been read of one version of a step."""

    version: Version
    step: Step | None = None  # None if it is damaged, or no manager saved it under this name
    facts: StepFacts = dataclasses.field(default_factory=StepFacts)
    mark: str = ""
    checksum: str | None = None
    late: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)  # by file


class Catalogue:
    """A summary is not checked against its manifest's checksum, so it must delete nothing alone."""

    def __init__(self, run: Place) -> None:
        self._run = run
        self._read: dict[int, _Read] = {}

    def versions(self) -> dict[int, Version]:
        """Of the committed steps, in rising order."""
        return {listed.number: listed.version for listed in self._list()}

    def summaries(
        self, choose: Callable[[list[int]], Iterable[int]] = lambda numbers: numbers
    ) -> dict[int, Summary]:
        """Of the steps that a manager saved, in rising order. `choose` can leave some unread."""
        for _ in range(_MOST_LISTINGS):
            listing = {listed.number: listed for listed in self._list()}
            self._read = {n: read for n, read in self._read.copy().items() if n in listing}
            chosen = [listing[number] for number in sorted(choose(list(listing)))]
            found = self._map(self._summary_unless_gone, chosen)
            # If the trainer has deleted one, it may have saved a better one.
            if not any(is_gone for _, is_gone in found):
                break
        return {summary.step.number: summary for summary, _ in found if summary}

    def summary(self, number: int, *, with_late_metrics: bool = True) -> Summary | None:
        entry = self._run.child(steps.entry_name(number))
        listed = self._ask_after(number, entry.kind() == "directory", with_late_metrics)
        return self._summary_unless_gone(listed)[0] if listed else None

    def _map(self, work: Callable[..., T], tasks: Iterable[object]) -> list[T]:
        tuning = self._run.tuning
        if tuning is NEARBY:
            return list(map(work, tasks))
        return list(ordered_map(work, tasks, tuning.workers, 2 * tuning.workers))

    def _list(self) -> list[_Listed]:
        files = self._run.versions_within(steps.PREFIX)
        return self._list_each_entry() if files is None else self._listed_in(files)

    def _listed_in(self, files: dict[str, Version]) -> list[_Listed]:
        late = defaultdict(list)
        numbers = set()
        for path in files:
            entry, _, name = path.partition("/")
            late[metric_files.step_of_folder(entry)].append(name)
            numbers.add(steps.number_of(entry))
        listing = []
        for number in sorted(number for number in numbers if number is not None):
            file = self._run.child(steps.entry_name(number))
            version = files.get(steps.entry_name(number))
            if version is None:
                file = file.child(container.MANIFEST_NAME)
                version = files.get(steps.manifest_path(number))
            if version is not None:
                listing.append(_Listed(number, file, version, late[number]))
        return listing

    def _list_each_entry(self) -> list[_Listed]:
        names: dict[str, int | None] = {}
        # A scan is not atomic: it can miss both a new step and the old one that is then deleted.
        for _ in range(_MOST_LISTINGS):
            before, names = names, self._run.list()
            if names.keys() == before.keys():
                break
        rescored = set(map(metric_files.step_of_folder, names))
        sizes = {steps.number_of(name): size for name, size in names.items()}

        def ask_after(number: int) -> _Listed | None:
            return self._ask_after(number, sizes[number] is None, number in rescored)

        return list(filter(None, self._map(ask_after, sorted(n for n in sizes if n is not None))))

    def _ask_after(self, number: int, is_directory: bool, may_be_rescored: bool) -> _Listed | None:
        entry = self._run.child(steps.entry_name(number))
        file = entry.child(container.MANIFEST_NAME) if is_directory else entry
        names = list(metric_files.folder_of(self._run, number).list()) if may_be_rescored else []
        try:
            return _Listed(number, file, file.version(), names)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _summary_unless_gone(self, listed: _Listed) -> tuple[Summary | None, bool]:
        try:
            read = self._read.get(listed.number)
            if read is None or read.version != listed.version or not listed.version.tag:
                read = self._read[listed.number] = self._read_step(listed)
            if read.step is None:
                return None, False
            metrics = read.step.metrics | self._late_metrics(listed, read)
        except FileNotFoundError:
            return None, True
        return Summary(Step(listed.number, metrics), read.facts, listed.version), False

    def _read_step(self, listed: _Listed) -> _Read:
        read = _Read(listed.version)
        count = _TAIL_BYTES
        while (tail := listed.file.read_tail(count, listed.version)).endswith(container.END_MAGIC):
            ending, trailer = tail[: -container.TRAILER.size], tail[-container.TRAILER.size :]
            found = step_facts.in_ending(ending)
            if found:
                read.step, read.facts = found
                read.mark = metric_files.mark_of(container.TRAILER.unpack(trailer)[1])
            if (
                found
                or len(tail) < count
                or count > 1 << 20
                or not ending.endswith(_END_OF_METRICS)
            ):
                break
            count *= 16
        if read.step is None:
            self._read_manifest(listed, read)
        if read.step and read.step.number != listed.number:
            read.step = None
        return read

    def _read_manifest(self, listed: _Listed, read: _Read) -> None:
        def take(opened: checkpoint.Checkpoint) -> None:
            manifest = opened.manifest
            read.step = None if manifest.step is UNSET else manifest.step
            read.facts = step_facts.read(manifest.libraries)
            read.checksum = metric_files.checksum_of(opened)

        with suppress(FormatError):
            checkpoint.read(listed.file, take)

    def _late_metrics(self, listed: _Listed, read: _Read) -> dict[str, str]:
        if not listed.metric_files:
            return {}
        if read.checksum is None:
            read.checksum = metric_files.checksum_by_mark(listed.metric_files, read.mark)
        if read.checksum is None:
            self._read_manifest(listed, read)
        folder = metric_files.folder_of(self._run, listed.number)
        metrics: dict[str, str] = {}
        for name in metric_files.files_of(listed.metric_files, read.checksum or ""):
            if name not in read.late:
                read.late[name] = metric_files.read_file(folder.child(name))
            metrics |= read.late[name]
        return metrics
