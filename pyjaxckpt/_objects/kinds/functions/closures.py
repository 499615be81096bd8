"""Nested functions, as a place in installed code and the values of their variables."""

import ast
import inspect
import sys
import types
from typing import Any

from msgspec import structs

from ...._errors import UnsupportedError
from ...._format.graph import nodes
from ...._format.graph.rules import NAME
from ...libraries import library_of
from ...reflect import lookup, nested_functions, source
from ...reflect.classes import ANNOTATIONS, HARMLESS_DUNDERS
from ...reflect.nested_functions import Site
from ..kind import FITS, Fit, Kind, Loading, Saving
from . import global_values, held_functions

_LABELS = ("__name__", "__qualname__", "__module__")


def describe(function: types.FunctionType, saving: Saving) -> nodes.Closure:
    if saving.is_template:
        return _describe_for_copying(function)
    code = function.__code__
    key = id(code), id(function.__globals__)
    if key not in saving.sites:
        saving.sites[key] = code, *_locate(function)
    _, site, template = saving.sites[key]
    values = dict(nested_functions.cells_of(function))
    imports = {
        name: value.__name__
        for name, value in values.items()
        if lookup.is_module(value) and site.imports(name, value.__name__)
    }
    rebound = site.rebound_variables() if code.co_freevars else set()
    return structs.replace(
        template,
        cells=[(name, value) for name, value in values.items() if name not in imports],
        defaults=source.defaults_of(function),
        attributes=_attributes(function, site),
        unset=[name for name in code.co_freevars if name not in values],
        imports=list(imports.items()),
        shared=[
            (name, saving.number_of(cell))
            for name, cell in zip(code.co_freevars, function.__closure__ or ())
            if name in rebound and name not in imports
        ],
    )


def _describe_for_copying(function: types.FunctionType) -> nodes.Closure:
    """Describe a function whose copy will share its code, and so need not be found by its site."""
    return nodes.Closure(
        f"{function.__globals__.get('__name__')}:{function.__code__.co_qualname}",
        cells=list(nested_functions.cells_of(function)),
        defaults=source.defaults_of(function),
        attributes=[pair for pair in vars(function).items() if type(pair[0]) is str],
    )


def _locate(function: types.FunctionType) -> tuple[Site, nodes.Closure]:
    """Look the function up as a load would, and make sure that this finds it."""
    code = function.__code__
    module = function.__globals__.get("__name__")
    site = nested_functions.find(sys.modules.get(str(module)), nested_functions.qualname_of(code))
    name = f"{site.module}:{site.qualname}" if site else ""
    if site is None or not NAME.fullmatch(name):
        raise UnsupportedError(
            f"the function {code.co_qualname}, which cannot be found again in"
            f" {module or 'any module'}."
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
    labels = [
        (n, getattr(function, n)) for n, was in zip(_LABELS, usual) if getattr(function, n) != was
    ]
    library = library_of(site.module)
    if library and library.copies_attributes:
        return labels
    # What `functools.wraps` copied can be anything, and `_fill` copies it again.
    copied = lookup.own_dict(function.__dict__.get("__wrapped__"))
    attributes = {
        name: value
        for name, value in function.__dict__.items()
        if name not in (*_LABELS, *ANNOTATIONS) and copied.get(name, lookup.ABSENT) is not value
    }
    for name in attributes:
        if type(name) is not str or not _may_set(name):
            raise UnsupportedError(f"the function {site.qualname}, with the attribute {name!r}.")
    return labels + list(attributes.items())


def _may_set(name: str) -> bool:
    return not name.startswith("__") or name in HARMLESS_DUNDERS - {"__annotations__"}


def code_of(node: nodes.Closure, loading: Loading) -> types.CodeType | None:
    """The code that was saved, or None if there is any doubt about which it is."""
    site = loading.sites[node.site]
    key = node.site, node.fingerprint, node.alone
    if node.alone and site.is_alone:
        return site.candidates[0]
    if key not in loading.codes:
        matches = [c for c in site.candidates if site.fingerprint(c) == node.fingerprint]
        is_certain = node.fingerprint and len({code.co_freevars for code in matches}) == 1
        loading.codes[key] = matches[0] if is_certain else None
    return loading.codes[key]


def _compare(node: nodes.Closure, loading: Loading) -> Fit:
    if node.site in loading.objects:  # `rename` gave a function to use in its place
        return FITS
    code = code_of(node, loading)
    if code is None:
        return Fit(["no function there is the one that was saved: it was edited or removed"])
    site = loading.sites[node.site]
    changed = global_values.changes(node, code, site.module_globals, loading.layouts)
    return Fit(_differences(node, site, code), changed_globals=changed)


def _differences(node: nodes.Closure, site: Site, code: types.CodeType) -> list[str]:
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


def _allocate(node: nodes.Closure, loading: Loading) -> Any:
    if node.site in loading.objects:
        return loading.objects[node.site]
    code = code_of(node, loading)
    numbers = dict(node.shared)
    shared = loading.shared_cells
    assert code is not None  # the comparison has found it
    cells = tuple(
        shared.setdefault(numbers[name], types.CellType()) if name in numbers else types.CellType()
        for name in code.co_freevars
    )
    site = loading.sites[node.site]
    function = types.FunctionType(code, site.module_globals, closure=cells)
    _set_defaults(function, node, site)  # a wrapper on the same cycle reads its signature
    return function


def _fill(function: types.FunctionType, node: nodes.Closure, loading: Loading) -> None:
    if node.site in loading.objects:
        return
    site = loading.sites[node.site]
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    for name, value in node.cells:
        cells[name].cell_contents = value
    for name, module in node.imports:
        cells[name].cell_contents = site.imported(module)
    _set_defaults(function, node, site)
    for name, value in node.attributes:
        if name == "__signature__" and not isinstance(value, inspect.Signature):
            raise TypeError("its __signature__ is not a signature")
        setattr(function, name, value)
    wrapped = function.__dict__.get("__wrapped__")
    if not lookup.is_class(wrapped):
        function.__dict__ = {**lookup.own_dict(wrapped), **function.__dict__}


def _set_defaults(function: types.FunctionType, node: nodes.Closure, site: Site) -> None:
    code = function.__code__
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


# The describer of lambdas chooses among all the forms of a function, and so calls `describe`.
KIND = Kind(
    record=nodes.Closure,
    compare=_compare,
    make=_allocate,
    fill=_fill,
    finish=held_functions.original_of,
)
