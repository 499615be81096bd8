"""A jaxpr as data. `recording` writes its body, and `replaying` traces that again."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jax

from ....._arrays.jax_internals import is_jaxpr_class, require_programs
from ....._errors import FormatError, MismatchError, UnsupportedError, warn
from ....._runtime.display import one_line
from ....leaf_codec import LeafCodec, expect
from ...budget import Budget

_ONLY_RECORDED = "it is only recorded"


class UnusableJaxpr:
    """Takes the place of a jaxpr that this JAX cannot rebuild. It saves as the original did."""

    __slots__ = ("__weakref__", "stored_fields", "why_unusable")

    def __init__(self, fields: tuple[Any, ...], problem: str) -> None:
        self.stored_fields = fields
        self.why_unusable = problem

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__") or name in self.__slots__:
            raise AttributeError(name)
        raise _UnusableError(self.why_unusable)

    def __repr__(self) -> str:
        return "<a jaxpr that could not be rebuilt>"


class _UnusableError(MismatchError, AttributeError):
    """Also an AttributeError, so that code which only probes an object passes it by."""


class _Recorded(NamedTuple):
    body: tuple[Any, ...]
    constants: int
    is_closed: bool
    version: str


# A jaxpr never changes. So a loaded one saves as the same bytes, and none is recorded twice.
_RECORDED: weakref.WeakKeyDictionary[Any, _Recorded] = weakref.WeakKeyDictionary()


def _split(jaxpr: Any) -> tuple[Any, ...]:
    if type(jaxpr) is UnusableJaxpr:
        return jaxpr.stored_fields
    if jaxpr not in _RECORDED:
        _RECORDED[jaxpr] = _record(jaxpr)
    body, constants, is_closed, version = _RECORDED[jaxpr]
    return body, constants, tuple(jaxpr.consts) if is_closed else None, version


def _record(jaxpr: Any) -> _Recorded:
    require_programs("a jaxpr")
    from . import jax_internals, recording, replaying

    body = recording.record(jaxpr)
    count = len(jaxpr.constvars)
    try:
        replaying.replay(body, count, None, Budget())
    except Exception as error:
        problem = one_line(f"{type(error).__name__}: {error}", 300)
        raise UnsupportedError(f"a jaxpr that could not be traced again: {problem}.") from error
    return _Recorded(body, count, jax_internals.is_closed(jaxpr), jax.__version__)


def _make(body: Any, constants: Any, consts: Any, version: Any, budget: Budget) -> Any:
    from . import replaying

    expect(body, tuple), expect(constants, int), expect(consts, tuple, type(None))
    expect(version, str)
    try:
        jaxpr = replaying.replay(body, constants, consts, budget)
        _RECORDED[jaxpr] = _Recorded(body, constants, consts is not None, version)
        return jaxpr
    except (MemoryError, FormatError):
        raise
    except Exception as error:
        problem = (
            f"a jaxpr that was saved with jax {one_line(version, 40)} cannot be rebuilt with jax"
            f" {jax.__version__}: {one_line(str(error), 300)}"
        )
    warn(f"{problem}\nThe rest of the tree is loaded. Whatever uses that jaxpr will raise.")
    return UnusableJaxpr((body, constants, consts, version), problem)


def recorded(jaxpr: Any) -> UnusableJaxpr:
    """What a save stores of a jaxpr."""
    return UnusableJaxpr(_split(jaxpr), _ONLY_RECORDED)


def usable(jaxpr: Any) -> Any:
    """The same jaxpr, rebuilt if it is only a record, as in a copy of a live function."""
    is_record = type(jaxpr) is UnusableJaxpr and jaxpr.why_unusable is _ONLY_RECORDED
    if not is_record:
        return jaxpr
    body, constants, consts, version = jaxpr.stored_fields
    return _make(body, constants, consts, version, Budget())


def _handles(cls: type) -> bool:
    return cls is UnusableJaxpr or is_jaxpr_class(cls)


def _variant(fields: Sequence[Any]) -> str:
    from . import recording

    return "jaxpr_with_contexts" if recording.has_contexts(fields[0]) else "jaxpr"


CODEC = LeafCodec(
    "jaxpr", _handles, _split, _make, is_rehearsed=False, has_budget=True, variant=_variant
)
WITH_CONTEXTS = CODEC._replace(name="jaxpr_with_contexts", handles=lambda cls: False)
