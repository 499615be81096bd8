"""`Manager`: the numbered checkpoints of a training run."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from types import TracebackType
from typing import Any, Literal, Self, SupportsIndex, TypeAlias, TypeVar, Unpack, cast

import jax

from .._errors import CheckpointError, StepNotFoundError
from .._format import scalars
from .._format.graph.paths import TreePath
from .._objects.decoding.renames import Rename
from .._programs.attaching import Programs, attach
from .._runs import following, leftovers, local_state, ranking
from .._runs.records import Metrics, spell_metrics, step_number
from .._runs.resuming import Resuming
from .._runs.retention import Retention
from .._runs.run import Run
from .._runs.saver import Saver
from .._runs.schedule import Schedule
from .._runtime.progress import Progress
from .._saving.jax_internals import process_count
from .._saving.options import SaveOptions, check_timeout
from .._saving.peers import Turn
from .._saving.result import SaveResult
from .._storage import background
from .._storage.base import Place
from .._storage.locate import StorageOptions, locate
from .keywords import LoadIntoKeywords, LoadKeywords
from .load import load
from .load_into import load_into

T = TypeVar("T")
WhichStep: TypeAlias = SupportsIndex | Literal["best"] | None


class _ReadOnlyError(CheckpointError, PermissionError):
    code = "read-only"


class Manager:
    """Saves the steps of a run in the background, and deletes those that no rule keeps.

    With no rule, every step is kept. Otherwise a step stays if any rule keeps it, and the latest
    always stays. Every method but `should_save` and `is_saving` first waits for the save in
    progress, and raises its failure unless its future has already done so.

    If an old step cannot be deleted, the save succeeds with a warning, and the next tries again. A
    directory of `n` steps is listed only once in `n / 16` saves, so the rules may take that long to
    notice a step that was copied in. A signal handler may call `save`, and a forked child can use
    the manager.

    Args:
        directory: A path or an fsspec URL. It is made by the first save.
        keep_last: Keep this many of the highest steps.
        keep_best: Keep this many of the best steps by `metric`. A step may have no metrics at all.
            Metrics that lack that one are an error, unless `keep_unscored` is set.
        keep_every: Keep the steps that are multiples of this.
        metric: The name of one of the steps' metrics, such as `"loss"` or `"eval.loss"`. By
            default it is the one that the run has recorded.
        mode: Whether the lowest or the highest value is best. By default it is what the run has
            recorded for the metric, and otherwise `"min"`.
        collective: Whether all processes save together. By default they do, if there are several.
        timeout: How many seconds to wait for another process, or for a store's answer.
        storage_options: Passed to fsspec, for a URL.
        trust: Added to the `trust` of each load. The first save warns if a load would need more.
        rename: Added to the `rename` of each load.
        save_every: `should_save` is true for the steps that are multiples of this.
        save_every_seconds: `should_save` is true once this long has passed since the last save,
            or since the manager was made, on every process.
        on_preemption: `should_save` and `preempted` turn true after SIGTERM. Make the manager on
            the main thread. In a single process it takes the place of the earlier handler until
            the `with` block ends, and a handler that you install later hears the signal too. With
            several, it uses the service of `jax.distributed`, so all save the same step about a
            second later. Do not call `reached_preemption_sync_point` yourself then, since JAX
            gives its answer to only one caller.
        incremental: Store arrays that have not changed since the last step as links or copies. The
            digests survive a restart. If a part turns out to mix frozen and trained arrays, its
            frozen ones are written once more at the second step.
        read_only: Refuse every call that would change the directory. `should_save` is false.
        keep_every_seconds: Keep steps that were first saved at least this far apart. It keeps every
            step of release 1.1 or earlier, since those record no time.
        keep_unscored: Keep each step until it has a value for `metric`, from `add_metrics`.
        source: Store the text of your own code with each step, as `save` does.

    Examples:
        >>> import pyjaxckpt as ckpt
        >>> with ckpt.Manager("run", save_every=10, keep_last=2, on_preemption=True) as manager:
        ...     for step in range(1, 41):
        ...         if manager.should_save(step):
        ...             _ = manager.save(step, {"step": step}, local={"position": 32 * step})
        ...         if manager.preempted:
        ...             break
        >>> manager.steps(), manager.load(), manager.load_local()
        ([30, 40], {'step': 40}, {'position': 1280})
    """

    def __init__(
        self,
        directory: "str | os.PathLike[str]",
        *,
        keep_last: int | None = None,
        keep_best: int | None = None,
        keep_every: int | None = None,
        metric: str | None = None,
        mode: Literal["min", "max"] | None = None,
        collective: bool | None = None,
        timeout: float = 600,
        storage_options: StorageOptions = None,
        trust: Iterable[Any] = (),
        rename: Rename = None,
        save_every: int | None = None,
        save_every_seconds: float | None = None,
        on_preemption: bool = False,
        incremental: bool = False,
        read_only: bool = False,
        keep_every_seconds: float | None = None,
        keep_unscored: bool = False,
        source: bool = False,
    ) -> None:
        check_timeout(timeout)
        self._retention = Retention(
            keep_last, keep_best, keep_every, metric, mode, keep_every_seconds, keep_unscored
        )
        self._schedule = Schedule(save_every, save_every_seconds, on_preemption)
        self._resuming = Resuming(trust, rename)
        self._run = Run(locate(directory, storage_options).with_timeout(timeout))
        self._saver = Saver(self._run, self._retention, self._resuming, incremental)
        if self._retention.needs_a_metric and self._saver.retention().metric is None:
            raise ValueError(
                "keep_best and keep_unscored need the name of a metric, as in metric='loss'"
            )
        self._collective = collective
        self._timeout = timeout
        self._source = source
        self._read_only = read_only
        if self._schedule.preemption:
            self._schedule.preemption.listen(self._involves_others())

    def __repr__(self) -> str:
        return f"Manager({self._run.place.name!r})"

    def __enter__(self) -> Self:
        if self._schedule.preemption:
            self._schedule.preemption.listen(self._involves_others())
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self.wait()
        finally:
            if self._schedule.preemption:
                self._schedule.preemption.stop_listening()

    def should_save(self, step: SupportsIndex) -> bool:
        """Whether this step is due, by `save_every`, `save_every_seconds` or `on_preemption`.

        With none of those, every step is. It never waits for the save in progress. Call it at
        every step on every process, and all get the same answer.

        Args:
            step: The number of the step that has just been computed.

        Returns:
            True if the loop should call `save` now.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("scheduled", save_every=4)
            >>> [step for step in range(1, 10) if manager.should_save(step)]
            [4, 8]
        """
        number = step_number(step)
        return not self._read_only and self._schedule.is_due(number, self._involves_others())

    @property
    def preempted(self) -> bool:
        """Whether the job has been told to stop. It needs `on_preemption=True`.

        Ask after `should_save` and `save`, so that the loop stops on a step that it has saved.
        """
        return self._schedule.is_preempted

    def save(
        self,
        step: SupportsIndex,
        tree: Any,
        *,
        metrics: Metrics | None = None,
        overwrite: bool = False,
        metadata: Any = None,
        compress: bool | int = False,
        skip: Iterable[TreePath] = (),
        progress: Progress = None,
        dtype: Any = None,
        local: Any = None,
        programs: Programs = None,
        source: bool | None = None,
        collective: bool | None = None,
        timeout: float | None = None,
        storage_options: StorageOptions = None,
    ) -> Future[SaveResult]:
        """Save a step in the background, as `save_async` does, whatever `should_save` says.

        Args:
            step: The number of the step, from 0.
            tree: What to save.
            metrics: Numbers by name, which `keep_best` and `best_step` rank steps by. The names
                in nested dictionaries are joined by dots.
            overwrite: Whether a step that exists may be replaced. That drops its added metrics. A
                step with `local` is a directory, so it cannot replace one that is a single file.
            metadata: As for `pyjaxckpt.save`.
            compress: As for `pyjaxckpt.save`.
            skip: As for `pyjaxckpt.save`.
            progress: As for `pyjaxckpt.save`.
            dtype: As for `pyjaxckpt.save`.
            local: This process's own state, such as its place in the data, for `load_local`.
            programs: As for `pyjaxckpt.save`.
            source: In place of the manager's, for this step.
            collective: In place of the manager's, for this step.
            timeout: In place of the manager's, for this step.
            storage_options: In place of the manager's, for the files of this step.

        Returns:
            A future that gives a `SaveResult` when the step is committed and the expired ones
            are deleted.

        Raises:
            StepExistsError: The step is there, and `overwrite` is false.
            CheckpointError: The step is new, and the run has a later one. Call `rewind` first.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> with ckpt.Manager("nested") as manager:
            ...     future = manager.save(1, "state", metrics={"eval": {"loss": 0.5}})
            >>> manager.metrics(1)
            {'eval.loss': 0.5}
        """
        self._check_writable("save")
        options = SaveOptions(
            metadata=metadata,
            compress=compress,
            skip=skip,
            progress=progress,
            dtype=dtype,
            collective=self._is_collective() if collective is None else collective,
            timeout=self._timeout if timeout is None else timeout,
            storage_options=storage_options,
            source=self._source if source is None else source,
            add_programs=functools.partial(attach, programs),
        )
        try:
            return self._saver.save(step, tree, options, metrics or {}, overwrite, local)
        finally:  # also after a refusal, which other processes may not hear of until later
            self._schedule.note_save()

    def is_saving(self) -> bool:
        """Ask whether a save is in progress, without waiting for it or raising its failure.

        Returns:
            True until the last save of this manager has ended.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("idle")
            >>> _ = manager.save(1, "state").result()
            >>> manager.is_saving()
            False
        """
        return self._saver.is_saving()

    def wait(self) -> None:
        """Wait for the save in progress. If it failed, and nothing has seen that, raise its error.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("waited")
            >>> future = manager.save(1, "state")
            >>> manager.wait()
            >>> future.done()
            True
        """
        self._saver.wait()

    def steps(self) -> list[int]:
        """List the steps that are committed now.

        Returns:
            Their numbers, in rising order.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("listed", keep_last=2)
            >>> futures = [manager.save(step, "state") for step in (10, 20, 30)]
            >>> manager.steps()
            [20, 30]
        """
        self.wait()
        return self._run.numbers()

    def latest_step(self) -> int | None:
        """Find the step to resume from.

        Returns:
            The highest committed step, or None if there are no steps.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("resumed")
            >>> manager.latest_step() is None
            True
            >>> _ = manager.save(1, "state").result()
            >>> manager.latest_step()
            1
        """
        return max(self.steps(), default=None)

    def best_step(self) -> int | None:
        """Find the best step by the manager's `metric` and `mode`.

        Returns:
            Its number, or None if the steps have not been scored yet.

        Raises:
            CheckpointError: The steps have other metrics and never this one, which is usually a
                misspelling. With `keep_unscored`, they count as not scored yet.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("ranked", metric="loss")
            >>> for step, loss in [(1, 0.25), (2, 0.5)]:
            ...     future = manager.save(step, "state", metrics={"loss": loss})
            >>> manager.best_step()
            1
        """
        self.wait()
        summaries = self._run.catalogue.summaries().values()
        if not summaries and not self._run.numbers():
            return None
        return ranking.best_step(self._retention, summaries, self._run.place.name)

    def follow(self, timeout: float | None = None) -> Iterator[int]:
        """Yield the latest step, and then each new one as another program commits it.

        A step that is saved again after `rewind`, or overwritten, is yielded again. One that is
        deleted before its turn is not, so give the trainer `keep_unscored` to evaluate them all.

        Args:
            timeout: End after this many seconds with no new step. By default it never ends.

        Returns:
            An iterator over the numbers of the steps.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> with ckpt.Manager("followed") as trainer:
            ...     futures = [trainer.save(step, "state") for step in (1, 2)]
            >>> list(ckpt.Manager("followed", read_only=True).follow(timeout=0))
            [2]
        """
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout is a number of seconds, or None, not {timeout!r}")
        self.wait()
        return following.follow(self._run, timeout)

    def metrics(self, step: WhichStep = None) -> dict[str, float]:
        """Read the metrics of a step, including those from `add_metrics`.

        Args:
            step: The number of a step, or `"best"`. By default it is the latest.

        Returns:
            Each value by its name. Nested names are joined by dots.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("measured")
            >>> future = manager.save(1, "state", metrics={"loss": 0.5})
            >>> manager.metrics()
            {'loss': 0.5}
        """
        spelt = self._read(step, self._run.metrics)
        return {name: scalars.parse_float(text) for name, text in spelt.items()}

    def add_metrics(self, step: SupportsIndex, metrics: Metrics) -> None:
        """Record more metrics of a committed step, from any process or program.

        `keep_best` uses them from the next save on.

        Args:
            step: The number of the step.
            metrics: Numbers by name, as for `save`. They replace earlier values of those names.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> _ = ckpt.Manager("evaluated").save(1, "state", metrics={"loss": 0.5}).result()
            >>> evaluator = ckpt.Manager("evaluated")
            >>> evaluator.add_metrics(1, {"accuracy": 0.9})
            >>> evaluator.metrics(1)
            {'loss': 0.5, 'accuracy': 0.9}
        """
        self._check_writable("add_metrics")
        spelt = spell_metrics(metrics)
        self._read(step_number(step), lambda number: self._run.add_metrics(number, spelt))

    def path(self, step: WhichStep = None) -> str:
        """Find where a step is stored, to pass it to `info`, `load_arrays` or `verify`.

        Args:
            step: The number of a step, or `"best"`. By default it is the latest.

        Returns:
            The path or URL of the step's file or directory.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("located")
            >>> _ = manager.save(1, "state").result()
            >>> ckpt.info(manager.path()).step
            1
        """
        return self._read(step, self._run.entry).address

    def load(self, step: WhichStep = None, **load_options: Unpack[LoadKeywords]) -> Any:
        """Load a step, with the classes, functions and optimiser that were saved.

        Args:
            step: The number of a step, or `"best"`. By default it is the latest.
            **load_options: The keyword arguments of `pyjaxckpt.load`.

        Returns:
            The tree that was given to `save`.

        Raises:
            StepNotFoundError: There is no such step.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("loaded")
            >>> _ = manager.save(1, "state").result()
            >>> manager.load()
            'state'
        """
        options = self._resuming.load_options(dict(load_options))
        tree = self._read(step, lambda number: load(self._run.entry(number), **options))
        self._resuming.note_load(options)
        return tree

    def load_into(self, like: T, step: WhichStep = None, **options: Unpack[LoadIntoKeywords]) -> T:
        """Fill a template with the arrays and numbers of a step.

        Classes, functions and the optimiser come from the template, so a learning rate that you
        have changed in your code takes effect.

        Args:
            like: The template, which is not changed.
            step: The number of a step, or `"best"`. By default it is the latest.
            **options: The keyword arguments of `pyjaxckpt.load_into`.

        Returns:
            A copy of the template that has the step's values.

        Examples:
            >>> import numpy as np, pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("filled")
            >>> _ = manager.save(1, {"w": np.ones(2)}).result()
            >>> manager.load_into({"w": np.zeros(2)})
            {'w': array([1., 1.])}
        """
        merged = self._resuming.load_options(dict(options))
        tree = self._read(step, lambda number: load_into(self._run.entry(number), like, **merged))
        self._resuming.note_template()
        return tree

    def load_local(self, step: WhichStep = None, **load_options: Unpack[LoadKeywords]) -> Any:
        """Load what this process gave to `save` as `local`.

        Args:
            step: The number of a step, or `"best"`. By default it is the latest.
            **load_options: The keyword arguments of `pyjaxckpt.load`.

        Returns:
            The local state, or None if the step has none.

        Raises:
            MismatchError: Another number of processes saved it. Use `load_all_local`.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("own")
            >>> future = manager.save(1, "state", local={"position": 32})
            >>> manager.load_local()
            {'position': 32}
        """
        process, count = (
            (jax.process_index(), process_count()) if self._involves_others() else (0, 1)
        )
        load_file = self._loader(load_options)
        return self._read(
            step, lambda n: local_state.load_own(self._run.entry(n), process, count, load_file)
        )

    def load_all_local(
        self, step: WhichStep = None, **load_options: Unpack[LoadKeywords]
    ) -> list[Any]:
        """Load the local state of every process that saved a step.

        Args:
            step: The number of a step, or `"best"`. By default it is the latest.
            **load_options: The keyword arguments of `pyjaxckpt.load`.

        Returns:
            The states in the order of the processes, or an empty list if none had any.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("everyone")
            >>> future = manager.save(1, "state", local={"position": 32})
            >>> manager.load_all_local()
            [{'position': 32}]
        """
        load_file = self._loader(load_options)
        return self._read(step, lambda n: local_state.load_all(self._run.entry(n), load_file))

    def delete(self, step: SupportsIndex) -> None:
        """Delete a step, with its local state and its metrics. Call it on every process.

        Args:
            step: The number of the step.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("pruned")
            >>> _ = manager.save(1, "state").result()
            >>> manager.delete(1)
            >>> manager.steps()
            []
        """
        self._check_writable("delete")
        self._saver.delete("delete", step, self._new_turn(), self._run.delete)

    def rewind(self, step: SupportsIndex) -> None:
        """Make a step the latest, by deleting all later ones. Call it on every process.

        If the process is killed midway, the latest step is either this one or what it was before.

        Args:
            step: The number of the step to go back to.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> with ckpt.Manager("diverged") as manager:
            ...     futures = [manager.save(step, step) for step in (100, 200, 300)]
            ...     manager.rewind(100)
            >>> manager.steps()
            [100]
        """
        self._check_writable("rewind")
        self._saver.delete("rewind", step, self._new_turn(), self._run.delete_after)

    def clean(self, *, older_than: float = 86400) -> list[str]:
        """Remove the files that killed writers left behind. It is safe to call during training.

        Args:
            older_than: On a local disk under Linux, the system says whether a writer is alive.
                Anywhere else, one counts as dead when it has written nothing for this many
                seconds. Pass 0 if you know that nothing is saving.

        Returns:
            The paths that were removed.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> manager = ckpt.Manager("tidy")
            >>> _ = manager.save(1, "state").result()
            >>> manager.clean()
            []
        """
        self._check_writable("clean")
        if not older_than >= 0:
            raise ValueError(f"older_than is a number of seconds, not {older_than!r}")
        self.wait()
        return leftovers.clean(self._run, older_than)

    def _read(self, step: WhichStep, action: Callable[[int], T]) -> T:
        self.wait()
        is_best = isinstance(step, str) and step == "best"
        number = None if step is None or is_best else step_number(cast(SupportsIndex, step))
        # Another manager of this process may be saving what is asked for.
        place = self._run.place if number is None else self._run.entry(number)
        background.wait_for(place, and_within=True)
        if is_best:
            return self._run.read_chosen(self._best_or_raise, action)
        return self._run.read(number, action)

    def _best_or_raise(self) -> int:
        best = self.best_step()
        if best is None:
            raise StepNotFoundError(f"{self._run.place.name} has no step with a score yet.")
        return best

    def _loader(self, load_options: LoadKeywords) -> Callable[[Place], Any]:
        return functools.partial(load, **self._resuming.load_options(dict(load_options)))

    def _is_collective(self) -> bool:
        return process_count() > 1 if self._collective is None else self._collective

    def _involves_others(self) -> bool:
        return self._is_collective() and process_count() > 1

    def _new_turn(self) -> Turn:
        return Turn(self._run.place.name, self._is_collective(), self._timeout)

    def _check_writable(self, verb: str) -> None:
        if self._read_only:
            raise _ReadOnlyError(f"{self!r} is read-only. To {verb}, open it without read_only.")
