"""Ordered work on a few threads, in bounded memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import chain, islice
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def cores() -> int:
    """How many threads are worth giving to hashing and copying."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(2, min(usable or 1, 8))


def ordered_map(
    work: Callable[[Task], Result],
    tasks: Iterable[Task],
    workers: int,
    ahead: int,
    is_worth_a_thread: Callable[[Task], bool] = lambda task: True,
) -> Generator[Result, None, None]:
    """Like `map`, with at most `ahead` tasks begun and not yet handed back.

    `tasks` is consumed on the calling thread. Close the generator to stop the workers.
    """
    tasks = iter(tasks)
    first = list(islice(tasks, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    tasks = chain(iter(first), tasks)
    del first  # or the first tasks' buffers would live as long as the generator
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="pyjaxckpt")
    try:
        for task in tasks:
            pending.append(submit(pool if is_worth_a_thread(task) else None, work, task))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def within(seconds: float, work: Callable[[], Result]) -> Future[Result]:
    """Wait so long for the work. If the future is not done, the work goes on by itself."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="pyjaxckpt-request", daemon=True).start()
    except RuntimeError:  # no new threads once the interpreter is exiting
        run()
    wait([outcome], min(seconds, threading.TIMEOUT_MAX))
    return outcome


def submit(
    pool: ThreadPoolExecutor | None, work: Callable[[Task], Result], task: Task
) -> Future[Result]:
    if pool is not None:
        with suppress(RuntimeError):  # the interpreter is exiting, as when an atexit handler saves
            return pool.submit(work, task)
    done: Future[Result] = Future()
    done.set_result(work(task))
    return done
