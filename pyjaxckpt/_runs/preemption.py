"""Notice of pre-emption: from JAX's service under `jax.distributed`, and else from SIGTERM."""

import ctypes
import os
import signal
import threading
from types import FrameType
from typing import Any

from .._arrays.jax_internals import coordinator
from .._errors import CheckpointError
from .._saving import jax_internals


class _Handler:
    """One handler of SIGTERM for all the managers of a process."""

    def __init__(self) -> None:
        self._listeners: list[Preemption] = []
        self._earlier: Any = signal.SIG_DFL  # which is put back at the end
        self._passes_on = self._is_passing_on = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        for listener in self._listeners:
            listener.was_signalled = True
        # That handler may in turn pass the signal to the one that it replaced, which is this.
        if self._passes_on and callable(self._earlier) and not self._is_passing_on:
            self._is_passing_on = True
            try:
                self._earlier(number, frame)
            finally:
                self._is_passing_on = False

    def add(self, listener: "Preemption") -> None:
        if jax_internals.preemption_service() is not None or self._listeners:
            self.take_back()
        else:
            self._install(passes_on=False)
        if listener not in self._listeners:
            self._listeners.append(listener)

    def take_back(self) -> None:
        """If another handler has taken the signal, share it with that one."""
        if signal.getsignal(signal.SIGTERM) is self:
            return
        if jax_internals.preemption_service() is None or _python_handles_sigterm():
            self._install(passes_on=True)

    def _install(self, passes_on: bool) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise ValueError(
                "on_preemption needs to handle SIGTERM, which only the main thread can arrange."
                " Make this manager there, after any other handler has been installed."
            )
        if signal.getsignal(signal.SIGTERM) is not self:
            self._passes_on = passes_on
            self._earlier = signal.signal(signal.SIGTERM, self) or signal.SIG_DFL

    def is_listening(self, listener: "Preemption") -> bool:
        return listener in self._listeners

    def remove(self, listener: "Preemption") -> None:
        if listener in self._listeners:
            self._listeners.remove(listener)
            # A service that has started since has replaced this handler, and must stay.
            has_no_service = jax_internals.preemption_service() is None
            if not self._listeners and (has_no_service or _python_handles_sigterm()):
                self.restore()

    def restore(self) -> None:
        self._listeners.clear()
        is_installed = signal.getsignal(signal.SIGTERM) is self
        if is_installed and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._earlier)


class _SyncPoint:
    """JAX's service, which picks one call that no process has made yet, and says so only once.

    It needs consecutive numbers, and steps need not be, so it is given a count of them.
    """

    def __init__(self) -> None:
        self._step = -1
        self._count = 0
        self._is_reached = False

    def is_reached(self, service: Any, step: int) -> bool:
        if step != self._step and not self._is_reached:
            self._step = step
            self._count = self._count + 1
            self._is_reached = service.reached_sync_point(self._count)
        return self._is_reached


_handler = _Handler()
_sync_point = _SyncPoint()
if hasattr(os, "register_at_fork"):
    # Or a pool could not terminate its workers.
    os.register_at_fork(after_in_child=_handler.restore)


class Preemption:
    def __init__(self) -> None:
        self.was_signalled = self._has_announced = False

    def listen(self, is_collective: bool) -> None:
        if is_collective and jax_internals.preemption_service() is None:
            raise CheckpointError(
                "with several processes, on_preemption needs JAX's pre-emption service. Call"
                " jax.distributed.initialize first, with jax_enable_preemption_service left on.",
                "peer",
            )
        _handler.add(self)

    def stop_listening(self) -> None:
        _handler.remove(self)

    def is_due(self, step: int) -> bool:
        if _handler.is_listening(self):
            _handler.take_back()
        service = jax_internals.preemption_service()
        if service is None:
            return self.was_signalled
        if self.was_signalled and not self._has_announced:
            self._has_announced = True
            jax_internals.announce_preemption(coordinator())
        return _sync_point.is_reached(service, step)

    @property
    def needs_no_agreement(self) -> bool:
        """Whether a signal that this process has had is enough to stop it."""
        return self.was_signalled and jax_internals.preemption_service() is None


def _python_handles_sigterm() -> bool:
    """`signal.getsignal` does not see a handler that C code has installed since."""
    if not callable(signal.getsignal(signal.SIGTERM)):
        return False
    if not callable(signal.getsignal(signal.SIGINT)):  # so there is nothing to compare it with
        return True
    return bool(_handler_of(signal.SIGTERM) == _handler_of(signal.SIGINT))


_handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
