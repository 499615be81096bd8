"""Delete the steps of a run that no rule keeps, at a cost that does not grow with the run."""

from typing import NamedTuple

from .._format import container
from .._format.manifest import Step
from .._io import metric_files, steps
from .._runtime.notices import warn_without_failing
from . import late_metrics
from .records import StepRecord, own_record
from .retention import Retention
from .run import Run

# A run is listed again after one save for every so many of its steps, to see what others have
# done to it. As many of the latest and the best are looked at before anything is deleted.
_STEPS_PER_SAVE = 16


class _Known(NamedTuple):
    step: Step  # with its late metrics
    record: StepRecord
    version: object  # of the file that holds its manifest
    modified: float | None


class Pruner:
    """Applies the retention rules to one run, after each of its saves."""

    def __init__(self, run: Run, retention: Retention) -> None:
        self._run = run
        self._retention = retention
        self._known: dict[int, _Known] = {}
        self._in_play: set[int] = set()  # all but those that only keep_every is keeping
        self._half_deleted: dict[int, StepRecord] = {}
        self._saves_until_listing = 0

    def note_deletion(self) -> None:
        self._saves_until_listing = 0

    def after_saving(self, saved: int) -> None:
        if self._retention.keeps_all:
            return
        errors = []
        try:
            expired = self._find_expired(saved)
        except Exception as error:
            expired = []
            self._saves_until_listing = 0
            errors.append(error)
        doomed = self._half_deleted | {number: self._known[number].record for number in expired}
        self._half_deleted = {}
        for number, record in doomed.items():
            try:
                if number in expired or not self._run.has(number):
                    self._run.delete(number, record)
                    self._forget(number)
            except Exception as error:
                self._half_deleted[number] = record
                errors.append(error)
        if errors:
            warn_without_failing(
                f"step {saved} is saved, but older steps could not be deleted: {errors[0]}"
            )

    def _find_expired(self, saved: int) -> list[int]:
        self._look_at(saved)
        if self._saves_until_listing <= 0:
            self._list()
        self._saves_until_listing -= 1
        retention = self._retention
        current = {saved}
        while True:
            known = [self._known[number] for number in self._in_play]
            in_play = [one.step for one in known]
            latest = retention.latest(in_play)
            best = retention.best(in_play)
            spaced = retention.spaced_in_time({one.step.number: one.modified for one in known})
            # A save never deletes its own step, even one below the latest.
            others = self._in_play - {saved, *latest, *best, *spaced, *retention.unscored(in_play)}
            expired = sorted(number for number in others if not retention.is_milestone(number))
            grounds = {*expired, *latest[:_STEPS_PER_SAVE], *best[:_STEPS_PER_SAVE]}
            if not expired or grounds <= current:
                self._in_play -= others.difference(expired)
                return expired
            for number in grounds - current:
                self._look_at(number)
            current |= grounds

    def _list(self) -> None:
        names = self._run.place.list()
        numbers = {number for number in map(steps.number_of, names) if number is not None}
        rescored = (
            set(map(metric_files.step_of_folder, names)) if self._retention.keep_best else set()
        )
        for number in self._known.keys() - numbers:
            self._forget(number)
        for number in numbers:
            if number not in self._known or number in rescored:
                self._look_at(number)
        self._in_play = set(self._known)
        self._saves_until_listing = len(numbers) // _STEPS_PER_SAVE

    def _look_at(self, number: int) -> None:
        """Bring what is known of a step up to date. Its manifest is read only if it is new."""
        entry = self._run.entry(number)
        known = self._known.get(number)
        file = entry.child(container.MANIFEST_NAME) if entry.kind() == "directory" else entry
        try:
            version = file.version()
            record = (
                known.record if known and known.version == version else own_record(number, entry)
            )
            if record is None:
                self._forget(number)
                return
            metrics = {}
            if self._retention.keep_best:
                metrics = late_metrics.all_metrics(self._run.place, number, record)
            modified = file.modified() if self._retention.keep_every_seconds else None
        except FileNotFoundError:
            self._forget(number)
            return
        self._known[number] = _Known(Step(number, metrics), record, version, modified)
        self._in_play.add(number)

    def _forget(self, number: int) -> None:
        self._known.pop(number, None)
        self._in_play.discard(number)
