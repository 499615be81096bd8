"""SPEC.md, "Fingerprints": hashes of the definitions that a tree's classes and functions use."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Protocol

KEY = "@code"  # in `libraries`
DEVICE = "@device"  # likewise: what computed the floating arrays among the constants
UNKNOWN = "?"  # as a context, it agrees with no other

_ENTRY = re.compile(r"(\S+)=([0-9a-f]*)/([0-9a-f]*)/([0-9a-f]*)((?:\+[^\s+]+)*)")


class Hashes(Protocol):
    """The hashes of one definition. Each is empty where it could not be made, or is not needed."""

    @property
    def portable(self) -> str:
        """Of its syntax and its plain values, which are the same everywhere."""

    @property
    def compiled(self) -> str:
        """The same with instructions in the place of syntax, so it depends on the Python."""

    @property
    def exact(self) -> str:
        """Of the bits of floating arrays, and of the settings inside libraries' objects."""

    @property
    def context(self) -> tuple[str, ...]:
        """The members of `libraries` that `exact` depends on."""


class Fingerprint(NamedTuple):
    portable: str
    compiled: str = ""
    exact: str = ""
    context: tuple[str, ...] = ()

    @property
    def short(self) -> str:
        """For people to tell two apart."""
        return (self.portable or self.compiled)[:8] + (f"+{self.exact[:4]}" if self.exact else "")


def read(libraries: Mapping[str, str]) -> dict[str, Fingerprint]:
    matches = filter(None, map(_ENTRY.fullmatch, libraries.get(KEY, "").split(" ")))
    return {m[1]: Fingerprint(m[2], m[3], m[4], tuple(m[5].split("+")[1:])) for m in matches}


def text_of(definitions: Mapping[str, Hashes]) -> str:
    return " ".join(
        "+".join([f"{name}={one.portable}/{one.compiled}/{one.exact}", *one.context])
        for name, one in sorted(definitions.items())
    )


def is_same_python(then: Mapping[str, str], now: Mapping[str, str]) -> bool:
    return then.get("python", "").split(".")[:2] == now.get("python", "").split(".")[:2]


def differ(old: Hashes, new: Hashes, then: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """Whether two definitions are known to differ, given the `libraries` of each."""
    keys = (*old.context, *new.context)
    is_same_context = all(key in then and then[key] == now.get(key) for key in keys)
    if is_same_context and old.exact != new.exact:
        return True
    can_compare_compiled = bool(old.compiled and new.compiled and is_same_python(then, now))
    if can_compare_compiled and old.compiled == new.compiled:
        return False
    if old.portable and new.portable:
        return old.portable != new.portable
    return can_compare_compiled


def differences(
    then: Mapping[str, str], now: Mapping[str, str]
) -> dict[str, tuple[Fingerprint, Fingerprint]]:
    """The definitions that two files both have, and that differ, given the `libraries` of each."""
    old = read(then)
    new = read(now)
    both = {name: (old[name], new[twin]) for name, twin in pairs(old, new).items()}
    return {name: sides for name, sides in both.items() if differ(*sides, then, now)}


def pairs(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    """Each old name with the new one for the same definition, which may be in another module."""
    moved: dict[str, list[str]] = {}
    for name in new.keys() - old.keys():
        moved.setdefault(name.partition(":")[2], []).append(name)
    candidates = {n: [n] if n in new else moved.get(n.partition(":")[2], []) for n in old}
    return {name: found[0] for name, found in candidates.items() if len(found) == 1}
