"""What a program has fixed inside it: all of its tree that is no array."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

from .._format import fingerprints
from .._format.graph import nodes, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._objects.templates.settings import code_differs
from .._objects.templates.slots import is_scalar, scalar_of
from .._weights.roles import is_optimiser
from .loose_values import CONTAINERS, LooseValues, open_positions

# Whether a program reads even the scalars beside its model, or no loose value at all.
# None stands for what lies between.
Reading: TypeAlias = Literal["read", "unread"] | None


def key_for(program: str) -> str:
    """The member of `libraries` that holds a program's `Reading`."""
    return f"@scalars {program}"


def changes(
    old: traversal.Index,
    new: traversal.Index,
    then: Mapping[str, str],
    now: Mapping[str, str],
    program: str,
) -> list[str]:
    """The paths and definitions at which a new tree differs from a program's own."""
    found = _differences(old, new, then.get(key_for(program)))
    return [*map(paths.shown, found), *fingerprints.differences(then, now)]


def _differences(
    old_index: traversal.Index, new_index: traversal.Index, reading: str | None
) -> Iterator[str]:
    old, new = old_index.graph, new_index.graph
    loose = LooseValues(old)
    pending = [("", old.root, new.root, False, reading == "unread")]
    seen = set()
    for path, before, after, is_in_object, is_free in pending:
        first, second = old.node_of(before), new.node_of(after)
        if isinstance(first, nodes.Skipped) or isinstance(second, nodes.Skipped):
            continue
        is_loose = is_free and loose.is_plain(before, is_in_object)
        if is_loose and _type_of(old, before) == _type_of(new, after):
            continue
        if not (first and second) or isinstance(first, nodes.Scalar):
            is_outer_scalar = not is_in_object and is_scalar(old, before)
            is_fixed = reading not in (None, "unread") or not is_outer_scalar
            yield from [path] if is_fixed and _leaf(old, before) != _leaf(new, after) else []
        elif isinstance(second, CONTAINERS) and not (is_in_object or isinstance(first, CONTAINERS)):
            continue  # only the model's arrays are saved, and so there is nothing to disagree
        elif _form(first) != _form(second) or code_differs(first, second):
            yield path
        elif (before, after, is_in_object, is_free) not in seen and not is_optimiser(first):
            seen.add((before, after, is_in_object, is_free))
            ones, others = _by_value(old_index, before), _by_value(new_index, after)
            is_inside = is_in_object or not isinstance(first, CONTAINERS)
            free = open_positions(first) if is_free else set()
            for step in (step for step in ones | others if not paths.leads_to_key(step)):
                here = paths.extend(path, step)
                if step in ones and step in others:
                    position, value = ones[step]
                    pending.append((here, value, others[step][1], is_inside, position in free))
                elif is_inside or isinstance(first, nodes.List):
                    yield here


def _by_value(index: traversal.Index, holder: Any) -> dict[str, tuple[int, Any]]:
    node = index.node_of(holder)
    if node and node.codec_name == "pandas" and node.values()[0] == "frame":
        holder = index.children(node.values()[1])["data"]  # whose steps name its columns and rows
    better = index.steps_by_value(holder)
    return {better.get(step, step): entry for step, entry in index.table_of(holder).items()}


def _type_of(graph: Graph, value: Any) -> Any:
    node = graph.node_of(value)
    return type(scalar_of(graph, value)) if is_scalar(graph, value) else node and _form(node)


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
