"""One level of any object: a node that holds its live children, a name, or an array."""

import contextlib
import io
import os
import sys
import types
import typing
from typing import Any

import jax
import numpy as np

from ..._arrays import jax_internals
from ..._errors import UnsupportedError
from ..._format import dtypes
from ..._format.graph import nodes
from ..._runtime.gc_pause import usual_collection
from ..._weights.lazy_array import LazyArray
from ..kinds import codecs, derived_classes, instances, pytrees, reductions, stand_ins, state_hooks
from ..kinds.codecs import recipes
from ..kinds.codecs.numpy_values import NDARRAY
from ..kinds.codecs.traced import linear_maps
from ..kinds.custom import USER_CODECS
from ..kinds.functions import guards
from ..kinds.kind import Describe, Description, Saving
from ..kinds.table import KINDS
from ..libraries import is_own, library_of, proxy_for, token_name
from ..reflect import contents, lookup
from ..reflect.classes import ClassLayout
from ..reflect.lookup import ABSENT

REGISTER = "Give its class a codec with pyjaxckpt.register."


class Describer:
    """Describes the objects of one save."""

    def __init__(self, saving: Saving | None = None) -> None:
        self.saving = saving or Saving()
        self.namer = self.saving.namer
        self.layouts = self.saving.layouts
        self._by_class: dict[type, Describe] = {}

    def describe(self, obj: Any) -> Description:
        cls = type(obj)
        if cls not in self._by_class:
            describe = self._describer_for(cls)
            has_hooks = state_hooks.hooks_of(cls) or recipes.has_own_recipe(cls)
            has_hooks = has_hooks or issubclass(cls, tuple(USER_CODECS))
            self._by_class[cls] = usual_collection()(describe) if has_hooks else describe
        return self._by_class[cls](obj)

    def may_leave_out(self, cls: type) -> bool:
        """Whether a class has its own say in which of an instance's attributes are stored."""
        hooks = state_hooks.hooks_of(cls)
        return bool(hooks and hooks.getstate) or recipes.has_own_recipe(cls)

    def _describer_for(self, cls: type) -> Describe:
        describe = stand_ins.describer_for(cls, self.saving)
        if describe:
            return describe
        for kind in KINDS.values():
            describe = kind.describer(cls, self.saving)
            if describe:
                return describe
        if cls in (np.ndarray, np.memmap) or _is_numpy_scalar(cls):
            return self._numpy_array
        if issubclass(cls, type):
            return lambda value: derived_classes.describe_class(value, self.saving)
        if cls is guards.Guarded:
            return lambda function: self.describe(guards.bare(function))
        if cls is typing.TypeVar:
            return _type_variable
        if issubclass(cls, jax.core.Tracer):
            return _refuse_tracer
        if cls is type(os.environ):
            return _refuse_environment
        if _is_program(cls):
            return _refuse_program
        if jax_internals.is_array_class(cls) or cls is LazyArray:
            return lambda array: None
        proxy = proxy_for(cls)
        if proxy:
            return lambda obj: self.describe(proxy(obj))
        token = token_name(cls)
        if token:
            return lambda obj: token
        layout = self.layouts[cls]
        if linear_maps.CODEC.handles(cls):
            return lambda function: self._linear_map_or_partial(function, layout)
        if layout.is_plain and recipes.has_own_recipe(cls):
            return lambda obj: self._name_of(obj, layout) or self._as_reduced(obj, layout)
        if not _may_have_name(layout):
            return lambda obj: self._instance(obj, layout)
        if not layout.is_plain or lookup.package_of(lookup.home_of(cls)) in sys.stdlib_module_names:
            return lambda obj: self._name_of(obj, layout) or self._instance(obj, layout)
        return self._describer_for_plain_class(layout)

    def _describer_for_plain_class(self, layout: ClassLayout) -> Describe:
        """Most instances are plainly no global and no decorator's work, and need no search."""
        is_known = _is_known(layout.cls) and layout.cls.__eq__ is object.__eq__
        library = library_of(lookup.home_of(layout.cls))
        global_ids = (
            self.namer.references.ids_of_globals(library.package) if library and is_known else ()
        )

        def describe(obj: Any) -> Description:
            own = lookup.own_dict(obj)
            is_doubtful = (
                id(obj) in global_ids or "__name__" in own or any(map(callable, own.values()))
            )
            name = self._name_of(obj, layout) if is_doubtful else None
            return name or instances.describe(obj, layout, self.saving)

        return describe

    def _numpy_array(self, array: Any) -> Description:
        if dtypes.name_of(array.dtype):
            return None
        return codecs.describe(codecs.for_value(array) or NDARRAY, array, self.saving)

    def _linear_map_or_partial(self, function: Any, layout: ClassLayout) -> Description:
        if linear_maps.is_linear_map(function):
            return codecs.describe(linear_maps.CODEC, function, self.saving)
        return self._name_of(function, layout) or self._instance(function, layout)

    def _instance(self, obj: Any, layout: ClassLayout) -> Description:
        if layout.is_plain:
            return instances.describe(obj, layout, self.saving)
        if layout.is_node:
            return self.by_hooks(obj)
        codec = codecs.for_value(obj)
        if codec:
            return codecs.describe(codec, obj, self.saving)
        if recipes.may_have_recipe(layout.cls) or recipes.has_own_recipe(layout.cls):
            with contextlib.suppress(UnsupportedError):
                return codecs.describe_by_recipe(obj, self.saving)
        raise UnsupportedError(_refusal(obj))

    def _as_reduced(self, obj: Any, layout: ClassLayout) -> Description:
        """Store nothing that the class's `__reduce__` leaves out."""
        try:
            kept = reductions.kept_attributes(obj, self.layouts)
            if kept is None:
                return self._by_own_recipe(obj)
        except UnsupportedError:
            if not self.saving.is_template:  # whose values may be abstract
                raise
            kept = layout.attributes_of(obj)
        if self.saving.is_template:
            live = layout.attributes_of(obj)
            self.saving.unsaved[id(obj)] = {n for n in live if kept.get(n, ABSENT) is not live[n]}
            kept = live
        return instances.describe(obj, layout, self.saving, kept)

    def _by_own_recipe(self, obj: Any) -> Description:
        try:
            return codecs.describe_by_recipe(obj, self.saving)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"a {type(obj).__qualname__} that only its __reduce__ can make again, and"
                f" that cannot be followed: {error}. {REGISTER}"
            ) from None

    def by_hooks(self, obj: Any) -> nodes.Pytree:
        return pytrees.describe(obj, self.layouts[type(obj)], self.saving)

    def _name_of(self, obj: Any, layout: ClassLayout) -> str | None:
        """A name for an instance that is code, or a constant of Python or of a known library.

        Any other may have changed since its module was imported, so it is stored by value.
        """
        name = self._name_of_function(obj, layout) if callable(obj) else None
        if name:
            return name
        if not _is_known(layout.cls):
            is_global = not layout.is_plain and _says_it_is_a_global(obj)
            return self.namer.of_singleton(obj) if is_global else None
        # Only where identity is all there is to compare can a copy give wrong answers.
        if layout.cls.__eq__ is not object.__eq__ and layout.cls.__module__ != "typing":
            return None
        name = self.namer.of_singleton(obj)
        return None if name and contents.holds_arrays(obj, self.layouts) else name

    def _name_of_function(self, obj: Any, layout: ClassLayout) -> str | None:
        """The name of what a decorator made of a function, or of a function written in C."""
        has_name = lookup.text_attribute(obj, "__name__") or layout.cls is np.ufunc
        if not layout.is_plain:
            name = self.namer.of(obj) if has_name else None
            return name or (self.namer.of_ufunc(obj) if layout.cls is np.ufunc else None)
        inner = lookup.decorated_function(obj)
        name = self.namer.of(obj) if has_name and (inner or _is_known(layout.cls)) else None
        name = name or (inner and lookup.plain_name(inner))
        if not name or contents.holds_arrays(obj, self.layouts):
            return None
        # A decorator of the program's own may count or remember, and its function can be found.
        is_own_wrapper = is_own(lookup.home_of(layout.cls)) and "__wrapped__" in lookup.own_dict(
            obj
        )
        data = (v for k, v in lookup.own_dict(obj).items() if k[:2] != "__" and not callable(v))
        return None if is_own_wrapper and any(value is not None for value in data) else name


def _may_have_name(layout: ClassLayout) -> bool:
    """False for the classes of most objects, which then need no search."""
    cls = layout.cls
    if issubclass(cls, types.ModuleType):
        return False
    is_callable = lookup.class_member(cls, "__call__") is not lookup.ABSENT
    return is_callable or not layout.is_plain or _is_known(cls)


def _is_known(cls: type) -> bool:
    home = lookup.home_of(cls)
    return bool(library_of(home)) or lookup.package_of(home) in sys.stdlib_module_names


def _says_it_is_a_global(obj: Any) -> bool:
    """Whether a class written in C declares, as `pickle` asks, that the object is only a name."""
    if lookup.class_member(type(obj), "__reduce__") is object.__reduce__:
        return False  # that one copies the object, and a copy of a file closes the original
    try:
        return type(obj.__reduce__()) is str
    except Exception:  # as it does for any object that it does not know
        return False


def _is_numpy_scalar(cls: type) -> bool:
    return issubclass(cls, np.generic) and cls.__module__ in ("numpy", "ml_dtypes")


def _type_variable(variable: Any) -> str:
    name = f"{variable.__module__}:{variable.__name__}"
    if lookup.find(name) is not variable:
        raise UnsupportedError(f"the type variable {variable}, which is not a global.")
    return name


def _is_program(cls: type) -> bool:
    """Whether the class is `Program` or `ProgramSpec`."""
    # By name, since programs are built on top of this layer.
    is_ours = lookup.package_of(lookup.home_of(cls)) == "pyjaxckpt"
    return is_ours and cls.__name__ in ("Program", "ProgramSpec")


def _refuse_program(program: Any) -> Description:
    raise UnsupportedError(
        "a program. Store it beside the tree, with save(..., programs={name: program})."
    )


def _refuse_environment(environment: Any) -> Description:
    raise UnsupportedError(
        "os.environ, which may hold secrets. Read the variables that you need into plain values."
    )


def _refuse_tracer(tracer: Any) -> None:
    raise UnsupportedError(
        "a tracer, which has no value. Save outside jit, grad and vmap, or from inside"
        " jax.experimental.io_callback."
    )


def _refusal(obj: Any) -> str:
    kind = f"{type(obj).__module__}.{type(obj).__qualname__}"
    if isinstance(obj, io.IOBase):
        return f"an open file ({kind}). {REGISTER}"
    if lookup.is_module(obj):
        return f"the module {obj.__name__}. Hold the functions that you need from it instead."
    if callable(obj) and type(obj).__module__ == "builtins":
        return f"{obj!r}, which has no name to be found by. Wrap it in a function of your own."
    return f"a {kind}, which has no data form. {REGISTER}"
