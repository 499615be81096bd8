"""SPEC.md, "Expressions": a function that walks a stored tree each time it is called."""

import inspect
import operator
import types
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import structs

from ...._format import scalars
from ...._format.graph import expressions, nodes
from ...._format.graph.expressions import Parameter
from ...._format.graph.nodes import Expression, Ref
from ..kind import ClassTrust, Saving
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
    "item": access.item,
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


class _Interpreter:
    """Evaluates the body of one stored lambda."""

    node: nodes.Lambda
    signature: inspect.Signature
    scope: dict[str, Any]

    def __init__(self, trust: ClassTrust) -> None:
        self.trust = trust
        self.cells: dict[str, types.CellType] = {}  # the captures that other functions assign to

    def captures(self) -> dict[str, Any]:
        return dict(self.node.captures) | {
            name: cell.cell_contents for name, cell in self.cells.items()
        }

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = _bind_arguments(self.signature, args, kwargs)
        return self._value(self.node.body, ChainMap(arguments, self.scope))

    def _value(self, tree: Expression, scope: Mapping[str, Any]) -> Any:
        op = tree.op
        args = tree.args
        if op == "var":
            value = scope[tree.name]
            is_shared = tree.name in self.cells and self.cells[tree.name] is value
            return value.cell_contents if is_shared else value
        if op == "const":
            return scalars.parse_float(tree.value.float) if type(tree.value) is Ref else tree.value
        if op in _OPERATIONS:
            return _OPERATIONS[op](*[self._value(arg, scope) for arg in args])
        if op in ("tuple", "list"):
            items = self._arguments(args, scope)[0]
            return tuple(items) if op == "tuple" else items
        if op == "lambda":
            return self._inner_function(tree, scope)
        first = self._value(args[0], scope)
        if op == "attr":
            return access.attribute(first, tree.name, self.trust.may_use)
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
            first = access.method(first, tree.name, self.trust)
        positional, keywords = self._arguments(args[1:], scope)
        return first(*positional, **keywords)

    def _inner_function(self, tree: Expression, scope: Any) -> Callable[..., Any]:
        signature = _signature([Parameter(name, "positional") for name in tree.names], {})

        def function(*args: Any, **kwargs: Any) -> Any:
            return self._value(
                tree.args[0], ChainMap(_bind_arguments(signature, args, kwargs), scope)
            )

        return _as_lambda(function, signature)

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


def _signature(parameters: Sequence[Parameter], defaults: Mapping[str, Any]) -> inspect.Signature:
    empty = inspect.Parameter.empty
    return inspect.Signature(
        [
            inspect.Parameter(p.name, _KINDS[p.kind], default=defaults.get(p.name, empty))
            for p in parameters
        ]
    )


def _bind_arguments(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The value of each parameter in a call, as Python would give it."""
    parameters = signature.parameters.values()
    rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
    # `Signature.bind` refuses a keyword that has the name of a positional-only parameter.
    clashing = {p.name for p in parameters if rest and p.kind is p.POSITIONAL_ONLY} & kwargs.keys()
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k not in clashing})
    bound.apply_defaults()
    if rest and clashing:
        given = bound.arguments[rest]
        bound.arguments[rest] = {k: v for k, v in kwargs.items() if k in clashing or k in given}
    return bound.arguments


def _as_lambda(function: Any, signature: inspect.Signature) -> Any:
    function.__name__ = function.__qualname__ = "<lambda>"
    function.__signature__ = signature
    return function


# Weak both ways: a function keeps its own interpreter alive, and that may lead back to it.
_INTERPRETERS: "weakref.WeakKeyDictionary[Any, weakref.ref[Any]]" = weakref.WeakKeyDictionary()


def allocate(node: nodes.Lambda, trust: ClassTrust) -> Any:
    """Make a real function, since libraries test for one. It works once it has been filled."""
    interpreter = _Interpreter(trust)

    def function(*args: Any, **kwargs: Any) -> Any:
        return interpreter.run(args, kwargs)

    _INTERPRETERS[function] = weakref.ref(interpreter)
    # A wrapper on the same cycle reads the signature before the function is filled.
    return _as_lambda(function, _signature(node.parameters, dict(node.defaults)))


def fill(function: Any, node: nodes.Lambda, shared_cells: dict[int, types.CellType]) -> None:
    interpreter: Any = _INTERPRETERS[function]()
    function.__signature__ = _signature(node.parameters, dict(node.defaults))
    interpreter.node = node
    interpreter.signature = function.__signature__
    captures = dict(node.captures)
    for name, number in node.shared:
        interpreter.cells[name] = shared_cells.setdefault(number, types.CellType())
        interpreter.cells[name].cell_contents = captures[name]
    interpreter.scope = captures | interpreter.cells


def trust_of(function: Any) -> ClassTrust | None:
    """The trust under which a lambda was loaded. None for a function that was not."""
    interpreter = _INTERPRETERS[function]() if function in _INTERPRETERS else None
    return interpreter and interpreter.trust


def stored_form(function: Any, saving: Saving) -> nodes.Lambda | None:
    """The node of a lambda that was loaded, so that it can be saved again."""
    if function not in _INTERPRETERS:
        return None
    interpreter: Any = _INTERPRETERS[function]()
    shared = [(name, saving.number_of(cell)) for name, cell in interpreter.cells.items()]
    return structs.replace(
        interpreter.node, captures=list(interpreter.captures().items()), shared=shared
    )
