"""What the processes of a collective save tell each other: that a round went well, or why not."""

import jax
import msgspec

from .. import _errors
from .._errors import CheckpointError

OK = b"+"
FAILED = b"-"
_SHARED_ERRORS = {
    kind.__name__: kind
    for kind in (
        _errors.MismatchError,
        _errors.PeerTimeoutError,
        _errors.StepExistsError,
        _errors.StepNotFoundError,
        _errors.UnsupportedError,
    )
}


class Failure(msgspec.Struct):
    """An exception, in a form from which the others can raise one that is caught alike."""

    process: int
    kind: str
    message: str
    code: str
    errno: int
    target: str
    may_be_local: bool  # it may come from a save that this process made alone

    @classmethod
    def of(cls, error: BaseException, target: str, may_be_local: bool = False) -> "Failure":
        code = error.code if isinstance(error, CheckpointError) else "peer"
        number = error.errno if isinstance(error, OSError) else 0
        kind = type(error).__name__
        message = as_unicode(str(error)[:4000])
        return cls(jax.process_index(), kind, message, code, number or 0, target, may_be_local)

    @classmethod
    def in_verdict(cls, verdict: bytes) -> "Failure | None":
        return msgspec.json.decode(verdict[1:], type=cls) if verdict.startswith(FAILED) else None

    def as_verdict(self) -> bytes:
        return FAILED + msgspec.json.encode(self)

    def error(self) -> Exception:
        where = f"the save failed on process {self.process}"
        if self.kind in _SHARED_ERRORS:
            return _SHARED_ERRORS[self.kind](f"{where}: {self.message}", self.code)
        text = f"{where}: {self.kind}: {self.message}"
        return OSError(self.errno, text) if self.errno else CheckpointError(text, self.code)


def as_unicode(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
