"""Progress reports: the caller's function, or a bar once the work proves slow."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Progress: TypeAlias = Callable[[int, int], object] | bool | None

Advance: TypeAlias = Callable[[int], None]  # takes the number of bytes just done

BAR_DELAY_SECONDS = 2.0


def check_progress(progress: Progress) -> None:
    if not (progress is None or isinstance(progress, bool) or callable(progress)):
        raise TypeError(f"progress is None, a bool or fn(done, total), not {progress!r}")


def is_reported(progress: Progress) -> bool:
    return _is_watched() if progress is None else progress is not False


@contextmanager
def tracking(progress: Progress, total: int, verb: str) -> Iterator[Advance | None]:
    """Yields a function to call with each number of bytes done."""
    check_progress(progress)
    if not is_reported(progress):
        yield None
        return
    bar = _Bar(verb, 0 if progress is True else BAR_DELAY_SECONDS)
    report = progress if callable(progress) else bar.show
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        if count:
            done += count
            report(done, total)

    try:
        yield advance
        if not done:
            report(total, total)
    finally:
        bar.close()


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _is_watched() -> bool:
    try:
        return _in_notebook() or sys.stderr.isatty()
    except (AttributeError, ValueError):  # no standard error, or a closed one
        return False


class _Bar:
    """One line, redrawn with a carriage return, which notebooks show without widgets."""

    def __init__(self, verb: str, delay: float) -> None:
        self._verb = verb
        self._started = time.monotonic()
        self._due = self._started + delay
        self._stream: Any = None

    def show(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now < self._due and not (self._stream and done == total):
            return
        from rich.filesize import decimal

        self._due = now + 0.1
        self._stream = sys.stderr
        filled = 24 * done // total if total else 24
        speed = decimal(int(done / max(now - self._started, 1e-3)))
        line = f"{self._verb} [{'#' * filled:-<24}] {decimal(done)} of {decimal(total)}, {speed}/s"
        print(f"\r{line:<72}", end="", file=self._stream, flush=True)

    def close(self) -> None:
        if self._stream:
            print(file=self._stream, flush=True)
