"""Watch a run for new steps, as an evaluator does."""

import math
import time
from collections.abc import Iterator

from .._storage.base import NEARBY
from .run import Run

_NEARBY_PAUSE = 0.2
_FAR_PAUSE = 5.0


def follow(run: Run, timeout: float | None) -> Iterator[int]:
    pause = _NEARBY_PAUSE if run.place.tuning is NEARBY else _FAR_PAUSE
    patience = math.inf if timeout is None else timeout
    run.numbers()  # another library's run would look like one that never starts
    now = run.catalogue.versions()
    # By version, since a trainer that has gone back saves the same numbers again.
    seen = dict(list(now.items())[:-1])
    deadline = time.monotonic() + patience
    while True:
        fresh = [number for number, version in now.items() if seen.get(number) != version]
        for number in fresh:
            if run.has(number):  # the trainer may have deleted it during the last evaluation
                yield number
                deadline = time.monotonic() + patience
        seen = now
        if not fresh:
            left = deadline - time.monotonic()
            if left <= 0:
                return
            time.sleep(min(pause, left))
        now = run.catalogue.versions()
