"""The exceptions and the warning."""

import inspect
import os
import warnings
from collections.abc import Iterable

from ._runtime.display import printable


class CheckpointError(Exception):
    """Base of every error raised by pyjaxckpt. `code` is a stable string for programs."""

    code: str = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class FormatError(CheckpointError):
    """The file is not a checkpoint, is damaged, is too new, or is past a limit."""

    code = "format"


class UntrustedError(CheckpointError):
    """The file names code that was not trusted. `names` can be passed as `trust=`.

    From `load_with_source`, `digest` is that of the file's source.
    """

    code = "untrusted"

    def __init__(self, message: str, names: Iterable[str] = (), digest: str | None = None) -> None:
        super().__init__(message)
        self.names = tuple(names)
        self.digest = digest


class UnsupportedError(CheckpointError):
    """Something cannot be stored as data, such as an open file or a lock."""

    code = "unsupported"


class MismatchError(CheckpointError):
    """The file does not match this program's classes, template, settings or devices."""

    code = "mismatch"


class StepExistsError(CheckpointError, FileExistsError):
    """A manager was asked to save a step that it has."""

    code = "step-exists"


class StepNotFoundError(CheckpointError, FileNotFoundError):
    """A manager was asked for a step that it does not have."""

    code = "no-such-step"


class PeerTimeoutError(CheckpointError, TimeoutError):
    """Another process did not take part in a collective save in time."""

    code = "timeout"


class CheckpointWarning(UserWarning):
    """The call worked, and something about it needs the caller's attention."""


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level = level + 1
    warnings.warn(printable(message), CheckpointWarning, stacklevel=level)
