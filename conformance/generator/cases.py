"""A case, and SPEC.md's rules."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .files import File

SPEC = (Path(__file__).parents[2] / "SPEC.md").read_text(encoding="utf-8")
_FOUND = re.findall(r"^- \*\*([A-Z][0-9]+)\*\* `([a-z]+)`: (.*)$", SPEC, re.M)
CODES = {rule: code for rule, code, _ in _FOUND}
RULES = {rule: text for rule, _, text in _FOUND}


class Case(NamedTuple):
    id: str
    rules: list[str]
    file: File

    @property
    def is_valid(self) -> bool:
        return self.id.startswith("valid/")


Cases = Iterator[Case]


def valid(group: str, rules: str, /, **named: Any) -> Cases:
    """Each keyword is a case: a File, or just a tree. `rules` are those that it comes near."""
    return _cases(f"valid/{group}", rules, named)


def invalid(rules: str, /, **named: Any) -> Cases:
    """The first of `rules` is the one that each case breaks."""
    return _cases(f"invalid/{rules.split()[0]}", rules, named)


def _cases(folder: str, rules: str, named: dict[str, Any]) -> Cases:
    for name, given in named.items():
        file = given if isinstance(given, File) else File(given)
        yield Case(f"{folder}/{name.strip('_').replace('_', '-')}", rules.split(), file)
