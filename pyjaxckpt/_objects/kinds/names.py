"""SPEC.md, "Names": the most stable name under which an object can be found again."""

import sys
import types
from collections.abc import Iterable
from typing import Any

from ..._format.graph.rules import NAME
from ..._format.plain_classes import MOST_CLASSES, PlainClass
from ..code.changes import behave_alike
from ..history import HISTORIES
from ..libraries import STANDARD_NAMES, is_own, library_of, own_modules
from ..reflect import lookup, plain_classes, private_names
from ..reflect.global_references import GlobalReferences, held_in_classes_and_tables
from ..reflect.lookup import ABSENT, MAIN


class Namer:
    """Names objects for one save."""

    def __init__(self) -> None:
        self._found: dict[int, tuple[Any, str | None]] = {}
        self.references = GlobalReferences()
        self._given_names: dict[type, str] = {}
        self.unfindable: dict[str, type] = {}  # the classes that no name leads to
        self.plain_classes: dict[str, PlainClass] = {}  # those of them that a load can make

    def of_class(self, cls: type) -> str:
        """A name for any class. If none leads to it, it is noted as `unfindable`."""
        name = self.of(cls) or self._given_names.get(cls)
        if name:
            return name
        name = plain = lookup.plain_name(cls)
        if not NAME.fullmatch(name):
            name = plain = f"{lookup.home_of(cls)}:<locals>"
        current = lookup.find(name)
        lives_on = _lives_on_as(cls, current)
        holder = None if lives_on else self._whole_name(cls) or self.of_held_class(cls)
        if holder:
            name = holder
        elif not lives_on:
            number = 1
            while name in self.unfindable or (current is not ABSENT and number == 1):
                number += 1
                name = f"{plain}#{number}"
            self.unfindable[name] = cls
            if current is ABSENT and len(self.plain_classes) < MOST_CLASSES:
                described = plain_classes.describe(name, cls)
                self.plain_classes |= {name: described} if described else {}
        self._given_names[cls] = name
        return name

    def of_held_class(self, cls: type) -> str | None:
        """The name of a global, a class's attribute or a table's entry that holds a class."""
        name = self.of_any_global(cls)
        if name:
            return name
        modules = [*own_modules(), lookup.home_of(cls)]
        names = (name for name, held in held_in_classes_and_tables(modules) if held is cls)
        found = (name for name in names if NAME.fullmatch(name) and lookup.find(name) is cls)
        return min(found, key=lambda name: (name.startswith(MAIN), name), default=None)

    def of_ufunc(self, function: Any) -> str | None:
        """A ufunc does not say which module it is from, so take a public one that has its name."""
        places = self.references.globals_in("").get(id(function), [])
        named = (place for place in places if place[1] == function.__name__)
        installed = [place for place in named if not is_own(place[0])]
        in_scipy = [place for place in installed if place[0] == "scipy.special"]
        return _best(in_scipy or installed, "", ())

    def _whole_name(self, cls: type) -> str | None:
        """The name under which stored source keeps one of several classes that share a name."""
        home = lookup.home_of(cls)
        members = lookup.own_dict(sys.modules.get(home)) if private_names.is_private(home) else {}
        return next((f"{home}:{key}" for key in members if members[key] is cls), None)

    def of(self, obj: Any) -> str | None:
        """The name of a class or a callable, if looking it up gives this very object."""
        if id(obj) not in self._found:
            name = self._search(obj)
            self._found[id(obj)] = obj, name if name and NAME.fullmatch(name) else None
        return self._found[id(obj)][1]

    def _search(self, obj: Any) -> str | None:
        home = lookup.home_of(obj)
        declared = lookup.plain_name(obj)
        name = standard_name(obj) if lookup.package_of(home) in sys.stdlib_module_names else None
        if name:
            return name
        owner, _, member = declared.rpartition(".")
        holder = lookup.find(owner) if ":" in owner else ABSENT
        if lookup.is_class(holder) and lookup.follow(holder, member) is obj:
            return f"{self.of_class(holder)}.{member}"
        is_declared = lookup.find(declared) is obj
        if is_own(home):
            if is_declared and (private_names.original(home) == MAIN or lookup.is_public(home)):
                return declared
            # Another variable that holds a function may hold a different one next time.
            if is_declared or lookup.is_class(obj) or declared.endswith(":<lambda>"):
                return self._global_name(obj, home)
        else:
            name = self._global_name(obj, home)
        if name or is_declared:
            return name or declared
        if type(obj) is types.FunctionType:
            for _ in range(8):
                declared += ".__wrapped__"
                if lookup.find(declared) is obj:
                    return declared
        return None

    def of_singleton(self, obj: Any) -> str | None:
        """The name of a bare marker, or of an instance that is a global of an installed package."""
        home = lookup.home_of(type(obj))
        if type(obj) is object:
            places = [
                (m, n) for m, n in self.references.globals_in("").get(id(obj), ()) if m != MAIN
            ]
            return _best(places, "", ())
        if is_own(home):
            return None
        name = standard_name(obj) if home == "builtins" else None
        return name or self._global_name(obj, home)

    def of_any_global(self, obj: Any) -> str | None:
        """The name of a global in any module that holds a class or function made at run time."""
        places = self.references.globals_in("").get(id(obj), [])
        # Whoever made it is likely to be the program, and a module outlasts a script.
        for wanted in (lambda m: m != MAIN and is_own(m), lambda m: m != MAIN, lambda m: True):
            name = _best([place for place in places if wanted(place[0])], "", ())
            if name and NAME.fullmatch(name):
                return name
        return None

    def _global_name(self, obj: Any, home: str) -> str | None:
        library = library_of(home)
        package = library.package if library else lookup.package_of(home)
        preferred = library.public if library else ()
        likely = [*preferred, *_ancestors(home)]
        name = lookup.text_attribute(obj, "__name__")
        for module in filter(lookup.is_public, likely if name else ()):  # this spares a search
            if lookup.is_public(name) and lookup.find(f"{module}:{name}") is obj:
                return f"{module}:{name}"
        places = self.references.places_of(obj, package)
        if not places:
            return None
        if library:  # which other modules are imported must not change the name
            places = [place for place in places if place[0] in likely] or places
        return _best(places, home, likely)


def _lives_on_as(cls: type, current: Any) -> bool:
    """Whether a cell was run again or a module reloaded, and left a class that is as good."""
    if not lookup.is_class(current) or lookup.plain_name(current) != lookup.plain_name(cls):
        return False
    if cls in current.__mro__ or current in cls.__mro__ or not is_own(lookup.home_of(cls)):
        return False
    has_upgrade_path = len(HISTORIES.get(current, ())) > len(HISTORIES.get(cls, ()))
    return has_upgrade_path or behave_alike(cls, current)


def standard_name(obj: Any) -> str | None:
    name = lookup.text_attribute(obj, "__name__")
    for likely in (f"builtins:{name}", lookup.plain_name(obj)):
        if likely in STANDARD_NAMES and lookup.find(likely) is obj:
            return likely
    return next((name for name in sorted(STANDARD_NAMES) if lookup.find(name) is obj), None)


def _ancestors(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


def _best(places: Iterable[tuple[str, str]], home: str, likely: Iterable[str]) -> str | None:
    ranks = {module: rank for rank, module in reversed(list(enumerate(likely)))}

    def order(place: tuple[str, str]) -> tuple[Any, ...]:
        module, name = place
        is_public = lookup.is_public(module) and lookup.is_public(name)
        rank = ranks.get(module, len(ranks))
        return (not is_public, rank if is_public else module != home, module.count("."), place)

    usable = [
        place for place in places if place[1].isidentifier() and place[1].strip("_0123456789")
    ]
    return ":".join(min(usable, key=order)) if usable else None
