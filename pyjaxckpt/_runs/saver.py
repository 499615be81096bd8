"""The saves of one manager: one at a time, in the background, each followed by pruning."""

import dataclasses
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, SupportsIndex

import jax

from .._errors import StepExistsError
from .._format import step_facts
from .._format.manifest import Step
from .._saving import collective
from .._saving.incremental import Increment, IncrementalHistory
from .._saving.job import SaveJob, prepare_save
from .._saving.manifest_builder import Drafter
from .._saving.options import SaveOptions
from .._saving.peers import Turn
from .._saving.result import SaveResult
from .._storage import background
from .._storage.base import Place
from .._storage.locate import locate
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
        self._given = retention
        self._retention: Retention | None = None
        self._resuming = resuming
        self._pruner = Pruner(run)
        self._drafter = Drafter(is_reused=True)
        self._history = IncrementalHistory() if incremental else None
        self.start_afresh()
        _savers.add(self)

    def start_afresh(self) -> None:
        """Also in a forked child, to which the parent's saves and locks mean nothing."""
        self._lock = threading.RLock()  # reentrant, since a signal handler may save
        self._saves = background.Group()

    def retention(self) -> Retention:
        """The manager's rules, with the run's own metric and mode in place of missing ones."""
        if self._retention is None:
            recorded = self._run.recorded_facts(in_depth=self._given.metric is not None)
            self._retention = self._given.ranked_as(recorded)
        return self._retention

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
    ) -> Future[SaveResult]:
        called_at = time.monotonic()
        turn = Turn(self._run.place.name, options.collective, options.timeout)
        with turn.refused_on_error(), self._lock:
            try:
                self.wait()
            except Exception as error:
                error.add_note(f"Step {step} was not saved either.")
                raise
            record = Step(step_number(step), spell_metrics(metrics))
            number = record.number
            retention = self.retention()
            retention.check_metrics(record)
            is_new = not self._run.has(number)
            if is_new:
                self._run.refuse_if_behind(number)
            elif not overwrite:
                raise StepExistsError(
                    f"step {number} is already in {self._run.place.name}. Resume after"
                    " latest_step(), go back with rewind(step), or pass overwrite=True."
                )
            entry = self._entry(number, options)
            job = prepare_save(
                entry, tree, options, record, self._resuming.foresee, turn, self._drafter
            )
            facts = retention.facts_at(time.time() if is_new else self._first_saved_at(number))
            draft = step_facts.added_to(job.payload.draft, facts)
            job = dataclasses.replace(
                job,
                payload=job.payload._replace(draft=draft, is_exclusive=not overwrite),
                called_at=called_at,
                after_commit=functools.partial(
                    self._pruner.after_saving, number, retention, is_new
                ),
            )
            # A file cannot become a directory atomically, so it is replaced by a whole file.
            job = self._completed(job, local, is_incremental=is_new or entry.kind() != "file")
            self._run.note_step(number)
            return job.start(self._saves)

    def _entry(self, number: int, options: SaveOptions) -> Place:
        entry = self._run.entry(number)
        return locate(entry.address, options.storage_options) if options.storage_options else entry

    def _first_saved_at(self, number: int) -> float | None:
        """A step that is overwritten keeps its time, or the steps after it would seem too close."""
        summary = self._run.catalogue.summary(number, with_late_metrics=False)
        return summary.facts.time if summary else time.time()

    def _completed(self, job: SaveJob, local: Any, is_incremental: bool) -> SaveJob:
        """The job with this process's local state, and with what it can take over."""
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
        return dataclasses.replace(job, payload=payload)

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


def _after_fork() -> None:
    for saver in _savers:
        saver.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
