"""Checks of a manager's counts and durations."""

import numbers
import operator


def check_count(name: str, count: int | None) -> None:
    if count is not None and (isinstance(count, bool) or operator.index(count) < 1):
        raise ValueError(f"{name} is None or a positive integer, not {count!r}")


def check_seconds(name: str, seconds: float | None) -> None:
    is_number = isinstance(seconds, numbers.Real) and not isinstance(seconds, bool)
    if seconds is not None and not (is_number and seconds > 0):
        raise ValueError(f"{name} is None or a positive number of seconds, not {seconds!r}")
