"""Notice of pre-emption: from JAX's service under `jax.distributed`, and else from SIGTERM."""

import ctypes
import os
import signal
import threading
from types import FrameType
from typing import Any

from .._errors import CheckpointError, warn
from .._saving import jax_internals


class _Handler:
    """One handler of SIGTERM for all the managers of a process."""

    def __init__(self) -> None:
        self._listeners: list[Preemption] = []
        self._earlier: Any = signal.SIG_DFL

    def __call__(self, number: int, frame: FrameType | None) -> None:
        for listener in self._listeners:
            listener.was_signalled = True

    def add(self, listener: "Preemption") -> None:
        if threading.current_thread() is not threading.main_thread():
            raise ValueError(
                "on_preemption handles SIGTERM, so make this manager on the main thread"
            )
        if listener not in self._listeners:
            self._listeners.append(listener)
        if signal.getsignal(signal.SIGTERM) is not self:
            self._earlier = signal.signal(signal.SIGTERM, self) or signal.SIG_DFL

    def remove(self, listener: "Preemption") -> None:
        if listener in self._listeners:
            self._listeners.remove(listener)
            # A service that has started since has replaced this handler, and must stay.
            if not self._listeners and jax_internals.preemption_service() is None:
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
        self.was_signalled = False

    def listen(self, is_collective: bool) -> None:
        if jax_internals.preemption_service() is not None:
            if _python_handles_sigterm():
                warn(
                    "this program's own SIGTERM handler has replaced that of jax.distributed, so"
                    " on_preemption will not hear the signal. Remove that handler."
                )
        elif is_collective:
            raise CheckpointError(
                "with several processes, on_preemption needs JAX's pre-emption service. Call"
                " jax.distributed.initialize first, with jax_enable_preemption_service left on.",
                "peer",
            )
        else:
            _handler.add(self)

    def stop_listening(self) -> None:
        _handler.remove(self)

    def is_due(self, step: int) -> bool:
        service = jax_internals.preemption_service()
        return self.was_signalled if service is None else _sync_point.is_reached(service, step)


def _python_handles_sigterm() -> bool:
    """`signal.getsignal` does not see a handler that C code has installed since."""
    if not (
        callable(signal.getsignal(signal.SIGTERM)) and callable(signal.getsignal(signal.SIGINT))
    ):
        return False
    handler_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return bool(handler_of(signal.SIGTERM) == handler_of(signal.SIGINT))
