"""SPEC.md, "Ages": how many recorded refactors each class had been through at the save."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from . import hints

KEY = "@formerly"  # in `libraries`

_AGE = re.compile("[0-9]{1,9}")


class Ages(NamedTuple):
    listed: Mapping[str, int | None]
    others: int | None  # the age of each class that is not listed. None is unknown.

    def of(self, name: str) -> int | None:
        return self.listed.get(name, self.others)


def read(libraries: Mapping[str, str]) -> Ages:
    if KEY not in libraries:
        return Ages({}, None)
    entries = (entry.rpartition("=") for entry in libraries[KEY].split(" ") if entry)
    return Ages({name: int(age) if _AGE.fullmatch(age) else None for name, _, age in entries}, 0)


def text_of(ages: Mapping[str, int | None]) -> str:
    listed = (name for name in sorted(ages) if ages[name] != 0)
    return " ".join(f"{name}={'?' if ages[name] is None else ages[name]}" for name in listed)


def key_for(program: str) -> str:
    """A program's result has its own ages, since a program may be older than its file."""
    return f"{KEY} {program}"


def for_result(libraries: Mapping[str, str], program: str) -> dict[str, str]:
    """`libraries` as it applies to a program's result."""
    own = {KEY: libraries[key_for(program)]} if key_for(program) in libraries else {}
    return hints.without_hints(libraries) | own
