"""Syntax trees in a form that is the same on every Python, and the names that they bind."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_NOT_BEHAVIOUR = frozenset(
    """annotation ctx decorator_list kind returns type_comment type_params""".split()  # noqa: SIM905
)


def canonical(node: Any, simplify: Callable[[Any], Any] = lambda node: node) -> Any:
    """The syntax without what differs between Pythons: empty fields, and the split of f-strings.

    `simplify` is given each node, list and identifier, and returns what to use in its place.
    """
    node = simplify(node)
    if isinstance(node, list):
        return [canonical(item, simplify) for item in node]
    if isinstance(node, ast.Constant):
        return ["Constant", hex(node.value) if type(node.value) is int else ascii(node.value)]
    if isinstance(node, ast.JoinedStr):
        pieces: list[Any] = [""]
        for value in node.values:
            if isinstance(value, ast.Constant):
                pieces[-1] += value.value
            else:
                pieces += [canonical(value, simplify), ""]
        return pieces
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _NOT_BEHAVIOUR]
    parts = (
        [name, canonical(value, simplify)] for name, value in fields if value not in (None, [])
    )
    return [type(node).__name__, *parts]


def dotted(node: ast.AST) -> tuple[str, ...]:
    """The words of `a.b.c`. Empty for any other expression."""
    words = []
    while isinstance(node, ast.Attribute):
        words.append(node.attr)
        node = node.value
    return (node.id, *reversed(words)) if isinstance(node, ast.Name) else ()


def in_same_scope(statement: ast.AST) -> Iterator[ast.AST]:
    """A statement's nodes, without the insides of the functions and classes that it defines."""
    pending = [statement]
    for node in pending:
        yield node
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.comprehension)):
            pending += ast.iter_child_nodes(node)


def names_bound_by(statement: ast.AST) -> set[str]:
    names = set()
    for node in in_same_scope(statement):
        if isinstance(node, DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
    return names


def declared_global(function: ast.AST) -> set[str]:
    nodes = (node for statement in body_of(function) for node in in_same_scope(statement))
    return {name for node in nodes if isinstance(node, ast.Global) for name in node.names}


def local_variables(function: Any) -> set[str]:
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    assigned = set().union(*map(names_bound_by, body_of(function)))
    return (parameters | assigned) - declared_global(function)


def body_of(definition: Any) -> list[Any]:
    return definition.body if isinstance(definition.body, list) else [definition.body]
