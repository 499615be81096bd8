"""Try a private part of JAX or CPython on a known case before relying on it."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from .._errors import CheckpointError

P = ParamSpec("P")
R = TypeVar("R")


class InternalsChangedError(CheckpointError):
    code = "internals"


class Probed(Generic[P, R]):
    """A function that runs only if it gives the right answer to its probe.

    That catches a changed name, a changed signature and a changed meaning alike.
    """

    def __init__(
        self, function: Callable[P, R], owner: str, purpose: str, probe: Callable[[Any], object]
    ) -> None:
        self._function = function
        self._probe = probe
        self._owner = owner
        self._purpose = purpose

    @functools.cached_property
    def works(self) -> bool:
        try:
            return bool(self._probe(self._function))
        except Exception:  # whatever a changed internal raises
            return False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if not self.works:
            raise InternalsChangedError(
                f"{self._owner} has changed a private part that pyjaxckpt needs to {self._purpose}."
                f" Upgrade pyjaxckpt, or use a version before {self._owner}. load_arrays still"
                " reads the weights of any file."
            )
        return self._function(*args, **kwargs)


def probed(
    owner: str, purpose: str, probe: Callable[[Any], object]
) -> Callable[[Callable[P, R]], Probed[P, R]]:
    """`probe` gets the decorated function, and returns whether it behaves as expected."""
    return lambda function: Probed(function, owner, purpose, probe)
