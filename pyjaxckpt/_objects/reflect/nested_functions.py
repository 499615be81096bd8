"""Where a nested function sits in the installed code."""

import importlib
import inspect
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._runtime.cpython import bytecode
from . import lookup, private_names, source

_COMPREHENSION = re.compile(r"<(list|set|dict)comp>\.")  # part of a name on Python 3.11 alone
_SEARCH_LIMIT = 200


class Site(NamedTuple):
    """The functions that are written under one name."""

    qualname: str
    module_globals: dict[str, Any]
    candidates: list[types.CodeType]
    outer: types.CodeType

    @property
    def module(self) -> str:
        name = str(self.module_globals.get("__name__"))
        return lookup.MAIN if name == "__mp_main__" else name

    def fingerprint(self, code: types.CodeType) -> str:
        return source.fingerprint(code, self.module_globals)

    @property
    def is_alone(self) -> bool:
        return len(self.candidates) == 1 and self.candidates[0].co_name != "<lambda>"

    def rebound_variables(self) -> frozenset[str]:
        """The variables that an inner function assigns to, so that their sharing matters."""
        return bytecode.rebound_variables(self.outer)

    def imported_cells(self) -> list[tuple[str, str]]:
        """Each variable that the enclosing code binds by an import, with what it imports."""
        package = self.module_globals.get("__package__")
        codes = (self.outer, *bytecode.nested_codes(self.outer))
        return [pair for code in codes for pair in bytecode.imported_cells(code, package)]

    def imports(self, variable: str, module: str) -> bool:
        """Whether the enclosing code binds the variable by importing exactly this module."""
        wanted = variable, private_names.original(module)
        return any(
            (name, private_names.original(bound)) == wanted for name, bound in self.imported_cells()
        )

    def imported(self, module: str) -> types.ModuleType:
        """The module that an import statement gives here."""
        return importlib.import_module(private_names.as_seen_from(self.module, module))


def qualname_of(code: types.CodeType) -> str:
    return _COMPREHENSION.sub("", code.co_qualname)


def find(holder: Any, qualname: str) -> Site | None:
    """Find a nested function's site, by a name that is relative to a module, class or function."""
    owner_name, nested, rest = f".{qualname}".partition(".<locals>.")
    owner = lookup.follow(holder, owner_name[1:]) if owner_name else holder
    for function in functions_behind(owner) if nested else ():
        code = function.__code__
        if code.co_name == owner_name.rpartition(".")[2] or not owner_name:
            site = _site(f"{qualname_of(code)}.<locals>.{rest}", function.__globals__, code)
            if site.candidates:
                return site
    if lookup.is_class(holder):
        qualname = f"{holder.__qualname__}.{qualname}"
        holder = inspect.getmodule(holder)
    whole = source.module_code(lookup.own_dict(holder)) if lookup.is_module(holder) else None
    if whole is None:
        return None
    site = _site(qualname, lookup.own_dict(holder), whole)
    return site if site.candidates else None


def _site(qualname: str, module_globals: dict[str, Any], outer: types.CodeType) -> Site:
    candidates = [
        code
        for code in bytecode.nested_codes(outer)
        if qualname_of(code) == qualname and bytecode.is_function(code)
    ]
    return Site(qualname, module_globals, candidates if "<" in qualname else [], outer)


def functions_behind(owner: Any) -> Iterator[types.FunctionType]:
    """The function, and those that its decorators hold."""
    queue = [owner]
    seen: set[int] = set()
    for item in queue:
        if id(item) in seen or len(seen) > _SEARCH_LIMIT or lookup.is_class(item):
            continue
        seen.add(id(item))
        if type(item) is types.FunctionType:
            yield item
            queue += [value for _, value in cells_of(item) if callable(value)]
        elif isinstance(item, property):
            queue += [item.fget, item.fset]
        if not lookup.is_module(item):
            queue += filter(callable, lookup.own_dict(item).values())


def cells_of(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Each free variable that has a value."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            yield name, cell.cell_contents
        except ValueError:
            continue
