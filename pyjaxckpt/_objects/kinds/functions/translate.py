"""SPEC.md, "Expressions": a lambda's syntax tree as data."""

import ast
import types
from typing import Any

from ...._format import limits, scalars
from ...._format.graph import expressions, nodes
from ...._format.graph.nodes import Expression, Ref
from ...._runtime.cpython import straight_line
from ...reflect import lookup, source, syntax
from ...reflect.lookup import ABSENT
from ..codecs.getters import MethodGetter
from ..kind import Saving
from .surroundings import DoesNotFit, Surroundings

_OPERATORS: dict[type, str] = {
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not"},
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.And: "and"},
    **{ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "bitand", ast.BitOr: "bitor"},
    **{ast.BitXor: "bitxor", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le"},
    **{ast.Gt: "gt", ast.GtE: "ge", ast.Is: "is", ast.IsNot: "is_not", ast.In: "in"},
    **{ast.NotIn: "not_in", ast.Or: "or"},
}


def translate(function: types.FunctionType, saving: Saving) -> tuple[nodes.Lambda, list[str]]:
    """Write a lambda as an expression, without running anything that it reads.

    Also returns the attributes that it calls on unknown values. Those must not be methods.
    """
    code = function.__code__
    definition = source.definition_of(code, function.__globals__)
    body = _result_of(definition) if definition else straight_line.recover(code)
    if body is None:
        raise DoesNotFit("branches or builds text, and has no source that matches it")
    parameters = source.parameters_of(code)
    surroundings = Surroundings(function, saving.layouts)
    translator = _Translator(surroundings)
    tree = translator.translate(body, frozenset(name for name, _ in parameters), 1)
    shared = [name for name in surroundings.rebound if name in translator.captures]
    node = nodes.Lambda(
        [nodes.Parameter(name, kind) for name, kind in parameters],  # type: ignore[arg-type]
        tree,
        list(translator.captures.items()),
        source.defaults_of(function),
        [(name, saving.number_of(surroundings.rebound[name])) for name in shared],
    )
    return node, translator.doubtful


def _result_of(definition: Any) -> ast.expr | None:
    """The one expression that a function consists of."""
    match syntax.body_of(definition):
        case [ast.expr() as result] | [ast.Return(value=ast.expr() as result)]:
            return result
        case [ast.Expr(ast.Constant()), ast.Return(value=result)]:
            return result
    return None


class _Translator:
    def __init__(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings
        self.captures: dict[str, Any] = {}
        self.doubtful: list[str] = []

    def translate(self, node: Any, bound: frozenset[str], depth: int) -> Expression:
        if depth > limits.NESTING - 2:
            raise DoesNotFit("is nested too deeply")

        def form(op: str, *args: Any, **members: Any) -> Expression:
            return Expression(
                op, [self.translate(arg, bound, depth + 1) for arg in args], **members
            )

        outer = self._surroundings.find(node, bound)
        if outer is not None and outer.way == "captured":
            return self._capture(outer.name, outer.value)
        if outer is not None and outer.way == "method":
            getter = self._capture(outer.name, MethodGetter(node.attr, outer.value))
            return Expression("call", [getter, self.translate(node.value, bound, depth + 1)])
        match node:
            case None:
                return Expression("const", value=None)
            case ast.Constant(value=tuple(items)):
                return form("tuple", *map(ast.Constant, items))
            case ast.Constant(value=value):
                return self._constant(value)
            case ast.Name(id=name):
                return Expression("var", name=name)
            case ast.Attribute(value=holder, attr=name) if not name.startswith("__"):
                return form("attr", holder, name=name)
            case ast.Subscript(value=holder, slice=index):
                return form("item", holder, index)
            case ast.Slice():
                return form("slice", node.lower, node.upper, getattr(node, "step", None))
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return form(type(node).__name__.lower(), *items)
            case ast.Dict(keys=keys, values=values) if None not in keys:
                return form("dict", *(item for pair in zip(keys, values) for item in pair))
            case ast.Starred(value=items):
                return form("star", items)
            case ast.keyword(arg=name, value=value):
                return form("keyword", value, name=name) if name else form("star_star", value)
            case ast.UnaryOp(op=op, operand=operand):
                return form(_OPERATORS[type(op)], operand)
            case ast.BinOp(left=left, op=op, right=right):
                return form(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op=op, values=values):
                return form(_OPERATORS[type(op)], *values)
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return form(_OPERATORS[type(op)], left, right)
            case ast.Compare(left=left, ops=ops, comparators=[*middle, last]) if all(
                isinstance(operand, (ast.Name, ast.Constant)) for operand in middle
            ):  # each is evaluated twice here, which only these can afford
                links = zip([left, *middle], ops, [*middle, last])
                return form("and", *(ast.Compare(a, [op], [b]) for a, op, b in links))
            case ast.IfExp(test=test, body=then, orelse=otherwise):
                return form("if", test, then, otherwise)
            case ast.Call(func=callee, args=args, keywords=keywords):
                if isinstance(callee, ast.Attribute):
                    outer = self._surroundings.find(callee, bound)
                    is_unknown = outer is None or (
                        outer.value is ABSENT and outer.way == "attribute"
                    )
                    if is_unknown and callee.attr in expressions.METHODS:
                        return form("method", callee.value, *args, *keywords, name=callee.attr)
                    if is_unknown:
                        self.doubtful.append(callee.attr)
                return form("call", callee, *args, *keywords)
            case ast.ListComp(elt=element, generators=loops):
                return form("list", ast.Starred(ast.GeneratorExp(element, loops)))
            case ast.GeneratorExp(elt=element, generators=[loop]) if not loop.is_async:
                return self._loop(element, loop, bound, depth)
            case ast.Lambda(args=arguments, body=body) if _is_simple(arguments):
                names = [argument.arg for argument in arguments.args]
                inner = self.translate(body, bound.union(names), depth + 1)
                return Expression("lambda", [inner], names=names)
        raise DoesNotFit(f"uses syntax that expressions lack ({type(node).__name__})")

    def _loop(self, element: Any, loop: Any, bound: frozenset[str], depth: int) -> Expression:
        is_single = isinstance(loop.target, ast.Name)
        targets = [loop.target] if is_single else getattr(loop.target, "elts", None)
        names = [target.id for target in targets or () if isinstance(target, ast.Name)]
        if not targets or len(set(names)) < len(targets):
            raise DoesNotFit("has a comprehension with a nested target")
        args = [self.translate(loop.iter, bound, depth + 1)]
        args += [self.translate(x, bound.union(names), depth + 1) for x in (element, *loop.ifs)]
        if is_single:
            return Expression("for", args, name=names[0])
        return Expression("for_each", args, names=names)

    def _constant(self, value: Any) -> Expression:
        kind = type(value)
        if kind is float:
            return Expression("const", value=Ref(float=scalars.spell_float(value)))
        if (
            value is None
            or kind is bool
            or (kind is int and abs(value) <= limits.SAFE_INTEGER)
            or (kind is str and scalars.is_unicode(value))
        ):
            return Expression("const", value=value)
        if kind is types.CodeType:
            raise DoesNotFit("defines another function, and has no source that matches it")
        return self._capture(f"constant {len(self.captures)}", value)

    def _capture(self, name: str, value: Any) -> Expression:
        if lookup.is_module(value):
            raise DoesNotFit(f"passes on the module {name}")
        self.captures.setdefault(name, value)
        return Expression("var", name=name)


def _is_simple(arguments: ast.arguments) -> bool:
    others = (arguments.posonlyargs, arguments.kwonlyargs, arguments.defaults)
    return not (any(others) or arguments.vararg or arguments.kwarg)
