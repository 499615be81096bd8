"""`Manager`: the numbered checkpoints of a training run."""

import operator
import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from types import TracebackType
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex

import jax
from msgspec import UNSET

from .._arrays import transfers
from .._errors import CheckpointError, FormatError, StepExistsError, StepNotFoundError, warn
from .._format import limits, scalars
from .._format.graph.paths import TreePath
from .._format.manifest import Manifest, Step
from .._io import checkpoint, steps
from .._runs.retention import Retention
from .._runtime.progress import Progress
from .._saving import background, directory
from .._saving.draft import draft
from .._saving.peers import Peers, check_timeout, sharing_failure
from .._storage.base import Place
from .._storage.locate import StorageOptions, locate
from . import save
from .load import load
from .read import verify


class Manager:
    """Saves the steps of a run in the background, and deletes those that no rule keeps.

    With no rule, every step is kept. Otherwise a step stays if any rule keeps it, and the latest
    always stays. Every method first waits for the save in progress, and raises its failure.

    Args:
        directory: A path or an fsspec URL. It is made by the first save.
        keep_last: Keep this many of the highest steps.
        keep_best: Keep this many of the best steps by `metric`.
        keep_every: Keep the steps that are multiples of this.
        metric: A key of the `metrics` given to `save`.
        mode: Whether the lowest or the highest value is best.
        collective: Whether all processes save together. By default they do, if there are several.
        timeout: How many seconds a collective save waits for another process.
        storage_options: Passed to fsspec, for a URL.
    """

    def __init__(
        self,
        directory: "str | os.PathLike[str]",
        *,
        keep_last: int | None = None,
        keep_best: int | None = None,
        keep_every: int | None = None,
        metric: str | None = None,
        mode: Literal["min", "max"] = "min",
        collective: bool | None = None,
        timeout: float = 600,
        storage_options: StorageOptions = None,
    ) -> None:
        check_timeout(timeout)
        self._retention = Retention(keep_last, keep_best, keep_every, metric, mode)
        self._place = locate(directory, storage_options)
        self._storage_options = storage_options
        self._entry(0)  # a stream cannot hold steps
        self._collective, self._timeout = collective, timeout
        self._has_saved = False
        self._lock = threading.RLock()
        self._pending: Future[None] | None = None
        self._pending_step = 0
        self._records: dict[int, Step] = {}  # so that a save does not read every manifest again

    def __repr__(self) -> str:
        return f"Manager({self._place.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.wait()

    def save(
        self,
        step: SupportsIndex,
        tree: Any,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        overwrite: bool = False,
        metadata: Mapping[str, Any] | None = None,
        compress: bool | int = False,
        skip: Iterable[TreePath] = (),
        progress: Progress = None,
    ) -> Future[None]:
        """Save a step as `save_async` does. `metrics` are numbers that rank it against others."""
        is_collective = jax.process_count() > 1 if self._collective is None else self._collective
        with self._lock:
            peers = Peers(self._timeout) if is_collective else None
            with sharing_failure(peers):
                try:
                    self.wait()
                except Exception as error:
                    error.add_note(f"Step {step} was not saved either.")
                    raise
                record = Step(_number(step), self._spell(metrics or {}))
                entry = self._entry(record.number)
                if not overwrite and steps.is_committed(entry):
                    raise StepExistsError(
                        f"step {record.number} is already in {self._place.name}. Resume after"
                        " latest_step(), or pass overwrite=True."
                    )
                if not overwrite and not self._has_saved:
                    self._warn_of_later_steps(record.number)
                self._has_saved = True
                drafted = draft(tree, metadata, compress, skip, record)
            job = save.plan(
                entry, drafted, peers, progress, in_background=True, then=lambda: self._tidy(record)
            )
            self._pending, self._pending_step = background.submit(entry, job), record.number
            return self._pending

    def _warn_of_later_steps(self, step: int) -> None:
        if (latest := max(steps.list_steps(self._place), default=step)) > step:
            warn(
                f"{self._place.name} already has step {latest}, after step {step}. `load` and"
                " keep_last will prefer it. For a new run, use a new directory."
            )

    def wait(self) -> None:
        """Wait for the save in progress. Its failure is raised once."""
        if background.is_current_thread():  # a callback, which would be waiting for itself
            return
        with self._lock:
            if self._pending is None:
                return
            error = self._pending.exception()
            self._pending = None
            if error is not None:
                error.add_note(f"Raised by the background save of step {self._pending_step}.")
                raise error

    def steps(self) -> list[int]:
        """The steps that are committed now, in rising order."""
        return list(self._list())

    def latest_step(self) -> int | None:
        """None if there are no steps."""
        return max(self._list(), default=None)

    def best_step(self) -> int | None:
        """The best step by `metric`. None if no step has a value for it."""
        if self._retention.metric is None:
            raise ValueError("best_step needs the name of a metric: Manager(..., metric='loss')")
        records = [_record(number, entry) for number, entry in self._list().items()]
        return next(iter(self._retention.best_first(filter(None, records))), None)

    def metrics(self, step: SupportsIndex | None = None) -> dict[str, float]:
        """The metrics that a step, by default the latest, was saved with."""
        record = _manifest(self._find(step)[1]).step
        spelt = {} if record is UNSET else record.metrics
        return {name: scalars.parse_float(text) for name, text in spelt.items()}

    def path(self, step: SupportsIndex | None = None) -> str:
        """Where a step, by default the latest, is: for `load_into`, `info` and the rest."""
        return self._find(step)[1].name

    def load(self, step: SupportsIndex | None = None, **load_options: Any) -> Any:
        """Load a step, by default the latest. Takes the options of `pyjaxckpt.load`."""
        while True:
            number, entry = self._find(step)
            try:
                return load(entry, **load_options)
            except (FormatError, FileNotFoundError) as error:
                if not steps.is_committed(entry):  # the trainer has just deleted it
                    continue
                if isinstance(error, FormatError) and number == self.latest_step():
                    raise FormatError(f"{error}\n{self._way_back(number)}", error.code) from None
                raise

    def _entry(self, number: int) -> Place:
        return self._place.child(steps.entry_name(number))

    def _list(self) -> dict[int, Place]:
        self.wait()
        return steps.list_steps(self._place)

    def _find(self, step: SupportsIndex | None) -> tuple[int, Place]:
        self.wait()
        if step is not None and steps.is_committed(entry := self._entry(_number(step))):
            return _number(step), entry
        found = self._list()
        if not found:
            raise StepNotFoundError(f"{self._place.name} has no steps. Check latest_step() first.")
        if step is None:
            return found.popitem()
        listed = ("..., " if len(found) > 10 else "") + ", ".join(map(str, list(found)[-10:]))
        raise StepNotFoundError(f"{self._place.name} has no step {step}. It has {listed}.")

    def _way_back(self, damaged: int) -> str:
        for number, entry in reversed(self._list().items()):
            if number < damaged:
                with suppress(CheckpointError, OSError):
                    verify(entry.name, storage_options=self._storage_options)
                    return (
                        f"The last good step is {number}. Go back with load({number}), and save"
                        f" step {damaged} again with overwrite=True."
                    )
        return "No earlier step is intact."

    def _spell(self, metrics: Mapping[str, SupportsFloat]) -> dict[str, str]:
        spelt = {}
        for name, value in metrics.items():
            if not isinstance(name, str):
                raise TypeError(f"the name of a metric is a string, not {name!r}")
            if not isinstance(value, SupportsFloat) or getattr(value, "shape", ()) != ():
                raise TypeError(f"the metric {name!r} must be one number, not {value!r:.80}")
            with transfers.deliberate():
                spelt[str(name)] = scalars.spell_float(float(value))
        if self._retention.keep_best and spelt and self._retention.metric not in spelt:
            raise ValueError(
                f"keep_best ranks steps by {self._retention.metric!r}, and these metrics are"
                f" {sorted(spelt)}. Add it, as NaN if this step has no value for it."
            )
        return spelt

    def _tidy(self, saved: Step) -> None:
        if self._retention.keeps_all:
            return
        try:
            entries = steps.list_steps(self._place)
            known = self._records | {saved.number: saved}
            records = (known.get(number) or _record(number, e) for number, e in entries.items())
            self._records = {record.number: record for record in records if record}
            for record in self._retention.expired(list(self._records.values())):
                if record.number != saved.number:  # else a save after going back would vanish
                    self._remove(record, entries[record.number])
        except OSError as error:
            warn(f"step {saved.number} is saved, but older steps could not be deleted: {error}")

    def _remove(self, record: Step, entry: Place) -> None:
        del self._records[record.number]
        with suppress(FormatError, FileNotFoundError):
            manifest = _manifest(entry)
            if manifest.step != record:  # replaced by another program
                return
            if entry.kind() == "directory":
                directory.remove(entry, manifest)
            else:
                entry.remove()


def _number(step: SupportsIndex) -> int:
    try:
        if isinstance(step, bool):
            raise TypeError
        number = operator.index(step)
    except TypeError:
        raise TypeError(f"a step is an integer, not {step!r:.80}") from None
    if not 0 <= number <= limits.SAFE_INTEGER:
        raise ValueError(f"a step is an integer from 0 to 2**53 - 1, not {number}")
    return number


def _manifest(entry: Place) -> Manifest:
    return checkpoint.read(entry, lambda opened: opened.manifest)


def _record(number: int, entry: Place) -> Step | None:
    """None unless a manager saved the entry as this step, and its manifest can be read."""
    with suppress(FormatError, FileNotFoundError):
        record = _manifest(entry).step
        if record is not UNSET and record.number == number:
            return record
    return None
