"""The directory of a run: find its steps, read them while others write, and delete them."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from .._errors import CheckpointError, FormatError, StepNotFoundError, warn
from .._foreign import runs
from .._format.manifest import Step
from .._io import checkpoint, metric_files, steps, verification
from .._saving import directories
from .._storage.base import Place
from . import late_metrics
from .records import StepRecord, own_record, read_record

T = TypeVar("T")

_MOST_LISTINGS = 10


class Run:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.entry(0)  # a stream cannot hold steps
        self._has_listed = False
        self._highest: int | None = None  # as last listed or saved, so that a save need not list

    def entry(self, number: int) -> Place:
        return self.place.child(steps.entry_name(number))

    def has(self, number: int) -> bool:
        return steps.is_committed(self.entry(number))

    def is_a_link(self, number: int) -> bool:
        """Then its files belong to another run."""
        return self.entry(number).is_link()

    def _list(self) -> list[int]:
        numbers = list(steps.list_steps(self.place))
        self._has_listed = True
        self._highest = max(numbers, default=None)
        return numbers

    def numbers(self) -> list[int]:
        """The committed steps, in rising order. Another library's run is not an empty one."""
        numbers = self._list()
        foreign = [] if numbers else runs.list_steps(self.place)
        if foreign:
            latest, entry = foreign[-1]
            raise CheckpointError(
                f"{self.place.name} holds an Orbax or Flax run, up to step {latest}. Move it"
                f" with `pyjaxckpt convert {self.place.name} NEW_DIRECTORY`, or read the step"
                f" {entry.name} with load_into and save to a new directory.",
                "foreign-run",
            )
        return numbers

    def find(self, number: int | None) -> int:
        """The step itself if it is committed, or for None the latest."""
        if number is not None and self.has(number):
            return number
        found = self.numbers()
        if not found:
            raise StepNotFoundError(f"{self.place.name} has no steps. Check latest_step() first.")
        if number is None or number in found:
            return found[-1] if number is None else number
        listed = ("..., " if len(found) > 10 else "") + ", ".join(map(str, found[-10:]))
        raise StepNotFoundError(f"{self.place.name} has no step {number}. It has {listed}.")

    def read(self, number: int | None, action: Callable[[int], T]) -> T:
        """Call `action` on a step, and look again if the trainer deletes that meanwhile."""
        vanished = None
        while True:
            found = self.find(number)
            try:
                return action(found)
            except (FormatError, OSError) as error:
                if found != vanished and not self.has(found):
                    vanished = found
                    continue
                if isinstance(error, FormatError) and [found] == self.numbers()[-1:]:
                    advice = self._advice_for_damaged(found)
                    raise FormatError(f"{error}\n{advice}", error.code) from None
                raise

    def _advice_for_damaged(self, damaged: int) -> str:
        for number in reversed([number for number in self.numbers() if number < damaged]):
            with suppress(CheckpointError, OSError):
                checkpoint.read(self.entry(number), verification.check)
                return f"The last good step is {number}. Go back to it with rewind({number})."
        return "No earlier step is intact."

    def highest(self) -> int | None:
        """The latest step that this manager knows of, which takes one listing in all."""
        if not self._has_listed:
            self._list()
        return self._highest

    def note_save(self, number: int) -> None:
        """Warn if a restart would not resume from this step."""
        highest = self.highest()
        if highest is not None and highest > number and not self.has(highest):
            highest = max(self._list(), default=None)
        if highest is None or highest <= number:
            self._highest = number
            return
        warn(
            f"{self.place.name} already has step {highest}, after step {number}. A restart and"
            " keep_last will prefer it. To go back, first call rewind(step), which deletes the"
            " later steps. For a new run, use a new directory."
        )

    def metrics(self, number: int) -> dict[str, str]:
        metrics = late_metrics.all_metrics(self.place, number, read_record(self.entry(number)))
        self._check_still_has(number)  # or its late metrics may have gone first
        return metrics

    def add_metrics(self, number: int, metrics: dict[str, str]) -> None:
        late_metrics.add(self.place, number, read_record(self.entry(number)), metrics)
        if not self.has(number):
            late_metrics.remove(self.place, number)
        self._check_still_has(number)

    def _check_still_has(self, number: int) -> None:
        if not self.has(number):
            raise StepNotFoundError(f"{self.place.name} no longer has step {number}.")

    def scored_steps(self) -> list[Step]:
        """The steps that a manager saved, with all their metrics."""
        for _ in range(_MOST_LISTINGS):
            numbers = self.numbers()
            rescored = set(map(metric_files.step_of_folder, self.place.list()))
            scored = {number: self._scored(number, number in rescored) for number in numbers}
            # If the trainer has deleted one, it may have saved a better one.
            if all(step or self.has(number) for number, step in scored.items()):
                break
        return list(filter(None, scored.values()))

    def _scored(self, number: int, has_late_metrics: bool) -> Step | None:
        record = own_record(number, self.entry(number))
        if record is None or not has_late_metrics:
            return record.step if record else None
        with suppress(FileNotFoundError):
            return Step(number, late_metrics.all_metrics(self.place, number, record))
        return None

    def delete(self, number: int, record: StepRecord | None = None) -> None:
        """Delete a step, even a damaged one. Files that no save wrote stay."""
        entry = self.entry(number)
        if self.is_a_link(number) or entry.kind() != "directory":
            entry.remove()
        else:
            directories.remove(entry, record.save_id if record else None)
        late_metrics.remove(self.place, number)

    def delete_after(self, number: int) -> None:
        """The latest goes last, so a kill midway never makes one in between the latest."""
        for later in self._list():
            if later > number:
                self.delete(later)

    def note_deletion(self) -> None:
        self._has_listed = False
