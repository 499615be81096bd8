"""Callables that are made of other callables."""

import functools
import inspect
import operator
import types
from typing import Any

import jax

from ...._arrays import jax_internals
from ...._errors import UnsupportedError
from ...._runtime.cpython.objects import is_written_in_python, partial_sharing_keywords
from ...leaf_codec import LeafCodec, exactly, expect, expect_callable, expect_options
from ...reflect import lookup
from ...reflect.classes import ANNOTATIONS, ClassLayout
from .. import cached_hashes
from ..functions import guards

_CACHED = type(functools.cache(abs))
_JITTED = type(jax.jit(lambda: None))
_SPECIAL = frozenset(name for name in (*dir(dict), "__dict__") if name.startswith("__"))


def _split_partial(partial: "functools.partial[Any]") -> tuple[Any, ...]:
    # Annotations can be any object at all, and a call does not need them.
    attributes = {k: v for k, v in vars(partial).items() if k not in ANNOTATIONS}
    problem = _objection(attributes)
    if problem:
        raise UnsupportedError(f"a partial whose {problem}.")
    return partial.func, partial.args, partial.keywords, tuple(attributes.items())


def _objection(attributes: dict[str, Any], cls: type = functools.partial) -> str:
    layout = ClassLayout(cls) if attributes else None
    for name, value in attributes.items():
        problem = layout.objection(expect(name, str)) if layout else ""
        if problem:
            return f"attribute {name} {problem}"
        if name == "__signature__" and not isinstance(value, inspect.Signature):
            return "__signature__ is not a signature"
    return ""


def _make_partial(
    func: Any, args: Any, keywords: Any, pairs: Any, cls: type = functools.partial
) -> Any:
    attributes = dict(expect(pair, tuple) for pair in expect(pairs, tuple))
    problem = _objection(attributes, cls)
    if problem:
        raise TypeError(f"its {problem}")
    return partial_sharing_keywords(
        func, expect(args, tuple), expect(keywords, dict), attributes, cls
    )


def _is_partial_subclass(cls: type) -> bool:
    """One that is a pytree node is stored by its hooks."""
    if cls is functools.partial or not issubclass(cls, functools.partial):
        return False
    own = [base for base in cls.__mro__ if base not in functools.partial.__mro__]
    is_plain = all(is_written_in_python(base) and not vars(base).get("__slots__") for base in own)
    return is_plain and not jax_internals.is_pytree_node(cls)


def _split_subclass(partial: Any) -> tuple[Any, ...]:
    attributes = {k: v for k, v in vars(partial).items() if k not in ANNOTATIONS}
    fields = type(partial), partial.func, partial.args, partial.keywords
    cached_hashes.forget(
        partial, attributes, ClassLayout(type(partial)), lambda: _make_subclass(*fields, ())
    )
    for name, value in attributes.items():
        if "hash" in name and cached_hashes.is_one(partial, name, value):
            raise UnsupportedError("a partial whose cached hash would be wrong in another process.")
    return *fields, tuple(attributes.items())


def _make_subclass(cls: Any, func: Any, args: Any, keywords: Any, pairs: Any) -> Any:
    if not (lookup.is_class(cls) and _is_partial_subclass(cls)):
        raise TypeError("its class is not a subclass of functools.partial")
    return _make_partial(func, args, keywords, pairs, cls)


def _make_itemgetter(items: Any) -> Any:
    # Some containers give any attribute as an item. Keys such as "__key__" are ordinary, though.
    if any(isinstance(item, str) and item in _SPECIAL for item in expect(items, tuple)):
        raise ValueError("it reads a special attribute")
    return operator.itemgetter(*items)


def _split_jit(jitted: Any) -> tuple[Any, ...]:
    options = jax_internals.jit_options(jitted)
    if options is None:
        raise UnsupportedError(
            "a function jitted with shardings, a device or compiler options."
            " Save the plain function, and jit it after loading."
        )
    return jitted.__wrapped__, tuple(options.items())


def _make_jit(function: Any, pairs: Any) -> Any:
    return jax.jit(expect_callable(function), **expect_options(pairs, jax_internals.JIT_OPTIONS))


def _split_cache(cached: Any) -> tuple[Any, ...]:
    parameters = cached.cache_parameters()
    return cached.__wrapped__, parameters["maxsize"], parameters["typed"]


def _make_cache(function: Any, maxsize: Any, typed: Any) -> Any:
    decorate = functools.lru_cache(expect(maxsize, int, type(None)), expect(typed, bool))
    return decorate(expect_callable(function))


def _split_signature(signature: inspect.Signature) -> tuple[Any, ...]:
    return (
        tuple(
            (p.name, p.kind.name, *(() if p.default is p.empty else (p.default,)))
            for p in signature.parameters.values()
        ),
    )


def _make_signature(parameters: Any) -> inspect.Signature:
    kinds: Any = type(inspect.Parameter.KEYWORD_ONLY)
    empty = inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(
                expect(name, str), kinds[expect(kind, str)], default=(*default, empty)[0]
            )
            for name, kind, *default in (expect(p, tuple) for p in expect(parameters, tuple))
        ]
    )


CODECS = (
    LeafCodec("partial", exactly(functools.partial), _split_partial, _make_partial),
    LeafCodec(
        "partial_subclass",
        lambda cls: issubclass(cls, functools.partial),
        _split_subclass,
        _make_subclass,
        accepts=lambda partial: _is_partial_subclass(type(partial)),
    ),
    LeafCodec("method", exactly(types.MethodType), guards.unbind, guards.bind),
    LeafCodec(
        "itemgetter",
        exactly(operator.itemgetter),
        lambda getter: (getter.__reduce__()[1],),  # the only way to read its items
        _make_itemgetter,
    ),
    LeafCodec("jit", exactly(_JITTED), _split_jit, _make_jit, prefers_name=True),
    LeafCodec("lru_cache", exactly(_CACHED), _split_cache, _make_cache, prefers_name=True),
    LeafCodec("signature", exactly(inspect.Signature), _split_signature, _make_signature),
)
