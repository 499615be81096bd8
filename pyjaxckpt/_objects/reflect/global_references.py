"""The global, class attribute or default argument that an object *is*.

A holder is spelt `module:qualified.name`, or `module:function(parameter)` for a default.
"""

import collections
import functools
import sys
import types
from collections.abc import Iterable, Iterator, KeysView
from typing import Any

from . import lookup, source
from .lookup import ABSENT, MAIN

_TABLE_DEPTH = 2
_LARGEST_TABLE = 1024
_DATA = (str, int, float, bool, type(None))


def find(holder: str) -> Any:
    """What a holder has now, if its module is imported. Only dictionaries are consulted."""
    name, _, parameter = holder.removesuffix(")").partition("(")
    found = lookup.find(name)
    if not parameter:
        return found
    return dict(defaults_of(found)).get(parameter, ABSENT)


def defaults_of(function: Any) -> list[tuple[str, Any]]:
    """The default arguments of a function, behind any decorators."""
    defaults = []
    for _ in range(8):
        if type(function) is types.FunctionType:
            defaults += source.defaults_of(function)
        function = lookup.own_dict(function).get("__wrapped__")
        if function is None:
            break
    return defaults


def _modules_of(package: str) -> list[tuple[str, Any]]:
    """The imported modules of a package. "" means all packages."""
    modules = sys.modules.copy()
    names = _names_by_package(tuple(modules)).get(package, ()) if package else modules
    return [(name, modules[name]) for name in names if lookup.is_module(modules[name])]


@functools.lru_cache(maxsize=1)
def _names_by_package(modules: tuple[str, ...]) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    for name in modules:
        found[lookup.package_of(name)].append(name)
    return dict(found)


class GlobalReferences:
    """Finds the holders of objects, during one save."""

    def __init__(self) -> None:
        self._globals: dict[str, dict[int, list[tuple[str, str]]]] = {}
        self._ids: dict[str, set[int]] = {}
        self._members: dict[int, str] = {}
        self._searched: set[str] = set()

    def globals_in(self, package: str) -> dict[int, list[tuple[str, str]]]:
        """By id, the module and the name of each global of a package. "" means all packages."""
        if package not in self._globals:
            index: dict[int, list[tuple[str, str]]] = {}
            for module_name, module in _modules_of(package):
                shown = MAIN if module_name == "__mp_main__" else module_name
                for name, value in list(lookup.own_dict(module).items()):
                    # Across all packages only markers and code are looked for.
                    if type(name) is str and (package or type(value) is object or callable(value)):
                        index.setdefault(id(value), []).append((shown, name))
            self._globals[package] = index
        return self._globals[package]

    def places_of(self, obj: Any, package: str) -> list[tuple[str, str]]:
        """The module and the name of each global of a package that is this object."""
        is_global = id(obj) in self.ids_of_globals(package)
        return self.globals_in(package).get(id(obj), []) if is_global else []

    def ids_of_globals(self, package: str) -> set[int]:
        """The keys of `globals_in`, which are much quicker to list than its names."""
        if package not in self._ids:
            ids = self._ids.setdefault(package, set())
            for _, module in _modules_of(package):
                ids.update(map(id, list(lookup.own_dict(module).values())))
        return self._ids[package]

    def include(self, module: str, *, is_library: bool = False) -> None:
        """Let `member_that_is` search a module's classes and functions too."""
        if module not in self._searched:
            self._searched.add(module)
            search = _holders_in_library if is_library else _holders_in
            self._members = search(module, sys.modules.get(module)) | self._members

    def ids_of_members(self) -> KeysView[int]:
        return self._members.keys()

    def member_that_is(self, obj: Any) -> str | None:
        holder = self._members.get(id(obj))
        return holder if holder and find(holder) is obj else None


def held_in_classes_and_tables(modules: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """The classes and functions that some modules hold, each with a spelling of its place."""
    for module in dict.fromkeys(modules):
        members = list(lookup.own_dict(sys.modules.get(module)).items())
        for name, value in members:
            if type(name) is str and not name.startswith("__"):
                yield from _code_in(f"{module}:{name}", value, module, _TABLE_DEPTH)


def _code_in(place: str, value: Any, module: str, depth: int) -> Iterator[tuple[str, Any]]:
    if type(value) is types.FunctionType or lookup.is_class(value):
        yield place, value
    inner: Iterable[tuple[str, Any]] = ()
    if type(value) in (dict, list, tuple) and len(value) <= _LARGEST_TABLE:
        # No name may have a `#`, which suits a position, since that soon changes.
        entries = enumerate(list(value.items()) if type(value) is dict else enumerate(value))
        inner = ((f"{place}[{k if type(k) is str else f'#{i}'}]", v) for i, (k, v) in entries)
    elif lookup.is_class(value) and lookup.home_of(value) == module:
        members = list(lookup.own_dict(value).items())
        inner = [(f"{place}.{name}", v) for name, v in members if not name.startswith("__")]
        inner += [(f"{place}.__annotations__", lookup.annotations_of(value))]
    for spelling, held in inner if depth else ():
        if type(held) not in _DATA:
            yield from _code_in(spelling, held, module, depth - 1)


def _holders_in(name: str, module: Any) -> dict[int, str]:
    return {id(value): holder for holder, value in reversed(list(_members_of(name)))}


# A known library's defaults do not change, and to list them is a fifth of a repeated save's time.
_holders_in_library = functools.lru_cache(maxsize=1024)(_holders_in)


def _members_of(module: str) -> Iterator[tuple[str, Any]]:
    """The attributes of a module's classes, and the defaults of its functions and methods."""
    for name, owner in list(lookup.own_dict(sys.modules.get(module)).items()):
        if not callable(owner) or lookup.home_of(owner) != module:
            continue
        functions = {f"{module}:{name}": owner}
        for member_name, member in (
            list(lookup.own_dict(owner).items()) if lookup.is_class(owner) else ()
        ):
            holder = f"{module}:{name}.{member_name}"
            if isinstance(member, (types.FunctionType, classmethod, staticmethod)):
                functions[holder] = getattr(member, "__func__", member)
            else:
                yield holder, member
        for holder, function in functions.items():
            yield from (
                (f"{holder}({parameter})", value) for parameter, value in defaults_of(function)
            )
