"""The syntax of a function, without all that cannot change what it computes."""

import ast
import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from ..reflect import source, syntax

# For each global that a function reads: its words, as in `utils.swish`, and what it stands for.
Labels: TypeAlias = tuple[tuple[tuple[str, ...], str], ...]


class Respelling(NamedTuple):
    """Renamed fields, each with its earlier name, and where in the code those are to be used."""

    fields: tuple[tuple[str, str], ...] = ()
    places: Literal["self", "attributes", "keywords", "all"] = "self"


@functools.lru_cache(maxsize=4096)
def text_of(definition: source.Definition, labels: Labels, respelling: Respelling) -> str:
    """Its defaults and decorators are left out, since the values that they gave are at hand."""
    arguments = copy.copy(definition.args)
    arguments.defaults = []
    arguments.kw_defaults = []
    simplify = _simplifier(dict(labels), dict(respelling.fields), respelling.places)
    return ascii(syntax.canonical([arguments, syntax.body_of(definition)], simplify))


def _simplifier(
    labels: Mapping[tuple[str, ...], str], fields: Mapping[str, str], places: str
) -> Callable[[Any], Any]:
    def simplify(node: Any) -> Any:
        match node:
            case list():
                return [item for item in node if not _does_nothing(item)]
            case ast.AnnAssign(target=target, value=value) if value:
                return ast.Assign([target], value)
            case ast.FunctionDef() | ast.ClassDef() if node.decorator_list:
                bare = copy.copy(node)
                bare.decorator_list = []
                return [*node.decorator_list, bare]
            case ast.Name() | ast.Attribute() if syntax.dotted(node) in labels:
                return _as_attributes(labels[syntax.dotted(node)])
            case ast.Attribute(value=holder, attr=name) if name in fields:
                is_due = places != "self" or syntax.dotted(holder) == ("self",)
                return ast.Attribute(holder, fields[name]) if is_due else node
            case ast.keyword(arg=str(name)) if name in fields and places in ("keywords", "all"):
                return ast.keyword(fields[name], node.value)
            case ast.Name(id=name) if name in fields and places == "all":
                return ast.Name(fields[name])
            case ast.arg(arg=name) if name in fields and places == "all":
                return ast.arg(fields[name])
        return node

    return simplify


def _does_nothing(node: Any) -> bool:
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
            return True
    return False


def _as_attributes(label: str) -> Any:
    """The canonical form of a dotted name, so that `jnn.relu` and `jax.nn.relu` are one."""
    first, *rest = label.split(".")
    node: ast.expr = ast.Name(first)
    for word in rest:
        node = ast.Attribute(node, word)
    return syntax.canonical(node)
