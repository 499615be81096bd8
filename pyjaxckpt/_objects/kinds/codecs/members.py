"""Methods of plain values, such as `vocabulary.get`, and the modules of array functions."""

import collections
import importlib
import random
import re
import string
import types
from typing import Any

import numpy as np

from ...._errors import UnsupportedError
from ...._format.graph.expressions import ARRAY_METHODS
from ...leaf_codec import LeafCodec, exactly, expect
from ...libraries.library import words
from ...reflect import lookup

_MODULES = words(
    """math numpy numpy.fft numpy.linalg jax.lax jax.nn jax.numpy jax.numpy.fft jax.numpy.linalg
    jax.random jax.scipy jax.scipy.linalg jax.scipy.special"""
)
_CONSTANT = (str, bytes, int, float, tuple, frozenset, re.Pattern, np.ufunc)
_MUTABLE = (
    *(dict, list, set, collections.Counter, collections.OrderedDict, collections.defaultdict),
    *(collections.deque, random.Random, np.random.Generator, np.random.RandomState),
)
_READERS = words("__contains__ __getitem__ count get index items keys values")
# These import a module, or take attributes, by a name among their arguments.
_TAKING_NAMES = words("decode encode format format_map")
_METHODS = (
    *(types.BuiltinMethodType, types.MethodWrapperType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType),
)


def _parts(method: Any) -> tuple[Any, str]:
    holder = method.__self__ if hasattr(method, "__self__") else method.__objclass__
    return holder, method.__name__


def only_reads(holder: Any, name: str) -> bool:
    """Whether a method of a listed value changes neither that value nor its arguments."""
    cls = holder if lookup.is_class(holder) else type(holder)
    return name in _READERS or (cls in _CONSTANT and name != "at")


def _is_listed(holder: Any, name: str) -> bool:
    if type(holder) is str and name == "format":
        fields = string.Formatter().parse(holder)
        return all(re.fullmatch(r"\w*", f or "") and "{" not in (s or "") for _, f, s, _ in fields)
    if name in _TAKING_NAMES or (name.startswith("_") and name not in _READERS):
        return False
    if type(holder) is np.ndarray:
        return name in ARRAY_METHODS or name in _READERS
    if lookup.is_class(holder):  # then the file would choose what it is applied to
        return holder in (*_CONSTANT, dict) and only_reads(holder, name)
    return type(holder) in (*_CONSTANT, *_MUTABLE)


def _make_member(holder: Any, name: Any) -> Any:
    method = getattr(holder, name) if _is_listed(holder, expect(name, str)) else None
    return expect(method, *_METHODS)


def _split_module(module: types.ModuleType) -> tuple[str]:
    if module.__name__ not in _MODULES:
        raise UnsupportedError(
            f"the module {module.__name__}. Hold the functions that you need from it instead."
        )
    return (module.__name__,)


def _make_module(name: Any) -> types.ModuleType:
    if expect(name, str) not in _MODULES:
        raise ValueError(f"{name[:80]!r} is not a listed module")
    return importlib.import_module(name)


CODECS = (
    LeafCodec(
        "member",
        exactly(*_METHODS),
        _parts,
        _make_member,
        accepts=lambda method: _is_listed(*_parts(method)),
    ),
    LeafCodec("module", exactly(types.ModuleType), _split_module, _make_module),
)
