"""Whether code only reads one of the program's NumPy arrays, and lets no view of it escape."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

from ..libraries.library import words
from ..reflect import lookup

_SIZES = words("dtype ndim shape size")
_VIEWS = words("T imag real")
_METHODS_WITH_VIEWS = words("astype ravel reshape squeeze transpose")
_METHODS_WITH_COPIES = words("copy flatten item max mean min std sum tolist var")
_CONVERTERS = (len, float, int, bool)
# Their functions give JAX's arrays, which cannot be written to.
_COMPUTING_MODULES = tuple(
    f"{prefix}{module}"
    for prefix in ("jax.", "jax._src.")
    for module in ("image", "lax", "nn", "numpy", "random", "scipy")
)


def only_reads(
    node: ast.AST, parents: Mapping[ast.AST, ast.AST], value_of: Callable[[ast.AST], Any]
) -> bool:
    parent = parents[node]
    user = parents[parent] if isinstance(parent, ast.keyword) else parent
    if isinstance(user, ast.Call):
        callee = value_of(user.func)
        is_converter = any(callee is converter for converter in _CONVERTERS)
        return is_converter or lookup.home_of(callee).startswith(_COMPUTING_MODULES)
    if isinstance(parent, ast.Subscript):
        return node is parent.slice or only_reads(parent, parents, value_of)
    if isinstance(parent, ast.Attribute):
        call = parents[parent]
        if not (isinstance(call, ast.Call) and call.func is parent):
            is_read_view = parent.attr in _VIEWS and only_reads(parent, parents, value_of)
            return parent.attr in _SIZES or is_read_view
        is_read_view = parent.attr in _METHODS_WITH_VIEWS and only_reads(call, parents, value_of)
        return parent.attr in _METHODS_WITH_COPIES or is_read_view
    if isinstance(parent, ast.AugAssign):
        return node is parent.value
    return isinstance(parent, (ast.BinOp, ast.Compare, ast.FormattedValue, ast.UnaryOp))
