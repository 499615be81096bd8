"""The one thread on which background saves run, in the order of their calls."""

import concurrent.futures.thread  # its exit hook must be registered first, so that it runs last
import os
import sys
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from .._runtime.cpython.objects import call_before_threads_stop
from .._runtime.display import printable
from .._storage.base import Place
from .._storage.local import LocalPlace


class _Save(Future[None]):
    """A future whose failure is printed if it is dropped, or the program ends, unread."""

    def __init__(self, place: Place, job: Callable[[], None]) -> None:
        super().__init__()
        self.name, self.target = place.name, _target(place)
        self._job: Callable[[], None] | None = job
        self._alarm: weakref.finalize | None = None
        self.set_running_or_notify_cancel()  # no cancelling: other processes may count on it

    def take_job(self) -> Callable[[], None]:
        job, self._job = self._job, None
        assert job is not None
        return job

    def end(self, error: BaseException | None) -> None:
        if error is None:
            self.set_result(None)
            return
        trace = "".join(traceback.format_exception(error))
        self._alarm = weakref.finalize(self, _report, self.name, trace)
        self.set_exception(error)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        if self._alarm is not None:
            self._alarm.detach()
        return error

    def result(self, timeout: float | None = None) -> None:
        self.exception(timeout)
        return super().result()


def _attempt(job: Callable[[], None]) -> BaseException | None:
    """Run a job and return its error, whose frames must hold neither the future nor the job."""
    try:
        job()
    except BaseException as error:
        del job  # nor the snapshot
        cause: BaseException | None = error
        while cause is not None:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        return error
    return None


def _report(name: str, trace: str) -> None:
    text = f"pyjaxckpt: the background save to {name} failed, and nothing read its result:\n{trace}"
    print(printable(text), end="", file=sys.stderr, flush=True)


def _target(place: Place) -> str:
    return os.path.realpath(place.name) if isinstance(place, LocalPlace) else place.name.rstrip("/")


class _Queue:
    def __init__(self) -> None:
        self.is_exiting = False
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._saves: deque[_Save] = deque()  # the first is the one that is running
        self._worker: int | None = None

    def submit(self, place: Place, job: Callable[[], None]) -> Future[None]:
        save = _Save(place, job)
        with self._lock:
            self._saves.append(save)
            was_idle = len(self._saves) == 1
        if was_idle:
            try:
                threading.Thread(target=self._work, name="pyjaxckpt-save", daemon=False).start()
            except RuntimeError:  # no new threads once the interpreter is exiting
                self._work()
        if self.is_exiting:  # nothing else would wait for it
            self.wait_for(place)
        return save

    def _work(self) -> None:
        while True:
            self._worker = threading.get_ident()
            error = _attempt(self._saves[0].take_job())
            self._saves[0].end(error)
            with self._lock:
                self._worker = None
                done = self._saves.popleft()
                is_last = not self._saves
            del done, error  # outside the lock, since this may print its failure
            if is_last:
                return

    def is_current_thread(self) -> bool:
        return self._worker == threading.get_ident()

    def wait_for(self, place: Place | None) -> None:
        """Wait for the saves to `place` that have been called so far, or for all of them."""
        if not self._saves or self.is_current_thread():  # a callback would wait for itself
            return
        target = place and _target(place)
        with self._lock:
            saves = [save for save in self._saves if target in (None, save.target)]
        concurrent.futures.wait(saves)

    def finish(self) -> None:
        self.is_exiting = True
        self.wait_for(None)


_queue = _Queue()
submit, wait_for, is_current_thread = _queue.submit, _queue.wait_for, _queue.is_current_thread

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queue.reset)
try:
    # Before `atexit`, while thread pools, fsspec's event loop and jax.distributed still work.
    call_before_threads_stop(_queue.finish)
except RuntimeError:  # first imported by an exit handler
    _queue.is_exiting = True
