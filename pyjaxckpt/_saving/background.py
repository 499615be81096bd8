"""The one thread on which background saves run, in the order of their calls.

A caller can be stopped between any two instructions, by Ctrl-C or by a signal handler that saves.
So it holds no lock that the thread needs, and changes the queue only by one atomic append.
"""

import _thread
import concurrent.futures.thread  # noqa: F401  (its exit hook must be registered first, to run last)
import os
import signal
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from .._errors import CheckpointError
from .._runtime.cpython.objects import call_before_threads_stop
from .._runtime.notices import print_notice
from .._storage.base import Place
from .._storage.local import LocalPlace


class Group:
    """The background saves of one owner, who hears of each failure once."""

    def __init__(self) -> None:
        self.failed: deque[Future[None]] = deque()

    def is_busy(self) -> bool:
        return bool(self._unfinished())

    def wait(self) -> None:
        """Wait for its saves, also those that a signal handler adds meanwhile."""
        if _queue.is_current_thread():  # a callback, which would be waiting for itself
            return
        while saves := self._unfinished():
            _queue.wait_until_over(saves)
        if self.failed:
            self.failed.popleft().result()

    def _unfinished(self) -> list["_Save"]:
        return [save for save in _queue.unfinished() if save.group is self]


class _Save(Future[None]):
    """A future whose failure is printed if it is dropped, or the program ends, unread."""

    def __init__(self, target: str, job: Callable[[], None], group: Group | None) -> None:
        super().__init__()
        self.target = target
        self.group = group
        self.is_over = False
        self._job: Callable[[], None] | None = job
        self._alarm: weakref.finalize | None = None
        self._until_over = threading.Lock()  # unlike a condition, it is safe to interrupt
        self._until_over.acquire()
        self.add_done_callback(_Save._release_waiters)  # before any callback of the user's
        self.set_running_or_notify_cancel()  # no cancelling: other processes may count on it

    def take_job(self) -> Callable[[], None]:
        job = self._job
        self._job = None
        assert job is not None
        return job

    def end(self, error: BaseException | None) -> None:
        if error is None:
            self.set_result(None)
            return
        trace = "".join(traceback.format_exception(error))
        self._alarm = weakref.finalize(self, _report, self.target, trace)
        if self.group is not None:
            self.group.failed.append(self)
        self.set_exception(error)

    @staticmethod
    def _release_waiters(save: Future[None]) -> None:
        assert isinstance(save, _Save)
        save.is_over = True
        save.group = None
        save._until_over.release()

    def disown(self) -> None:
        """In a forked child, which has the future and not the thread that would end it."""
        super().__init__()
        self.is_over = True
        self._job = None
        problem = (
            f"the save to {self.target} runs in the parent of this process. Wait for it there."
        )
        self.set_exception(CheckpointError(problem, "forked"))

    def wait(self) -> None:
        if not self.is_over:
            with self._until_over:
                pass

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None:
            self.wait()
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
    print_notice(
        f"the background save to {name} failed, and nothing read its result:\n{trace.rstrip()}"
    )


def target_of(place: Place) -> str:
    """One name for all the paths that lead to a place."""
    return os.path.realpath(place.name) if isinstance(place, LocalPlace) else place.name.rstrip("/")


class _Queue:
    def __init__(self) -> None:
        self.is_exiting = False
        self._saves: deque[_Save] = deque()  # the first is the one that is running
        self._running = threading.Lock()  # held by the thread that runs it
        self._worker: int | None = None

    def forget_after_fork(self) -> None:
        for save in self.unfinished():
            save.disown()
        self._saves = deque()
        self._running = threading.Lock()
        self._worker = None

    def submit(
        self, target: str, job: Callable[[], None], group: Group | None = None
    ) -> Future[None]:
        save = _Save(target, job, group)
        try:
            self._saves.append(save)
            self._wake()
        except BaseException:
            self._wake()
            raise
        if self.is_exiting and not self.is_current_thread():  # nothing else would wait for it
            self.finish()
        return save

    def _wake(self) -> None:
        """Make sure that a thread will look at the queue. One too many does no harm."""
        if self._running.locked():  # its holder looks again after it lets go
            return
        try:
            # `Thread.start` can be left half done by a signal, so it runs where none arrives.
            _thread.start_new_thread(self._start_worker, ())
        except RuntimeError:  # no new threads once the interpreter is exiting
            self._work()

    def _start_worker(self) -> None:
        try:
            threading.Thread(target=self._work, name="pyjaxckpt-save", daemon=False).start()
        except RuntimeError:
            self._work()

    def _work(self) -> None:
        while self._saves and self._running.acquire(blocking=False):
            try:
                self._worker = threading.get_ident()
                if self._saves:
                    self._run_first()
            finally:
                self._worker = None
                self._running.release()

    def _run_first(self) -> None:
        try:  # with no variable for the future, since its error holds this frame
            self._saves[0].end(_attempt(self._saves[0].take_job()))
        except BaseException:  # from a callback, such as one that calls sys.exit
            traceback.print_exc()
        self._saves.popleft()

    def is_current_thread(self) -> bool:
        return self._worker == threading.get_ident()

    def unfinished(self) -> list[_Save]:
        return [save for save in self._saves.copy() if not save.is_over]

    def wait_for(self, target: str | None) -> None:
        """Wait for the saves to `target` that have been called so far, or for all of them."""
        if self._saves and not self.is_current_thread():  # a callback would wait for itself
            saves = self.unfinished()
            self.wait_until_over([save for save in saves if target in (None, save.target)])

    def wait_until_over(self, saves: list[_Save]) -> None:
        if saves:
            self._wake()  # in case the call that queued them was interrupted
        for save in saves:
            save.wait()

    def finish(self) -> None:
        """At exit, where Python would swallow an interrupt and report success."""
        self.is_exiting = True
        was_interrupted = False
        while saves := self.unfinished():
            try:
                self.wait_until_over(saves)
            except (KeyboardInterrupt, SystemExit):
                targets = ", ".join(save.target for save in self.unfinished())
                if targets and was_interrupted:
                    print_notice(f"gave up the save to {targets}.")
                    os._exit(128 + signal.SIGINT)
                if targets:
                    print_notice(f"still saving {targets}. Interrupt again to give that up.")
                was_interrupted = True


_queue = _Queue()
submit = _queue.submit
wait_for = _queue.wait_for
is_current_thread = _queue.is_current_thread

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queue.forget_after_fork)
try:
    # Before `atexit`, while thread pools, fsspec's event loop and jax.distributed still work.
    call_before_threads_stop(_queue.finish)
except RuntimeError:  # first imported by an exit handler
    _queue.is_exiting = True
