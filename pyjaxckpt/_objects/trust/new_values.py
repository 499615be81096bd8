"""Which variables of a function only ever hold a value that the function has made itself."""

import ast
import enum
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ..reflect import lookup
from ..reflect.lookup import ABSENT

_LITERALS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.Constant)
# Many others can give back an argument or a view of it, as `max` and `np.asarray` do.
_MAKERS: tuple[Any, ...] = (
    *(sorted, np.arange, np.concatenate, np.empty, np.empty_like, np.eye, np.full, np.full_like),
    *(np.linspace, np.ones, np.ones_like, np.stack, np.zeros, np.zeros_like),
)


class NewValues:
    def __init__(
        self, nodes: list[ast.AST], given: Collection[str], value_of: Callable[[ast.AST], Any]
    ) -> None:
        """`given` has the names whose values come from elsewhere, such as parameters."""
        self._nodes = nodes
        self._given = given
        self._value_of = value_of

    def is_container(self, node: ast.expr) -> bool:
        """Whether its items may be changed. What it holds need not be new."""
        return self._always(node, self._makes_container)

    def is_object(self, node: ast.expr) -> bool:
        """Whether its attributes may be set. Any call may give a function of the program's."""
        return self._always(node, self._makes_object)

    def _always(self, node: ast.expr, makes: Callable[[ast.AST | None], bool]) -> bool:
        if not isinstance(node, ast.Name) or node.id in self._given:
            return False
        sources = self._sources.get(node.id, [])
        return bool(sources) and all(map(makes, sources))

    @functools.cached_property
    def _sources(self) -> dict[str, list[ast.AST | None]]:
        """What each variable is assigned, with None for whatever is not written out."""
        pairs: list[tuple[ast.AST, ast.AST | None]] = []
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                pairs += [(target, node.value) for target in node.targets]
            elif isinstance(node, (ast.AnnAssign, ast.AugAssign)):
                pairs.append((node.target, node.value))
        for target, value in pairs:
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                is_starred = any(isinstance(e, ast.Starred) for e in (*target.elts, *value.elts))
                pairs += () if is_starred else zip(target.elts, value.elts)
        assigned = dict(pairs)
        found: dict[str, list[ast.AST | None]] = {}
        for node in self._nodes:
            if name := name_bound_by(node):
                source = node if isinstance(node, ast.FunctionDef) else assigned.get(node)
                found.setdefault(name, []).append(source)
            elif isinstance(node, ast.arguments) and node.kwarg:  # a new dictionary at each call
                found.setdefault(node.kwarg.arg, []).append(node.kwarg)
        return found

    def _makes_container(self, node: ast.AST | None) -> bool:
        if not isinstance(node, ast.Call):
            return isinstance(node, (*_LITERALS, ast.BinOp, ast.arg))
        function = self._value_of(node.func)
        if function is ABSENT and isinstance(node.func, ast.Attribute) and node.func.attr == "copy":
            return True
        keywords = {keyword.arg for keyword in node.keywords}
        is_maker = any(function is maker for maker in (*_MAKERS, np.array))
        is_plain_call = len(node.args) <= 2 and keywords <= {"dtype", "key", "reverse", "axis"}
        return (is_maker and is_plain_call) or self._makes_object(node)

    def _makes_object(self, node: ast.AST | None) -> bool:
        if isinstance(node, ast.FunctionDef):
            return all(map(self._is_class, node.decorator_list[:1]))
        if not isinstance(node, ast.Call):
            return False
        is_linen_variable = ast.unparse(node.func) == "self.variable"
        cls = self._value_of(node.func)
        is_made = lookup.is_class(cls) and not issubclass(cls, (enum.Enum, type))
        return is_linen_variable or is_made

    def _is_class(self, decorator: ast.expr) -> bool:
        match decorator:
            case ast.Call(func=func, args=[first, *_]) if self._value_of(func) is functools.partial:
                decorator = first
        return lookup.is_class(self._value_of(decorator))


def name_bound_by(node: ast.AST) -> str | None:
    """The local variable that a node assigns to, other than as a parameter or by an import."""
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.MatchMapping):
        return node.rest
    is_named = isinstance(node, (ast.FunctionDef, ast.MatchAs, ast.MatchStar, ast.ExceptHandler))
    return getattr(node, "name", None) if is_named else None
