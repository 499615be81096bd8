"""A function's annotations, worked out again from its installed source."""

import __future__

import ast
import builtins
import types
from typing import Any

from . import source


def from_source(function: types.FunctionType) -> dict[str, Any]:
    """Those annotations that are made of globals, constants, subscripts and unions."""
    definition = source.definition_of(function.__code__, function.__globals__)
    if definition is None or isinstance(definition, ast.Lambda):
        return {}
    arguments = definition.args
    parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    parameters += filter(None, (arguments.vararg, arguments.kwarg))
    written = {p.arg: p.annotation for p in parameters} | {"return": definition.returns}
    are_text = function.__code__.co_flags & __future__.annotations.compiler_flag
    found = {}
    for name, tree in written.items():
        try:
            if tree is not None:
                found[name] = ast.unparse(tree) if are_text else _value(tree, function.__globals__)
        except (LookupError, TypeError, ValueError, AttributeError):
            continue  # it uses a local variable, or a call
    return found


def _value(tree: ast.expr, scope: dict[str, Any]) -> Any:
    match tree:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            return scope[name] if name in scope else vars(builtins)[name]
        case ast.Attribute(value=holder, attr=name):
            return getattr(_value(holder, scope), name)
        case ast.Subscript(value=holder, slice=index):
            return _value(holder, scope)[_value(index, scope)]
        case ast.Tuple(elts=items):
            return tuple(_value(item, scope) for item in items)
        case ast.List(elts=items):
            return [_value(item, scope) for item in items]
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _value(left, scope) | _value(right, scope)
    raise LookupError(type(tree).__name__)
