"""The directory of a run: find its steps, read them while others write, and delete them."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from .._errors import CheckpointError, FormatError, StepNotFoundError
from .._foreign import runs
from .._format.step_facts import StepFacts
from .._io import checkpoint, steps, verification
from .._io.catalogue import Catalogue
from .._runtime import journal
from .._saving import directories
from .._storage.base import Place
from . import late_metrics
from .records import StepRecord, read_record

T = TypeVar("T")


class Run:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.entry(0)  # a stream cannot hold steps
        self.catalogue = Catalogue(place)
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
        self._highest = max(numbers, default=None)
        self._has_listed = True  # last, in case of Ctrl-C
        return numbers

    def numbers(self) -> list[int]:
        """The committed steps, in rising order. Another library's later steps are refused."""
        numbers = self._list()
        foreign = runs.list_steps(self.place, above=max(numbers, default=-math.inf))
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

    def read_chosen(self, choose: Callable[[], int], action: Callable[[int], T]) -> T:
        """As `read`, and choose again if the trainer deletes the chosen step meanwhile."""
        number = choose()
        while True:
            try:
                return self.read(number, action)
            except StepNotFoundError:
                vanished, number = number, choose()
                if number == vanished:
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

    def note_step(self, number: int) -> None:
        self._highest = max(number, self._highest or 0)

    def refuse_if_behind(self, number: int) -> None:
        """For a new step. A restart would not resume from it, and the rules would delete it."""
        if (self.highest() or 0) > number and (highest := max(self._list(), default=0)) > number:
            raise CheckpointError(
                f"step {number} is not saved, since {self.place.name} already has step {highest}."
                " To go on from an earlier step, first call rewind(step), which deletes the later"
                " ones. For a new run, use a new directory.",
                "step-behind",
            )

    def recorded_facts(self, *, in_depth: bool) -> Iterator[StepFacts]:
        """From the latest step back. The earlier ones are read only if they are asked for."""
        latest = self.highest()
        if latest is None:
            return
        summary = self.catalogue.summary(latest, with_late_metrics=False)
        if summary:
            yield summary.facts
        if in_depth or not summary:
            yield from (summary.facts for summary in reversed(self.catalogue.summaries().values()))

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

    def delete(self, number: int, record: StepRecord | None = None) -> None:
        """Delete a step, even a damaged one. Files that no save wrote stay."""
        entry = self.entry(number)
        if self.is_a_link(number) or entry.kind() != "directory":
            entry.remove()
        else:
            directories.remove(entry, record.save_id if record else None)
        late_metrics.remove(self.place, number)
        journal.note("delete", entry.name, "deleted", step=number)

    def delete_after(self, number: int) -> None:
        """The latest goes last, so a kill midway never makes one in between the latest."""
        for later in self._list():
            if later > number:
                self.delete(later)

    def note_deletion(self) -> None:
        self._has_listed = False
