"""The saves of one manager: one at a time, in the background, each followed by pruning."""

import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, SupportsIndex

import jax

from .._errors import StepExistsError
from .._format.manifest import Step
from .._saving import background, collective
from .._saving.incremental import Increment, IncrementalHistory
from .._saving.job import SaveJob, prepare_save
from .._saving.manifest_builder import Drafter
from .._saving.options import SaveOptions
from .._saving.peers import Turn
from . import local_state
from .pruning import Pruner
from .records import Metrics, spell_metrics, step_number
from .resuming import Resuming
from .retention import Retention
from .run import Run

_savers: "weakref.WeakSet[Saver]" = weakref.WeakSet()


class Saver:
    def __init__(self, run: Run, retention: Retention, resuming: Resuming, incremental: bool):
        self._run = run
        self._retention = retention
        self._resuming = resuming
        self._pruner = Pruner(run, retention)
        self._drafter = Drafter(is_reused=True)
        self._history = IncrementalHistory() if incremental else None
        self.start_afresh()
        _savers.add(self)

    def start_afresh(self) -> None:
        """Also in a forked child, to which the parent's saves and locks mean nothing."""
        self._lock = threading.RLock()  # reentrant, since a signal handler may save
        self._saves = background.Group()

    def is_saving(self) -> bool:
        return self._saves.is_busy()

    def wait(self) -> None:
        self._saves.wait()

    def save(
        self,
        step: SupportsIndex,
        tree: Any,
        options: SaveOptions,
        metrics: Metrics,
        overwrite: bool,
        local: Any,
    ) -> Future[None]:
        turn = Turn(self._run.place.name, options.collective, options.timeout)
        with turn.refused_on_error(), self._lock:
            try:
                self.wait()
            except Exception as error:
                error.add_note(f"Step {step} was not saved either.")
                raise
            record = Step(step_number(step), spell_metrics(metrics))
            self._retention.check_metrics(record)
            entry = self._run.entry(record.number)
            if not overwrite and self._run.has(record.number):
                raise StepExistsError(
                    f"step {record.number} is already in {self._run.place.name}. Resume after"
                    " latest_step(), go back with rewind(step), or pass overwrite=True."
                )
            job = prepare_save(
                entry, tree, options, record, self._resuming.foresee, turn, self._drafter
            )
            # A file cannot become a directory atomically, so it is replaced by a whole file.
            is_incremental = not (overwrite and entry.kind() == "file")
            job = self._completed(job, record.number, local, is_incremental)
            self._run.note_save(record.number)
            write = functools.partial(_write, job.snapshot(), record.number)
            return background.submit(turn.target, write, self._saves)

    def _completed(self, job: SaveJob, number: int, local: Any, is_incremental: bool) -> SaveJob:
        """The job with all that a step has and a plain save lacks."""
        payload = job.payload
        if local is not None or job.turn.involves_others:
            own = local_state.prepare_payload(job.place, local, self._resuming.foresee)
            payload = payload._replace(local=own, has_local=local is not None)
        if self._history and is_incremental:
            process = jax.process_index() if job.turn.involves_others else 0
            latest = self._run.highest()
            if self._history.base is None and latest is not None:
                self._history.adopt(self._run.entry(latest), process)
            payload = payload._replace(increment=Increment(self._history, process, payload.level))
        prune = functools.partial(self._pruner.after_saving, number)
        return dataclasses.replace(job, payload=payload, after_commit=prune)

    def delete(
        self, verb: str, step: SupportsIndex, turn: Turn, action: Callable[[int], None]
    ) -> None:
        """Call `action` on a step that exists, on one process and between two saves."""
        with turn.refused_on_error(), self._lock:
            self.wait()
            number = self._run.find(step_number(step))
            try:
                collective.act_once(turn, f"{verb}({number})", functools.partial(action, number))
            finally:
                self._run.note_deletion()
                self._pruner.note_deletion()
                if self._history:
                    self._history.base = None


def _write(job: SaveJob, number: int) -> None:
    try:
        job.write()
    except BaseException as error:
        error.add_note(f"Raised by the background save of step {number}.")
        raise


def _after_fork() -> None:
    for saver in _savers:
        saver.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
