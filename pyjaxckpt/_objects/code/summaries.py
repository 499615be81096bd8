"""What a definition's value is made of: plain data, the user's code, and libraries' settings."""

import argparse
import collections
import dataclasses
import decimal
import enum
import fractions
import functools
import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..._format.fingerprints import DEVICE
from ..._runtime.cpython.reads import uses_of
from ..libraries import adapter_for, has_role, is_own, library_of
from ..reflect import contents, lookup, nested_functions, source
from ..reflect.classes import ClassLayouts
from . import array_hashes, variables
from .own_code import cells_as_read, is_global_function, is_own_class, is_own_function, module_of

_FEW = 64
_SCALARS = frozenset(contents.SCALARS)
_SPELT = (range, slice, decimal.Decimal, fractions.Fraction, re.Pattern, np.dtype, np.generic)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_MAPPINGS = (dict, types.MappingProxyType)
_COLLECTIONS = (*_MAPPINGS, list, tuple, set, frozenset, collections.deque)
_HELD_BY_DESCRIPTORS = ("__wrapped__", "__func__", "fget", "fset", "fdel")


class Mode(enum.Enum):
    PORTABLE = enum.auto()  # the user's own data
    EXACT = enum.auto()  # settings inside a library's object, which a new release may lay out anew
    SEARCH = enum.auto()  # state that is not hashed, and only searched for the user's code


@dataclasses.dataclass
class Summary:
    portable: list[str] = dataclasses.field(default_factory=list)
    exact: list[str] = dataclasses.field(default_factory=list)
    context: set[str] = dataclasses.field(default_factory=set)  # what `exact` depends on
    # The user's functions that are a part of it, as a lambda or a decorated function is.
    functions: list[types.FunctionType] = dataclasses.field(default_factory=list)
    # The user's classes and functions that it refers to, which have summaries of their own.
    referred: list[Any] = dataclasses.field(default_factory=list)


def summarise(
    value: Any, label_of: Callable[[Any], str], layouts: ClassLayouts, mode: Mode = Mode.PORTABLE
) -> Summary:
    """`label_of` names one of the user's classes or functions, wherever it is written."""
    return _Walk(value, label_of, layouts).run(mode)


def library_label(value: Any) -> str:
    """A name for a library's module, class or function that outlasts its moves. Else empty."""
    if lookup.is_module(value):
        name = module_of(lookup.own_dict(value))
        return "" if is_own(name) else name
    name = value.__name__ if type(value) is np.ufunc else lookup.text_attribute(value, "__name__")
    home = lookup.home_of(value)
    is_nested = "<" in lookup.plain_name(value)
    if not (callable(value) and name) or is_nested or is_own(home):
        return ""
    return f"{lookup.package_of(home)}:{name}"


class _Walk:
    def __init__(self, root: Any, label_of: Callable[[Any], str], layouts: ClassLayouts) -> None:
        self._root = root
        self._label_of = label_of
        self._layouts = layouts
        self._summary = Summary()
        self._queue: list[tuple[Any, Mode]] = []
        self._wrapped: list[types.FunctionType] = []

    def run(self, first_mode: Mode) -> Summary:
        self._queue.append((self._root, first_mode))
        numbers: dict[int, int] = {}
        for value, mode in self._queue:
            if type(value) in _SCALARS or _is_flat_tuple(value):
                self._note_scalar(value, mode)  # Python may share these at its own whim
            elif id(value) in numbers:
                self._note(f"again {numbers[id(value)]}", mode)
            else:
                numbers[id(value)] = len(self._summary.portable)
                self._visit(value, mode)
        # The order in which a library holds them is its own affair.
        distinct = {function.__code__: function for function in self._wrapped}
        self._summary.functions += sorted(distinct.values(), key=lambda f: f.__code__.co_qualname)
        return self._summary

    def _note(self, token: str, mode: Mode) -> None:
        if token and mode is not Mode.SEARCH:
            (self._summary.exact if mode is Mode.EXACT else self._summary.portable).append(token)

    def _enter(self, values: Iterable[Any], mode: Mode) -> None:
        self._queue += [(value, mode) for value in values]

    def _note_scalar(self, value: Any, mode: Mode) -> None:
        for item in value if type(value) is tuple else [value]:
            # A library's longer strings are docstrings, file names and the like.
            if mode is Mode.PORTABLE or type(item) is not str or item.isidentifier():
                self._note(hex(item) if type(item) is int else ascii(item), mode)
        if type(value) is tuple:
            self._note(f"tuple {len(value)}", mode)

    def _visit(self, value: Any, mode: Mode) -> None:
        cls = type(value)
        if is_own_class(value) or (is_global_function(value) and value is not self._root):
            self._refer_to(value, mode)
        elif is_own_function(value):
            self._visit_own_function(value, mode)
        elif lookup.is_class(value) or lookup.is_module(value):
            self._note(library_label(value), mode)
            self._visit_derived_class(value, mode)
        elif isinstance(value, contents.ARRAYS):
            self._visit_array(value, mode)
        elif isinstance(value, enum.Enum):
            self._enter([cls, value._name_], mode)
        elif isinstance(value, _SPELT):
            self._note(ascii(value.item() if isinstance(value, np.generic) else value), mode)
        elif cls in (functools.partial, functools.partialmethod):
            self._enter([value.func, value.args, *sorted(value.keywords.items())], mode)
        elif cls is types.MethodType:
            self._enter([value.__func__, value.__self__], mode)
        elif is_own_class(cls) or cls in _NAMESPACES:
            self._visit_own_instance(value, mode)
        elif isinstance(value, _COLLECTIONS) and not hasattr(cls, "_fields"):
            is_state = mode is Mode.EXACT and not _may_be_settings(value)
            self._visit_collection(value, Mode.SEARCH if is_state else mode)
        else:
            self._visit_library_object(value, mode)

    def _refer_to(self, definition: Any, mode: Mode) -> None:
        self._summary.referred.append(definition)
        if mode is Mode.PORTABLE or not lookup.is_class(definition):
            self._note(self._label_of(definition), mode)

    def _visit_own_function(self, function: types.FunctionType, mode: Mode) -> None:
        (self._summary.functions if mode is Mode.PORTABLE else self._wrapped).append(function)
        scope = function.__globals__
        held = [*source.defaults_of(function), *cells_as_read(function)]
        for name, value in held:
            # Those of a decorated function count wherever the decorator keeps it.
            is_state = name == "__class__" or variables.is_changed_local(scope, name, value)
            self._enter([value], Mode.SEARCH if is_state else Mode.PORTABLE)
        for name, value in vars(function).items():
            is_setting = type(value) in _SCALARS and not name.startswith("_")
            is_setting = is_setting and not variables.is_changed_attribute(scope, name)
            self._enter([value], Mode.PORTABLE if is_setting else Mode.SEARCH)

    def _visit_derived_class(self, cls: Any, mode: Mode) -> None:
        """A library may have made it from one of the user's, as `nn.remat(Block)` does."""
        bases = list(filter(is_own_class, cls.__mro__)) if lookup.is_class(cls) else []
        self._enter(bases, mode)
        if bases and mode is not Mode.SEARCH:
            methods = (m for n, m in vars(cls).items() if n == "__call__" or not n.startswith("_"))
            self._enter(filter(callable, methods), Mode.EXACT)

    def _visit_array(self, array: Any, mode: Mode) -> None:
        if mode is not Mode.SEARCH:
            hashes = array_hashes.hashes_of(array)
            self._note(hashes.portable, mode)
            if hashes.exact:
                self._summary.exact.append(hashes.exact)
                self._summary.context.update(("jax", "numpy", DEVICE))

    def _visit_collection(self, collection: Any, mode: Mode) -> None:
        kind: Any = next(kind for kind in _COLLECTIONS if isinstance(collection, kind))
        items = list(kind.__iter__(collection))
        self._note(f"{kind.__name__} {len(items)}", mode)
        if kind in _MAPPINGS:
            items += kind.values(collection)
        if kind in (set, frozenset):  # their order differs between processes
            self._enter(sorted(item for item in items if type(item) is str), mode)
            self._enter(sorted(item for item in items if type(item) in (int, float)), mode)
            self._enter((item for item in items if type(item) not in _SCALARS), Mode.SEARCH)
        else:
            self._enter_items(items, mode)

    def _enter_items(self, items: list[Any], mode: Mode) -> None:
        if len(items) > _FEW and {str, float, bool, int}.issuperset(map(type, items)):
            self._note(ascii(items), mode)  # such as a vocabulary
        else:
            self._enter(items, mode)

    def _visit_own_instance(self, obj: Any, mode: Mode) -> None:
        cls = type(obj)
        self._enter([cls], mode)
        layout = self._layouts[cls]
        scope = lookup.own_dict(sys.modules.get(lookup.home_of(cls))) if is_own_class(cls) else {}
        attributes = self._attributes_of(obj)
        # In the order of the fields, whose names `formerly` may change.
        for name in [*layout.field_names, *sorted(attributes.keys() - layout.field_names, key=str)]:
            is_state = layout.is_lazy(name) or variables.is_changed_attribute(scope, str(name))
            self._enter([attributes.get(name)], Mode.SEARCH if is_state else mode)
        if isinstance(obj, _COLLECTIONS):
            self._visit_collection(obj, mode)

    def _attributes_of(self, obj: Any) -> dict[str, Any]:
        attributes = self._layouts[type(obj)].attributes_of(obj)
        adapter = adapter_for(type(obj))
        if adapter:
            adapter.prepare(obj, attributes)
        return {name: value for name, value in attributes.items() if not str(name).startswith("__")}

    def _visit_library_object(self, obj: Any, mode: Mode) -> None:
        cls = type(obj)
        label = library_label(obj)
        is_frozen = _is_frozen(cls)
        is_wrapper = callable(obj) or hasattr(cls, "__get__")
        # Which wrappers lie around the user's functions changes from release to release.
        is_public = lookup.is_public(cls.__name__) and not is_wrapper
        self._note(label or (library_label(cls) if is_public else ""), mode)
        if label and lookup.find(lookup.plain_name(obj)) is obj:
            return
        if not is_frozen and cls is not types.FunctionType:
            self._visit_arrays_of(obj, mode)
        if not (is_frozen or is_wrapper):
            return
        is_function = cls is types.FunctionType
        library = library_of(module_of(obj.__globals__) if is_function else lookup.home_of(cls))
        inner_mode = Mode.EXACT if library and mode is not Mode.SEARCH else Mode.SEARCH
        if library and inner_mode is Mode.EXACT:
            self._summary.context.add(library.package)
            self._note(obj.__code__.co_qualname if is_function else cls.__name__, inner_mode)
        self._enter(self._held_by(obj), inner_mode)

    def _visit_arrays_of(self, obj: Any, mode: Mode) -> None:
        """Add the data of a sparse matrix or a spline. An NNX variable is there to be changed."""
        own = lookup.own_dict(obj)
        arrays = [
            own[name] for name in sorted(own, key=str) if isinstance(own[name], contents.ARRAYS)
        ]
        if arrays and mode is not Mode.SEARCH and not has_role(type(obj), "reference"):
            self._summary.context.add(lookup.package_of(lookup.home_of(type(obj))))
            self._enter(arrays, Mode.EXACT)

    def _held_by(self, obj: Any) -> list[Any]:
        if type(obj) is types.FunctionType:
            state = uses_of(obj.__code__).assigned_cells if obj.__closure__ else ()
            cells = (value for name, value in nested_functions.cells_of(obj) if name not in state)
            return [*cells, vars(obj).get("__wrapped__")]
        held = [*self._attributes_of(obj).values(), *(obj if isinstance(obj, tuple) else ())]
        for name in _HELD_BY_DESCRIPTORS:
            member = lookup.class_member(type(obj), name)
            is_slot = (
                type(member) is types.MemberDescriptorType and type(obj).__module__ == "builtins"
            )
            held.append(member.__get__(obj) if is_slot else lookup.own_dict(obj).get(name))
        return held


def _may_be_settings(collection: Any) -> bool:
    """A library keeps its arguments in tuples and keywords, and its caches in other containers."""
    is_keywords = type(collection) is dict and all(type(key) is str for key in collection)
    return is_keywords or isinstance(collection, (tuple, frozenset))


def _is_flat_tuple(value: Any) -> bool:
    return type(value) is tuple and _SCALARS.issuperset(map(type, value))


def _is_frozen(cls: type) -> bool:
    parameters = lookup.class_member(cls, "__dataclass_params__")
    return (
        getattr(parameters, "frozen", False)
        or issubclass(cls, tuple)
        or has_role(cls, "plain_hooks")
    )
