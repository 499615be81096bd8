"""SPEC.md, "Leaf codecs": values of well-known types, as named fields."""

from collections.abc import Sequence
from typing import Any

from ...._errors import UnsupportedError
from ...._format.graph import leaf_codecs, nodes
from ... import libraries
from ...leaf_codec import LeafCodec
from ...reflect import lookup
from .. import equality, static_functions
from ..kind import Describe, Description, Kind, Loading, Saving
from . import (
    array_variants,
    callables,
    getters,
    iterators,
    jax_values,
    made_subclasses,
    members,
    numpy_values,
    recipes,
    standard,
    traced,
    typing_values,
    weak_references,
)

_FILES = (
    *(standard, callables, getters, typing_values, weak_references, iterators, members),
    *(numpy_values, jax_values, array_variants, recipes, traced, libraries, made_subclasses),
)
BY_NAME: dict[str, LeafCodec] = {codec.name: codec for file in _FILES for codec in file.CODECS}

# A last field of this name is not the codec's own. It says which global the value is, if any.
_SAME_AS = "same_as"


@lookup.cached_by_class
def _handling(cls: type) -> tuple[LeafCodec, ...]:
    return tuple(codec for codec in BY_NAME.values() if codec.handles(cls))


def for_type(cls: type) -> LeafCodec | None:
    """The codec that takes every instance of a class."""
    return next((codec for codec in _handling(cls) if codec.accepts is None), None)


def for_value(value: Any) -> LeafCodec | None:
    """The codec that takes this value, though it may not take others of its class."""
    for codec in _handling(type(value)):
        if codec.accepts is None or codec.accepts(value):
            return codec
    return None


def describe(codec: LeafCodec, obj: Any, saving: Saving) -> nodes.Codec:
    names = leaf_codecs.FIELDS[codec.name]
    values = codec.split(obj)
    if codec.is_rehearsed:
        try:
            codec.make(*values)
        except (TypeError, ValueError, LookupError) as error:
            raise UnsupportedError(f"a {codec.name} that could not be loaded: {error}.") from None
    if names[-1] == _SAME_AS:
        values = (*values, saving.namer.of_any_global(obj))
    return _node(codec.variant(values) if codec.variant else codec.name, values)


def describe_by_recipe(obj: Any, saving: Saving) -> nodes.Codec:
    """A class's own recipe, once it has been seen to give the same object again."""
    reduction = recipes.REDUCTION
    fields = reduction.split(obj)

    def codec_for(value: Any) -> LeafCodec | None:
        cls = type(value)
        is_opaque = not saving.layouts[cls].is_plain and not lookup.is_class(value)
        has_recipe = recipes.has_own_recipe(cls) or (is_opaque and recipes.may_have_recipe(cls))
        return for_value(value) or (reduction if has_recipe else None)

    twin = recipes.twin_of(obj, fields)
    again = reduction.split(twin)
    if equality.difference(fields, again, saving.layouts, codec_for, same=(obj, twin)) is not None:
        raise UnsupportedError("its recipe does not give the same object again")
    short = recipes.short_fields(fields)
    return _node("recipe", short) if short else _node("reduction", fields)


def _node(name: str, values: Sequence[Any]) -> nodes.Codec:
    return nodes.Codec(name, list(zip(leaf_codecs.FIELDS[name], values, strict=True)))


def _describe_function(codec: LeafCodec, function: Any, saving: Saving) -> Description:
    """By its own name, else by its parts, else by any global that holds it."""
    try:
        return saving.namer.of(function) or describe(codec, function, saving)
    except UnsupportedError:
        name = saving.namer.of_any_global(function)
        if name is None or name.startswith(f"{lookup.MAIN}:"):  # a script's variables come and go
            raise
        return name


def _describer(cls: type, saving: Saving) -> Describe | None:
    codec = for_type(cls)
    if codec is None:
        return None
    describe_one = _describe_function if codec.prefers_name else describe
    return lambda value: describe_one(codec, value, saving)


def _make(node: nodes.Codec, loading: Loading) -> Any:
    codec = BY_NAME[node.codec]
    values = node.values()
    if node.fields[-1][0] != _SAME_AS:
        made = codec.make(*values, loading.budget) if codec.has_budget else codec.make(*values)
        if codec.asks_at_each_call:
            made.may_use = loading.trust.may_use
        return made
    *values, holder = values
    made = codec.make(*values)
    held = loading.find_holder(holder) if type(holder) is str else None
    return held if equality.difference(made, held, loading.layouts, for_value) is None else made


def _finish(made: Any, node: nodes.Codec, loading: Loading) -> Any:
    return static_functions.first_like(made, node, loading) if node.is_function else made


KIND = Kind(record=nodes.Codec, describer=_describer, make=_make, finish=_finish)
