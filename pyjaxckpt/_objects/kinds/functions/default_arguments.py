"""Give back a class's default initialiser, or the like, in place of an exact copy of it.

Functions compare by identity. So with a copy, a loaded `nn.Dense(4)` would not equal a new one.
"""

import collections
import types
from typing import Any

from ...._format.graph import nodes
from ...reflect import global_references, lookup, nested_functions
from ...reflect.contents import SCALARS
from .. import codecs, equality
from ..kind import Loading


def original_of(copy: types.FunctionType, node: nodes.Closure, loading: Loading) -> Any:
    """A default of one of the file's classes that equals this function, or else the function."""
    if node.shared or node.site in loading.objects:
        return copy
    if loading.default_functions is None:
        loading.default_functions = _default_functions(loading)
    for default in loading.default_functions.get(copy.__code__, ()):
        is_equal = equality.difference(copy, default, loading.layouts, codecs.for_value) is None
        if is_equal and all(_is_constant(value) for _, value in nested_functions.cells_of(default)):
            return default
    return copy


def _default_functions(loading: Loading) -> dict[types.CodeType, list[Any]]:
    found = collections.defaultdict(list)
    for cls in filter(lookup.is_class, loading.objects.values()):
        arguments = [
            value
            for _, value in global_references.defaults_of(lookup.class_member(cls, "__init__"))
        ]
        fields = [lookup.class_member(cls, name) for name in loading.layouts[cls].field_names]
        for value in arguments + fields:
            if type(value) is types.FunctionType:
                found[value.__code__].append(value)
    return found


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    is_plain_function = type(value) is types.FunctionType and not value.__closure__
    return type(value) in SCALARS or lookup.is_class(value) or is_plain_function
