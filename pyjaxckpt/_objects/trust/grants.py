"""Trust that is granted once, for every later load. It imports nothing of JAX."""

from collections.abc import Iterable
from types import TracebackType
from typing import Any, Self


class TrustGrant:
    """What `pyjaxckpt.trust` returns. Used in `with`, it is withdrawn on exit."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = entries
        GRANTS.append(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        GRANTS.remove(self)

    def __repr__(self) -> str:
        return f"pyjaxckpt.trust({', '.join(map(repr, self._entries))})"


GRANTS: list[TrustGrant] = []


def granted() -> list[Any]:
    return [entry for grant in list(GRANTS) for entry in grant._entries]


def entries_of(trust: Iterable[Any] | str) -> list[Any]:
    """Check a `trust` argument, which may be a single entry."""
    is_single = isinstance(trust, (str, type)) or not isinstance(trust, Iterable)
    entries = [trust] if is_single else list(trust)
    for entry in entries:
        if isinstance(entry, bool):
            raise TypeError("trust lists packages, names or objects; there is no 'trust all'")
        if isinstance(entry, str) and ":" not in entry and (not entry or "*" in entry):
            raise ValueError(f"trust takes package names, with no wildcard: {entry!r}")
    return entries
