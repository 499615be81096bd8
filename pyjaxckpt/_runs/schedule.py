"""When a run should save: every so many steps, every so many seconds, and on pre-emption."""

from .arguments import check_count, check_seconds
from .preemption import Preemption
from .timer import Timer


class Schedule:
    def __init__(self, every: int | None, seconds: float | None, on_preemption: bool) -> None:
        check_count("save_every", every)
        check_seconds("save_every_seconds", seconds)
        self._every = every if every or seconds or on_preemption else 1
        self._timer = Timer(seconds) if seconds else None
        self.preemption = Preemption() if on_preemption else None
        self._has_told_of_preemption = self._last_said_no = False

    def is_due(self, step: int, is_shared: bool) -> bool:
        # Both are asked at every step, since they count the calls.
        if self.preemption and self.preemption.is_due(step):
            self._has_told_of_preemption = True
        is_time = self._timer is not None and self._timer.is_due(step, is_shared)
        is_multiple = self._every is not None and step % self._every == 0
        self._last_said_no = not (self._has_told_of_preemption or is_time or is_multiple)
        return not self._last_said_no

    @property
    def is_preempted(self) -> bool:
        """A signal that comes just after a "no" must wait, or the loop would stop unsaved."""
        was_signalled = self.preemption is not None and self.preemption.needs_no_agreement
        return self._has_told_of_preemption or (was_signalled and not self._last_said_no)

    def note_save(self) -> None:
        if self._timer:
            self._timer.restart()
