"""One level of any object: a node that holds its live children, a name, or an array."""

import io
import logging
import typing
from typing import Any

import jax
import numpy as np

from ..._arrays import jax_internals
from ..._errors import UnsupportedError
from ..._format import dtypes
from ..._format.graph import nodes
from ..kinds import codecs, instances, pytrees
from ..kinds.codecs.numpy_values import NDARRAY
from ..kinds.kind import Describe, Description, Saving
from ..kinds.table import KINDS
from ..reflect import lookup

_REGISTER = "Give its class a codec with pyjaxckpt.register."


class Describer:
    """Describes the objects of one save."""

    def __init__(self) -> None:
        self.saving = Saving()
        self.namer, self.layouts = self.saving.namer, self.saving.layouts
        self._by_class: dict[type, Describe] = {}

    def describe(self, obj: Any) -> Description:
        cls = type(obj)
        if cls not in self._by_class:
            self._by_class[cls] = self._describer_for(cls)
        return self._by_class[cls](obj)

    def _describer_for(self, cls: type) -> Describe:
        for kind in KINDS.values():
            describe = kind.describer(cls, self.saving)
            if describe:
                return describe
        if cls in (np.ndarray, np.memmap) or _is_numpy_scalar(cls):
            return lambda a: None if dtypes.name_of(a.dtype) else codecs.describe(NDARRAY, a)
        if issubclass(cls, type):
            return self.namer.of_class
        if cls is typing.TypeVar:
            return _type_variable
        if issubclass(cls, jax.core.Tracer):
            return _refuse_tracer
        if jax_internals.is_jaxpr_class(cls):
            return _refuse_jaxpr
        if issubclass(cls, logging.Logger):
            return _refuse_logger
        if jax_internals.is_array_class(cls):
            return lambda array: None
        return self._instance

    def _instance(self, obj: Any) -> Description:
        cls = type(obj)
        layout = self.layouts[cls]
        name = self._name_of_instance(obj)
        if name:
            return name
        if layout.is_plain:
            return instances.describe(obj, layout, self.namer.of_class(cls))
        if layout.is_node:
            return self.by_hooks(obj)
        raise UnsupportedError(_refusal(obj))

    def by_hooks(self, obj: Any) -> nodes.Pytree:
        return pytrees.describe(obj, self.layouts[type(obj)], self.namer.of_class(type(obj)))

    def _name_of_instance(self, obj: Any) -> str | None:
        cls = type(obj)
        if lookup.is_module(obj):
            return None
        is_function = callable(obj) and (lookup.text_attribute(obj, "__name__") or cls is np.ufunc)
        if is_function and (name := self.namer.of(obj)):
            return name
        # Only where identity is all there is to compare can a copy give wrong answers.
        if cls.__eq__ is not object.__eq__ and cls.__module__ != "typing":
            return None
        name = self.namer.of_singleton(obj)
        values = lookup.own_dict(obj).values()
        return (
            None if name and any(isinstance(v, (jax.Array, np.ndarray)) for v in values) else name
        )


def _is_numpy_scalar(cls: type) -> bool:
    return issubclass(cls, np.generic) and cls.__module__ in ("numpy", "ml_dtypes")


def _type_variable(variable: Any) -> str:
    name = f"{variable.__module__}:{variable.__name__}"
    if lookup.find(name) is not variable:
        raise UnsupportedError(f"the type variable {variable}, which is not a global.")
    return name


def _refuse_tracer(tracer: Any) -> None:
    raise UnsupportedError(
        "a tracer, which has no value. Save outside jit, grad and vmap, or from inside"
        " jax.experimental.io_callback."
    )


def _refuse_jaxpr(jaxpr: Any) -> None:
    raise UnsupportedError("a jaxpr, which is a program and has no data form.")


def _refuse_logger(logger: Any) -> None:
    raise UnsupportedError("a logger, which leads to every other logger and to their open files.")


def _refusal(obj: Any) -> str:
    kind = f"{type(obj).__module__}.{type(obj).__qualname__}"
    if isinstance(obj, io.IOBase):
        return f"an open file ({kind}). {_REGISTER}"
    if lookup.is_module(obj):
        return f"the module {obj.__name__}. Hold the functions that you need from it instead."
    if callable(obj) and type(obj).__module__ == "builtins":
        return f"{obj!r}, which has no name to be found by. Wrap it in a function of your own."
    return f"a {kind}, which has no data form. {_REGISTER}"
