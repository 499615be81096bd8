"""`Manager`: the numbered checkpoints of a training run."""

import functools
import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from types import TracebackType
from typing import Any, Literal, Self, SupportsFloat, SupportsIndex

import jax
from msgspec import UNSET

from .._errors import CheckpointError, FormatError, StepExistsError, StepNotFoundError, warn
from .._format import scalars
from .._format.graph.paths import TreePath
from .._format.manifest import Step
from .._io import steps
from .._objects.decoding.renames import Rename
from .._runs.pruning import Pruner
from .._runs.records import manifest_of, record_of, spell_metrics, step_number
from .._runs.resuming import Resuming
from .._runs.retention import Retention
from .._runtime.progress import Progress
from .._saving import background
from .._saving.job import prepare_save, telling_peers_of_failure
from .._saving.options import SaveOptions, check_timeout
from .._storage.base import Place
from .._storage.locate import StorageOptions, locate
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
        trust, rename: Added to those of each `load`. The first save warns if they are too few.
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
        trust: Iterable[Any] = (),
        rename: Rename = None,
    ) -> None:
        check_timeout(timeout)
        self._retention = Retention(keep_last, keep_best, keep_every, metric, mode)
        self._resuming = Resuming(trust, rename)
        self._place = locate(directory, storage_options)
        self._storage_options = storage_options
        self._entry(0)  # a stream cannot hold steps
        self._collective, self._timeout = collective, timeout
        self._has_saved = False
        self._lock = threading.RLock()
        self._pending: Future[None] | None = None
        self._pending_step = 0
        self._pruner = Pruner(self._place, self._retention)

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
        """Save a step in the background, as `save_async` does.

        Args:
            step: The number of the step, from 0.
            tree: What to save.
            metrics: Numbers by name, which `keep_best` and `best_step` rank steps by.
            overwrite: Whether a step that exists may be replaced.
            metadata, compress, skip, progress: As for `pyjaxckpt.save`.

        Returns:
            A future that ends when the step is committed and the expired ones are deleted.
        """
        options = SaveOptions(
            metadata=metadata,
            compress=compress,
            skip=skip,
            progress=progress,
            collective=jax.process_count() > 1 if self._collective is None else self._collective,
            timeout=self._timeout,
        )
        with self._lock:
            with telling_peers_of_failure(tree, options):
                record = self._record_for_new_step(step, metrics or {}, overwrite)
            job = prepare_save(
                self._entry(record.number), tree, options, record, self._resuming.foresee
            )
            self._pending = job.start(functools.partial(self._pruner.after_saving, record))
            self._pending_step = record.number
            return self._pending

    def _record_for_new_step(
        self, step: SupportsIndex, metrics: Mapping[str, SupportsFloat], overwrite: bool
    ) -> Step:
        """Wait for the save in progress, and make sure that this step may be saved."""
        try:
            self.wait()
        except Exception as error:
            error.add_note(f"Step {step} was not saved either.")
            raise
        record = Step(step_number(step), spell_metrics(metrics))
        self._retention.check_metrics(record)
        if not overwrite and steps.is_committed(self._entry(record.number)):
            raise StepExistsError(
                f"step {record.number} is already in {self._place.name}. Resume after"
                " latest_step(), or pass overwrite=True."
            )
        if not overwrite and not self._has_saved:
            self._warn_of_later_steps(record.number)
        self._has_saved = True
        return record

    def _warn_of_later_steps(self, step: int) -> None:
        latest = max(steps.list_steps(self._place), default=step)
        if latest > step:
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
        records = [record_of(number, entry) for number, entry in self._list().items()]
        return next(iter(self._retention.best_first(filter(None, records))), None)

    def metrics(self, step: SupportsIndex | None = None) -> dict[str, float]:
        """The metrics that a step, by default the latest, was saved with."""
        record = manifest_of(self._find(step)[1]).step
        spelt = {} if record is UNSET else record.metrics
        return {name: scalars.parse_float(text) for name, text in spelt.items()}

    def path(self, step: SupportsIndex | None = None) -> str:
        """Where a step, by default the latest, is: for `load_into`, `info` and the rest."""
        return self._find(step)[1].name

    def load(self, step: SupportsIndex | None = None, **load_options: Any) -> Any:
        """Load a step, by default the latest. Takes the options of `pyjaxckpt.load`."""
        options = self._resuming.load_options(load_options)
        while True:
            number, entry = self._find(step)
            try:
                tree = load(entry, **options)
            except (FormatError, FileNotFoundError) as error:
                if not steps.is_committed(entry):  # the trainer has just deleted it
                    continue
                if isinstance(error, FormatError) and number == self.latest_step():
                    raise FormatError(
                        f"{error}\n{self._advice_for_damaged(number)}", error.code
                    ) from None
                raise
            self._resuming.note_load(options)
            return tree

    def _entry(self, number: int) -> Place:
        return self._place.child(steps.entry_name(number))

    def _list(self) -> dict[int, Place]:
        self.wait()
        return steps.list_steps(self._place)

    def _find(self, step: SupportsIndex | None) -> tuple[int, Place]:
        self.wait()
        if step is not None:
            number = step_number(step)
            if steps.is_committed(self._entry(number)):
                return number, self._entry(number)
        found = self._list()
        if not found:
            raise StepNotFoundError(f"{self._place.name} has no steps. Check latest_step() first.")
        if step is None:
            return found.popitem()
        listed = ("..., " if len(found) > 10 else "") + ", ".join(map(str, list(found)[-10:]))
        raise StepNotFoundError(f"{self._place.name} has no step {step}. It has {listed}.")

    def _advice_for_damaged(self, damaged: int) -> str:
        for number, entry in reversed(self._list().items()):
            if number < damaged:
                with suppress(CheckpointError, OSError):
                    verify(entry.name, storage_options=self._storage_options)
                    return (
                        f"The last good step is {number}. Go back with load({number}), and save"
                        f" step {damaged} again with overwrite=True."
                    )
        return "No earlier step is intact."
