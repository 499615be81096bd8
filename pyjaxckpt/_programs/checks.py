"""Equinox's `error_if` in a program, which has no Python to raise from.

While a module is made, each check leaves a mark where it fails. The module is then rewritten to
carry the number of the first mark that it passes to a last output, and the caller raises.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .._errors import CheckpointError
from .._runtime.display import printable

NO_FAILURE = np.int32(0)


class _FailedCheckError(CheckpointError, RuntimeError):
    code = "check"


class Checks:
    """Raises for the failure that a program gives. 0 is none, and 1 is its first message."""

    def __init__(self, program: str, messages: Sequence[str]) -> None:
        self.messages = messages
        self._program = program

    def __call__(self, failure: Any) -> None:
        if isinstance(failure, jax.core.Tracer):
            jax.lax.cond(failure != 0, lambda: jax.debug.callback(self, failure), lambda: None)
        elif int(failure):
            message = dict(enumerate(self.messages, 1)).get(int(failure), "it has no message")
            raise _FailedCheckError(
                printable(f"a check in the program '{self._program}' failed: {message}")
            )
