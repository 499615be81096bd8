"""What a stored name is called today: by `rename`, by `formerly`, or as the name of a script."""

import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

from ..._format import ages, plain_classes
from ..._format.plain_classes import PlainClass
from ..history import HISTORIES, SUCCESSORS
from ..libraries import library_of
from ..reflect import global_references, lookup, scripts
from ..reflect.lookup import ABSENT, MAIN
from ..reflect.plain_classes import class_for
from ..trust.policy import Policy

Rename: TypeAlias = Mapping[Any, Any] | None


class Renamed(NamedTuple):
    name: str
    holder: Any = ABSENT  # an object from `rename` or `formerly`; `name` is then relative to it


class Renames:
    def __init__(self, rename: Rename) -> None:
        self._names: dict[str, Any] = {}
        self.fields: dict[str, dict[str, str | None]] = {}
        self.objects: list[Any] = []  # these are trusted for being given
        self._given: Mapping[str, Any] = {}
        self.ages = ages.read({})
        self._described: Mapping[str, PlainClass] = {}
        self._trust: Callable[[type], None] = lambda cls: None
        self.script = ""
        self._prefers_main = False
        for old, new in (rename or {}).items():
            if isinstance(old, tuple) and len(old) == 2 and (new is None or isinstance(new, str)):
                owner = old[0] if isinstance(old[0], str) else lookup.plain_name(old[0])
                self.fields.setdefault(owner, {})[old[1]] = new
            elif isinstance(old, str) and _is_target(old, new):
                self._names[old] = new.__name__ if lookup.is_module(new) else new
                self.objects += [] if isinstance(new, str) else [new]
            else:
                raise TypeError(
                    f"rename cannot map {old!r} to {new!r}. It takes 'module:Name' to an object or"
                    " to 'module:Name', 'package' to 'package', and ('module:Class', 'field') to"
                    " 'field' or None."
                )

    def for_file(self, libraries: Mapping[str, str], policy: Policy) -> Self:
        """These renames, for a file that may name its script and the ages of its classes."""
        bound = copy.copy(self)
        bound.ages = ages.read(libraries)
        script = libraries.get(MAIN, "")
        bound.script = script if scripts.is_importable(script) else ""
        bound._prefers_main = policy.mentions_main
        bound._given = policy.given
        bound._described = plain_classes.read(libraries)
        bound._trust = policy.add_made
        return bound

    def spellings(self, name: str) -> list[str]:
        """A stored name, and then the same under the name of the script that saved it."""
        module, _, qualname = name.partition(":")
        return [name, f"{self.script}:{qualname}"] if module == MAIN and self.script else [name]

    def apply(self, name: str) -> Renamed:
        spellings = self.spellings(name)
        for table in (self._names, SUCCESSORS):
            for spelling in spellings if table else ():
                renamed = _longest_match(spelling, table)
                if renamed:
                    return renamed
        return Renamed(self._across_scripts(name))

    def find(self, name: str) -> Any:
        """What a stored name stands for, if that is imported already."""
        name, holder = self.apply(name)
        if holder is ABSENT:
            found = lookup.find(name)
            return self.local_class(name) if found is ABSENT else found
        return lookup.follow(holder, name) if name else holder

    def local_class(self, name: str) -> Any:
        """The class that no name leads to, but that the caller has shown or the file describes."""
        with_history = {lookup.plain_name(cls): cls for cls in HISTORIES}
        found = self._given.get(name, with_history.get(name))
        if lookup.is_class(found):
            return found
        # A library's adapter is chosen by a class's name, so no file may make one up.
        is_described = name in self._described and not library_of(name.partition(":")[0])
        made = class_for(name, self._described[name]) if is_described else None
        if made:
            self._trust(made)
        return made or ABSENT

    def is_renamed(self, name: str) -> bool:
        return self.apply(name) != Renamed(name)

    def gives_object_for(self, name: str) -> bool:
        """Whether the caller has put an object in the place of this very name."""
        return not isinstance(self._names.get(name, ""), str)

    def find_holder(self, holder: str) -> Any:
        """What a global, a class attribute or a default argument has now."""
        renamed = self.apply(holder)
        return global_references.find(renamed.name if renamed.holder is ABSENT else holder)

    def _across_scripts(self, name: str) -> str:
        """The file chooses the script's name, so the result is judged like any other name."""
        module, _, qualname = name.partition(":")
        outermost = qualname.partition(".")[0]
        if module != MAIN:
            is_main = module not in sys.modules and scripts.is_running(module)
            is_main = is_main and lookup.find(f"{MAIN}:{outermost}") is not ABSENT
            return f"{MAIN}:{qualname}" if is_main else name
        imported = scripts.imported_as(self.script) if self.script else None
        here, there = (lookup.find(f"{home}:{outermost}") for home in (MAIN, imported))
        if imported is None or there is ABSENT:
            return name
        is_surely_other = imported == self.script and not scripts.is_running(imported)
        if here is ABSENT or (here is not there and is_surely_other and not self._prefers_main):
            return f"{imported}:{qualname}"
        return name


def _longest_match(name: str, table: Mapping[str, Any]) -> Renamed | None:
    """Renaming a class carries its methods along."""
    for old in sorted(table, key=len, reverse=True):
        rest = name[len(old) :]
        if name.startswith(old) and rest[:1] in ("." if ":" in old else ".:"):
            new = table[old]
            return Renamed(new + rest) if isinstance(new, str) else Renamed(rest[1:], new)
    return None


def _is_target(old: str, new: Any) -> bool:
    if isinstance(new, str):
        return (":" in old) == (":" in new)
    return lookup.is_module(new) if ":" not in old else new is not None
