"""Nested functions, as a site and the values of their cells: the way in and the way out."""

import ast
import importlib
import inspect
import sys
import types
from typing import Any

from ...._errors import UnsupportedError
from ...._format.graph import nodes
from ...._format.graph.rules import NAME
from ...reflect import lookup
from ...reflect.classes import HARMLESS_DUNDERS
from . import sites, source
from .sites import Site

_LABELS = ("__name__", "__qualname__", "__module__")


class Describer:
    """Describes the closures of one save."""

    def __init__(self) -> None:
        self._templates: dict[tuple[int, int], tuple[Any, Site, nodes.Closure]] = {}
        self._cell_numbers: dict[int, int] = {}

    def describe(self, function: types.FunctionType) -> nodes.Closure:
        code, key = function.__code__, (id(function.__code__), id(function.__globals__))
        if key not in self._templates:
            self._templates[key] = code, *_locate(function)
        _, site, template = self._templates[key]
        values = dict(sites.cells_of(function))
        imports = [
            (name, value.__name__)
            for name, value in values.items()
            if lookup.is_module(value) and site.imports(name, value.__name__)
        ]
        rebound = site.rebound_variables() if code.co_freevars else set()
        numbers = self._cell_numbers
        return nodes.Closure(
            template.site,
            template.fingerprint,
            template.alone,
            cells=[pair for pair in values.items() if pair[0] not in dict(imports)],
            defaults=source.defaults_of(function),
            attributes=_attributes(function, site),
            unset=[name for name in code.co_freevars if name not in values],
            imports=imports,
            shared=[
                (name, numbers.setdefault(id(cell), len(numbers) + 1))
                for name, cell in zip(code.co_freevars, function.__closure__ or ())
                if name in rebound and name not in dict(imports)
            ],
        )


def _locate(function: types.FunctionType) -> tuple[Site, nodes.Closure]:
    """Look the function up as a load would, and make sure that this finds it."""
    code, module = function.__code__, function.__globals__.get("__name__")
    site = sites.find(sys.modules.get(str(module)), sites.qualname_of(code))
    if site is None or not NAME.fullmatch(name := f"{site.module}:{site.qualname}"):
        raise UnsupportedError(
            f"the function {code.co_qualname}, which cannot be found again in {module}."
            " Define it with def at the top level of a module."
        )
    fingerprint = source.fingerprint(code, function.__globals__)
    is_there = any(
        candidate is code or (fingerprint and site.fingerprint(candidate) == fingerprint)
        for candidate in site.candidates
    )
    if not is_there or not (fingerprint or site.is_alone):
        raise UnsupportedError(
            f"the function {name}, whose source is missing or has changed since it was defined."
            " Restart the program, or define it with def at the top level of a module."
        )
    return site, nodes.Closure(name, fingerprint, site.is_alone)


def _attributes(function: types.FunctionType, site: Site) -> list[tuple[str, Any]]:
    code = function.__code__
    usual = (code.co_name, code.co_qualname, function.__globals__.get("__name__"))
    labels = [(n, v) for n, was in zip(_LABELS, usual) if (v := getattr(function, n)) != was]
    if lookup.package_of(site.module) == "jax":
        return labels  # its wrappers copy the private attributes of whatever lies innermost
    # What `functools.wraps` copied can be anything, and `fill` copies it again.
    copied = lookup.own_dict(function.__dict__.get("__wrapped__"))
    attributes = {
        name: value
        for name, value in function.__dict__.items()
        if name not in (*_LABELS, "__annotations__")
        and copied.get(name, lookup.ABSENT) is not value
    }
    for name in attributes:
        if type(name) is not str or not _may_set(name):
            raise UnsupportedError(f"the function {site.qualname}, with the attribute {name!r}.")
    return labels + list(attributes.items())


def _may_set(name: str) -> bool:
    return not name.startswith("__") or name in HARMLESS_DUNDERS - {"__annotations__"}


def choose(node: nodes.Closure, site: Site) -> types.CodeType | None:
    """The code that was saved. None if there is any doubt."""
    if node.alone and site.is_alone:
        return site.candidates[0]
    matches = [c for c in site.candidates if site.fingerprint(c) == node.fingerprint != ""]
    return matches[0] if len({code.co_freevars for code in matches}) == 1 else None


def differences(node: nodes.Closure, site: Site, code: types.CodeType) -> list[str]:
    stored = [name for name, _ in node.cells + node.imports] + node.unset
    found = [f"it now also reads {n!r}" for n in code.co_freevars if n not in stored]
    found += [f"it no longer reads {n!r}" for n in stored if n not in code.co_freevars]
    found += [f"it does not import {m} as {n!r}" for n, m in node.imports if not site.imports(n, m)]
    found += [f"it cannot have the attribute {n!r}" for n, _ in node.attributes if not _may_set(n)]
    for name, default in _new_defaults(node, site, code).items():
        if not isinstance(default, ast.Constant):
            found.append(f"its parameter {name!r} has a new default that is not a constant")
    return found


def _new_defaults(node: nodes.Closure, site: Site, code: types.CodeType) -> dict[str, Any]:
    definition = source.definition_of(code, site.module_globals) if node.alone else None
    written = source.written_defaults(definition) if definition else {}
    return {name: default for name, default in written.items() if name not in dict(node.defaults)}


def allocate(
    node: nodes.Closure, site: Site, code: types.CodeType, shared: dict[int, types.CellType]
) -> types.FunctionType:
    numbers = dict(node.shared)
    cells = tuple(
        shared.setdefault(numbers[name], types.CellType()) if name in numbers else types.CellType()
        for name in code.co_freevars
    )
    return types.FunctionType(code, site.module_globals, closure=cells)


def fill(function: types.FunctionType, node: nodes.Closure, site: Site) -> None:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    for name, value in node.cells:
        cells[name].cell_contents = value
    for name, module in node.imports:
        cells[name].cell_contents = importlib.import_module(module)
    defaults = {name: new.value for name, new in _new_defaults(node, site, code).items()}
    defaults |= dict(node.defaults)
    positional = []
    for name in reversed(code.co_varnames[: code.co_argcount]):
        if name not in defaults:
            break
        positional.append(defaults[name])
    keyword_only = [name for name, kind in source.parameters_of(code) if kind == "keyword_only"]
    function.__defaults__ = tuple(reversed(positional)) or None
    function.__kwdefaults__ = {n: defaults[n] for n in keyword_only if n in defaults} or None
    for name, value in node.attributes:
        if name == "__signature__" and not isinstance(value, inspect.Signature):
            raise TypeError("its __signature__ is not a signature")
        setattr(function, name, value)
    if not lookup.is_class(wrapped := function.__dict__.get("__wrapped__")):
        function.__dict__ = {**lookup.own_dict(wrapped), **function.__dict__}
