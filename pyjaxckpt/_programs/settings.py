"""What a program has fixed inside it: all of its tree that is no array."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._format import fingerprints
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._objects.templates.settings import code_differs
from .._objects.templates.slots import is_scalar, scalar_of
from .._weights.roles import is_optimiser

_CONTAINERS = (nodes.Dict, nodes.List, nodes.Tuple)


def key_for(program: str) -> str:
    """The member of `libraries` that is there if a program reads the scalars beside its model."""
    return f"@scalars {program}"


def has_outer_scalars(graph: Graph) -> bool:
    """Whether a scalar is held by nothing but dictionaries, lists and tuples."""
    pending = [graph.root]
    seen = set()
    for value in pending:
        node = graph.node_of(value)
        if isinstance(node, _CONTAINERS) and value not in seen:
            seen.add(value)
            pending += node.values()[len(node.hashed_values()) :]
    return any(is_scalar(graph, value) for value in pending)


def changes(
    old: Graph, new: Graph, then: Mapping[str, str], now: Mapping[str, str], program: str
) -> list[str]:
    """The paths and definitions at which a new tree differs from a program's own."""
    found = _differences(old, new, key_for(program) in then)
    return [*map(paths.shown, found), *fingerprints.differences(then, now)]


def _differences(old: Graph, new: Graph, reads_outer_scalars: bool) -> Iterator[str]:
    pending = [("", old.root, new.root, False)]
    seen = set()
    for path, before, after, is_in_object in pending:
        first, second = old.node_of(before), new.node_of(after)
        if isinstance(first, nodes.Skipped) or isinstance(second, nodes.Skipped):
            continue
        if not (first and second) or isinstance(first, nodes.Scalar):
            is_outer_scalar = not is_in_object and is_scalar(old, before)
            is_fixed = reads_outer_scalars or not is_outer_scalar
            yield from [path] if is_fixed and _leaf(old, before) != _leaf(new, after) else []
        elif isinstance(second, _CONTAINERS) and not (
            is_in_object or isinstance(first, _CONTAINERS)
        ):
            continue  # only the model's arrays are saved, and so there is nothing to disagree
        elif _form(first) != _form(second) or code_differs(first, second):
            yield path
        elif (before, after) not in seen and not is_optimiser(first):
            seen.add((before, after))
            ones, others = dict(traversal.edges(old, first)), dict(traversal.edges(new, second))
            is_inside = is_in_object or not isinstance(first, _CONTAINERS)
            for step in (step for step in ones | others if not paths.leads_to_key(step)):
                if step in ones and step in others:
                    pending.append((paths.extend(path, step), ones[step], others[step], is_inside))
                elif is_inside or isinstance(first, nodes.List):
                    yield paths.extend(path, step)


def _leaf(graph: Graph, value: Any) -> Any:
    if is_scalar(graph, value):
        return repr(scalar_of(graph, value))
    if type(value) is Ref and value.name:
        return _without_module(value.name)
    return type(value), graph.node_of(value) is None


def _form(node: nodes.Node) -> tuple[Any, ...]:
    members = node.members if isinstance(node, nodes.Enum) else ()
    return node.kind, node.codec_name, _without_module(node.own_name), members


def _without_module(name: str) -> str:
    """A class is the same after it has moved, as from a script into a module."""
    return name.partition(":")[2]
