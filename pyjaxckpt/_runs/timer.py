"""Whether enough time has passed since the last save, with one answer for all processes.

Clocks differ, and no process may wait for another, which could be inside a training step that
needs this one. So a process whose time is up says from which call on. For each call after that, the
first to ask decides: yes if all have said so, for this call or an earlier one, and otherwise no. A
process whose time is not up knows without asking that the answer is no.
"""

import itertools
import time
from contextlib import suppress

import jax

from .._arrays import jax_internals
from .._errors import CheckpointError

_shared_timers = itertools.count()


class Timer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._name: str | None = None
        self._period = 0
        self.restart()

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds
        self._period += 1
        self._step = -1
        self._call = 0
        self._has_announced = self._answer = False

    def is_due(self, step: int, is_shared: bool) -> bool:
        if not is_shared:
            return time.monotonic() >= self._due
        if self._name is None:
            self._name = f"pyjaxckpt/timer/{next(_shared_timers)}"
        if step != self._step and not self._answer:
            self._step = step
            self._call = self._call + 1
            self._answer = time.monotonic() >= self._due and self._ask_the_others()
        return self._answer

    def _ask_the_others(self) -> bool:
        client = jax_internals.coordinator()
        prefix = f"{self._name}/{self._period}"
        if client is None:
            raise CheckpointError(
                "with several processes, save_every_seconds needs jax.distributed. Call"
                " jax.distributed.initialize first.",
                "peer",
            )
        if not self._has_announced:
            client.key_value_set(f"{prefix}/due/{jax.process_index()}", str(self._call))
            self._has_announced = True
        calls = [int(call) for _, call in client.key_value_dir_get(f"{prefix}/due/")]
        are_all_due = len(calls) == jax.process_count() and max(calls) <= self._call
        key = f"{prefix}/answer/{self._call}"
        with suppress(RuntimeError):  # another process has decided
            client.key_value_set(key, "yes" if are_all_due else "no")
        return bool(client.key_value_try_get(key) == "yes")
