"""SPEC.md, "Expressions": a function that walks a stored tree each time it is called."""

import inspect
import operator
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...._format import scalars
from ...._format.graph import expressions, nodes
from ...._format.graph.nodes import Expression, Ref
from . import access

_IRREGULAR: dict[str, Callable[..., Any]] = {
    "not": operator.not_,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "is": operator.is_,
    "in": lambda item, holder: item in holder,
    "not_in": lambda item, holder: item not in holder,
    "slice": slice,
    "item": lambda holder, index: access.checked(holder[index], holder, "[...]"),
    "dict": lambda *items: dict(zip(items[::2], items[1::2])),
}
_OPERATIONS = _IRREGULAR | {
    op: getattr(operator, op)
    for op in expressions.UNARY + expressions.BINARY
    if op not in _IRREGULAR
}
_KINDS = {
    "positional_only": inspect.Parameter.POSITIONAL_ONLY,
    "positional": inspect.Parameter.POSITIONAL_OR_KEYWORD,
    "rest": inspect.Parameter.VAR_POSITIONAL,
    "keyword_only": inspect.Parameter.KEYWORD_ONLY,
    "rest_keywords": inspect.Parameter.VAR_KEYWORD,
}


class _Program:
    node: nodes.Lambda
    signature: inspect.Signature

    def __init__(self, trusts_class: access.TrustsClass) -> None:
        self._trusts_class = trusts_class

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = self.signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        return self._value(self.node.body, dict(self.node.captures) | arguments.arguments)

    def _value(self, tree: Expression, scope: Mapping[str, Any]) -> Any:
        op, args = tree.op, tree.args
        if op == "var":
            return scope[tree.name]
        if op == "const":
            return scalars.parse_float(tree.value.float) if type(tree.value) is Ref else tree.value
        if op in _OPERATIONS:
            return _OPERATIONS[op](*[self._value(arg, scope) for arg in args])
        if op in ("tuple", "list"):
            items = self._arguments(args, scope)[0]
            return tuple(items) if op == "tuple" else items
        if op == "lambda":
            return lambda *given: self._value(args[0], _bind(tree.names, given, {}, scope))
        first = self._value(args[0], scope)
        if op == "attr":
            return access.attribute(first, tree.name, self._trusts_class)
        if op == "if":
            return self._value(args[1] if first else args[2], scope)
        if op in ("and", "or"):
            for arg in args[1:]:
                if bool(first) == (op == "or"):
                    break
                first = self._value(arg, scope)
            return first
        if op in ("for", "for_each"):
            return self._loop(tree, iter(first), scope)
        if op == "method":
            first = access.method(first, tree.name, self._trusts_class)
        positional, keywords = self._arguments(args[1:], scope)
        return first(*positional, **keywords)

    def _loop(self, tree: Expression, items: Iterator[Any], scope: Any) -> Iterator[Any]:
        variables: dict[str, Any] = {}
        for item in items:
            values = item if tree.names else [item]
            inner = _bind(tree.names or [tree.name], values, variables, scope)
            if all(self._value(condition, inner) for condition in tree.args[2:]):
                yield self._value(tree.args[1], inner)

    def _arguments(
        self, trees: list[Expression], scope: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for tree in trees:
            if tree.op == "star":
                positional.extend(self._value(tree.args[0], scope))
            elif tree.op in ("keyword", "star_star"):
                value = self._value(tree.args[0], scope)
                keywords = dict(**keywords, **({tree.name: value} if tree.name else value))
            else:
                positional.append(self._value(tree, scope))
        return positional, keywords


def _bind(names: Sequence[str], values: Any, variables: dict[str, Any], outer: Any) -> Any:
    variables.update(zip(names, values, strict=True))
    return ChainMap(variables, outer)


# Weak both ways: a function keeps its own program alive, and a program may lead back to it.
_PROGRAMS: "weakref.WeakKeyDictionary[Any, weakref.ref[_Program]]" = weakref.WeakKeyDictionary()


def allocate(trusts_class: access.TrustsClass) -> Any:
    """A real function, since libraries test for one. It works once it has been filled."""
    program = _Program(trusts_class)

    def function(*args: Any, **kwargs: Any) -> Any:
        return program.run(args, kwargs)

    function.__name__ = function.__qualname__ = "<lambda>"
    _PROGRAMS[function] = weakref.ref(program)
    return function


def _program(function: Any) -> Any:
    return _PROGRAMS[function]()


def fill(function: Any, node: nodes.Lambda) -> None:
    defaults, empty = dict(node.defaults), inspect.Parameter.empty
    function.__signature__ = inspect.Signature(
        [
            inspect.Parameter(p.name, _KINDS[p.kind], default=defaults.get(p.name, empty))
            for p in node.parameters
        ]
    )
    program = _program(function)
    program.node, program.signature = node, function.__signature__


def stored_form(function: Any) -> nodes.Lambda | None:
    """The node that a loaded lambda came from, so that it can be saved again."""
    return _program(function).node if function in _PROGRAMS else None
