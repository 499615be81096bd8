"""Which attributes and items a stored function reads from each of its variables."""

from collections import defaultdict
from typing import Any, TypeAlias

from ...._format.graph import nodes
from ...._format.graph.nodes import Expression
from ...._runtime.cpython.reads import Step, uses_of
from ...code.own_code import is_own_function

_Reads: TypeAlias = dict[str, list[tuple[Step, ...]]]  # by variable


def reads_of(node: nodes.Lambda | nodes.Closure, function: Any) -> _Reads:
    reads: _Reads = defaultdict(list)
    if isinstance(node, nodes.Lambda):
        fixed = {name: v for name, v in node.captures if name not in dict(node.shared)}
        _note_reads(node.body, (), reads, fixed)
    elif is_own_function(function):  # a library's next release may read more
        for read in uses_of(function.__code__).cells:
            reads[read.name].append(read.steps)
        for name, _ in node.attributes:
            reads.pop(name, None)
    for name, _ in node.shared:
        reads.pop(name, None)
    return reads


def _note_reads(
    tree: Expression, steps: tuple[Step, ...], reads: _Reads, fixed: dict[str, Any]
) -> None:
    """Note each variable in an expression, from which `steps` are then taken.

    `fixed` has the variables whose values cannot change.
    """
    if tree.op == "var":
        reads[tree.name].append(steps)
    if tree.op in ("lambda", "for", "for_each"):
        fixed = {name: v for name, v in fixed.items() if name not in (tree.name, *tree.names)}
    values = [_fixed_value(argument, fixed) for argument in tree.args]
    taken: dict[int, tuple[Step, ...]] = {}  # by the position of an argument
    match tree.op, tree.name, values:
        case ("item", _, [_, key]) | ("method", "get", [_, key, *_]) if type(key) in (str, int):
            taken[0] = (Step("item", key), *steps)
        case "call", _, [function, _, str(name), *_] if function is getattr:
            taken[1] = (Step("attribute", name), *steps)
        case "attr", name, _:
            taken[0] = (Step("attribute", name), *steps)
        case "method", name, _:
            taken[0] = (Step("attribute", name),)
    for position, argument in enumerate(tree.args):
        _note_reads(argument, taken.get(position, ()), reads, fixed)


def _fixed_value(tree: Expression, fixed: dict[str, Any]) -> Any:
    """The value of a constant or of a fixed variable. None for any other expression."""
    if tree.op == "neg":
        number = _fixed_value(tree.args[0], fixed)
        return -number if type(number) is int else None
    return fixed.get(tree.name) if tree.op == "var" else tree.value
