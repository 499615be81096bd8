"""Delete the steps of a run that no rule keeps, at a cost that does not grow with the run."""

from .._io.catalogue import Summary
from .._runtime.notices import warn_without_failing
from .._storage.base import Version
from .records import StepRecord, own_record
from .retention import Retention
from .run import Run

# A run is listed again after one save for every so many of its steps, to see what others have
# done to it. As many of the latest and the best are checked before anything is deleted.
_STEPS_PER_SAVE = 16


class Pruner:
    """Applies the retention rules to one run, after each of its saves."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._in_play: dict[int, Summary] = {}  # all but those that only keep_every is keeping
        self._records: dict[int, tuple[Version, StepRecord | None]] = {}
        self._half_deleted: dict[int, StepRecord] = {}
        self._saves_until_listing = 0

    def note_deletion(self) -> None:
        self._saves_until_listing = 0

    def after_saving(self, saved: int, retention: Retention, is_new: bool) -> None:
        if retention.keeps_all:
            return
        errors = []
        try:
            expired = self._find_expired(saved, retention, is_new)
        except Exception as error:
            expired = {}
            self._saves_until_listing = 0
            errors.append(error)
        doomed = self._half_deleted | expired
        self._half_deleted = {}
        for number, record in doomed.items():
            try:
                if number in expired or not self._run.has(number):
                    self._run.delete(number, record)
                    self._in_play.pop(number, None)
                    self._records.pop(number, None)
            except Exception as error:
                self._half_deleted[number] = record
                errors.append(error)
        if errors:
            warn_without_failing(
                f"step {saved} is saved, but older steps could not be deleted: {errors[0]}"
            )

    def _find_expired(
        self, saved: int, retention: Retention, is_new: bool
    ) -> dict[int, StepRecord]:
        if self._saves_until_listing <= 0:
            self._list(retention)
        self._saves_until_listing -= 1
        checked = {saved: self._check(saved, retention)}
        self._run.note_step(max(self._in_play, default=saved))
        while not (is_new and max(self._in_play, default=saved) > saved):  # another run's steps
            steps = [summary.step for summary in self._in_play.values()]
            latest = retention.latest(steps)
            best = retention.best(steps)
            spaced = retention.spaced_in_time({n: s.facts.time for n, s in self._in_play.items()})
            # A save never deletes its own step, even one that it has overwritten.
            kept = {saved, *latest, *best, *spaced, *retention.unscored(steps)}
            others = self._in_play.keys() - kept
            expired = sorted(number for number in others if not retention.is_milestone(number))
            grounds = {*expired, *latest[:_STEPS_PER_SAVE], *best[:_STEPS_PER_SAVE]}
            if not expired or grounds <= checked.keys():
                for milestone in others.difference(expired):
                    del self._in_play[milestone]
                return {number: record for number in expired if (record := checked[number])}
            checked |= {n: self._check(n, retention) for n in grounds - checked.keys()}
        self._saves_until_listing = 0
        return {}

    def _list(self, retention: Retention) -> None:
        def may_matter(numbers: list[int]) -> list[int]:
            self._saves_until_listing = len(numbers) // _STEPS_PER_SAVE
            if retention.keep_best or retention.keep_every_seconds:
                return numbers
            count = retention.keep_last or 1
            older = [number for number in numbers[:-count] if not retention.is_milestone(number)]
            return older + numbers[-count:]

        self._in_play = self._run.catalogue.summaries(may_matter)
        self._records = {n: found for n, found in self._records.items() if n in self._in_play}

    def _check(self, number: int, retention: Retention) -> StepRecord | None:
        """Bring what is known of a step up to date, and hold it to its manifest's checksum."""
        is_ranked = bool(retention.keep_best or retention.keep_unscored)
        summary = self._run.catalogue.summary(number, with_late_metrics=is_ranked)
        self._in_play.pop(number, None)
        if summary is None:
            return None
        version, record = self._records.get(number, (None, None))
        if version != summary.version:
            record = own_record(number, self._run.entry(number))
            self._records[number] = summary.version, record
        if record:
            self._in_play[number] = summary
        return record
