"""Background saves. Those to one place run in the order of their calls, and others side by side.

A caller can be stopped between any two instructions, by Ctrl-C or by a signal handler that saves.
So it holds no lock that a saving thread needs, and changes the queue only by one atomic append.
"""

import _thread
import atexit
import concurrent.futures.thread  # noqa: F401  (its exit hook must be registered first, to run last)
import os
import signal
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from .._errors import CheckpointError
from .._runtime import exit_status
from .._runtime.cpython.objects import call_before_threads_stop
from .._runtime.notices import print_notice
from .base import Place

T = TypeVar("T")

_MOST_AT_ONCE = 64


class Group:
    """The background saves of one owner, who hears of each failure once."""

    def __init__(self) -> None:
        self.failed: deque[_Save] = deque()

    def is_busy(self) -> bool:
        return bool(self._unfinished())

    def wait(self) -> None:
        """Wait for its saves, also those that a signal handler or a callback adds meanwhile."""
        if _queue.is_inside_a_save():
            return
        while saves := self._unfinished():
            _queue.wait_until_over(saves)
        while self.failed:
            save = self.failed.popleft()
            if not save.was_seen:
                save.result()

    def _unfinished(self) -> list["_Save"]:
        return [save for save in _queue.unfinished() if save.group is self]


class _Save(Future[Any]):
    """A future whose failure fails the program, if it is dropped or the program ends unread."""

    def __init__(self, place: Place, job: Callable[[], Any], group: Group | None) -> None:
        super().__init__()
        self.name = place.name
        self.target = place.identity()
        self.group = group
        self.is_over = self.was_seen = False
        self._job: Callable[[], Any] | None = job
        self._unread_failure = ""
        self._claim = threading.Lock()  # held for good by the thread that runs it
        self._until_over = threading.Lock()  # unlike a condition, it is safe to interrupt
        self._until_over.acquire()
        self.add_done_callback(_Save._release_waiters)  # before any callback of the user's
        self.set_running_or_notify_cancel()  # no cancelling: other processes may count on it

    def claim(self) -> bool:
        return self._claim.acquire(blocking=False)

    def take_job(self) -> Callable[[], Any]:
        job = self._job
        self._job = None
        assert job is not None
        return job

    def end(self, result: Any, error: BaseException | None) -> None:
        if error is None:
            self.set_result(result)
            return
        self._unread_failure = "".join(traceback.format_exception(error)).rstrip()
        _queue.failed.add(self)
        if self.group is not None:
            self.group.failed.append(self)
        self.set_exception(error)

    @staticmethod
    def _release_waiters(save: Future[Any]) -> None:
        assert isinstance(save, _Save)
        save.is_over = True
        save.group = None
        save._until_over.release()
        _queue.move_on_from(save)

    def disown(self) -> None:
        """In a forked child, which has the future and not the thread that would end it."""
        super().__init__()
        self.is_over = True
        self._job = None
        problem = f"the save to {self.name} runs in the parent of this process. Wait for it there."
        self.set_exception(CheckpointError(problem, "forked"))

    def wait(self) -> None:
        if not self.is_over:
            with self._until_over:
                pass

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None:
            self.wait()
        error = super().exception(timeout)
        self.note_seen()
        return error

    def result(self, timeout: float | None = None) -> Any:
        self.exception(timeout)
        return super().result()

    def note_seen(self) -> None:
        self.was_seen = True
        self._unread_failure = ""

    def report_if_unread(self) -> None:
        trace, self._unread_failure = self._unread_failure, ""
        if trace:
            print_notice(
                f"the background save to {self.name} failed, and nothing read its result. The"
                f" program will end with status 1.\n{trace}"
            )
            _queue.note_lost_save()

    __del__ = report_if_unread


def _attempt(job: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """Run a job. The frames of its error must hold neither the future nor the job."""
    try:
        return job(), None
    except BaseException as error:
        del job  # nor the snapshot
        cause: BaseException | None = error
        while cause is not None:
            traceback.clear_frames(cause.__traceback__)
            cause = cause.__context__
        return None, error


class _Queue:
    def __init__(self) -> None:
        self.is_exiting = False
        self._forget_all()

    def _forget_all(self) -> None:
        self.failed: weakref.WeakSet[_Save] = weakref.WeakSet()
        self._saves: list[_Save] = []  # those that have not ended, in the order of their calls
        self._running: dict[int, _Save] = {}  # by thread
        self._has_lost_a_save = False

    def forget_after_fork(self) -> None:
        for save in self.unfinished():
            save.disown()
        for save in self.failed:
            save.note_seen()
        self._forget_all()

    def submit(self, place: Place, job: Callable[[], T], group: Group | None = None) -> Future[T]:
        save = _Save(place, job, group)
        try:
            self._saves.append(save)
            self._wake()
        except BaseException:
            self._wake()
            raise
        if self.is_exiting and not self.is_inside_a_save():  # nothing else would wait for it
            self.finish()
        return save

    def _wake(self) -> None:
        """Make sure that a thread will look at the queue. One too many does no harm."""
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
        thread = threading.get_ident()
        while thread not in self._running and self._claim_next(thread):
            try:  # with no variable for the future, since its error holds this frame
                self._running[thread].end(*_attempt(self._running[thread].take_job()))
            except BaseException:  # from a callback, such as one that calls sys.exit
                traceback.print_exc()

    def _claim_next(self, thread: int) -> bool:
        if len(self._running) >= _MOST_AT_ONCE:
            return False
        first_to_each = {save.target: save for save in reversed(self._saves.copy())}
        for save in self._saves.copy():
            if first_to_each.get(save.target) is save and save.claim():
                self._running[thread] = save
                return True
        return False

    def move_on_from(self, save: _Save) -> None:
        """Before the user's callbacks, which can then save and wait like any other code."""
        del self._running[threading.get_ident()]
        self._saves.remove(save)
        if self._saves:
            self._wake()

    def is_inside_a_save(self) -> bool:
        """As a `progress` function is, which would wait for itself."""
        return threading.get_ident() in self._running

    def unfinished(self) -> list[_Save]:
        return [save for save in self._saves.copy() if not save.is_over]

    def wait_for(self, place: Place, *, and_within: bool = False) -> None:
        """Wait for the saves to a place that have been called so far."""
        if self._saves and not self.is_inside_a_save():
            target = place.identity()
            inner = (f"{target}/", f"{target}{os.sep}") if and_within else ()
            saves = self.unfinished()
            self.wait_until_over(
                [save for save in saves if save.target == target or save.target.startswith(inner)]
            )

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
                names = ", ".join(save.name for save in self.unfinished())
                if names and was_interrupted:
                    print_notice(f"gave up the save to {names}.")
                    os._exit(128 + signal.SIGINT)
                if names:
                    print_notice(f"still saving {names}. Interrupt again to give that up.")
                was_interrupted = True

    def note_lost_save(self) -> None:
        self._has_lost_a_save = True
        if self.is_exiting:
            exit_status.fail_at_the_very_end()

    def report_unread(self) -> None:
        if self._has_lost_a_save:
            exit_status.fail_at_the_very_end()
        for save in list(self.failed):
            save.report_if_unread()


_queue = _Queue()
submit = _queue.submit
wait_for = _queue.wait_for

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queue.forget_after_fork)
atexit.register(_queue.report_unread)
try:
    # Before `atexit`, while thread pools, fsspec's event loop and jax.distributed still work.
    call_before_threads_stop(_queue.finish)
except RuntimeError:  # first imported by an exit handler
    _queue.is_exiting = True
