"""Static data, which stays the template's: what counts as such, and whether it differs."""

import itertools
from typing import Any

import numpy as np

from ..._arrays.jax_internals import is_device_array_class
from ..._arrays.mappings import array_in_memory
from ..._format.graph import nodes
from ..._format.graph.nodes import Graph, Node, Ref
from ..._format.graph.values import LITERALS
from ..._io.array_source import ArraySource, have_same_bits
from ..._runtime.display import one_line
from ..._weights.roles import Role
from ..decoding.renames import Renames
from ..encoding.template import Template
from ..libraries import has_role
from ..reflect import children, contents
from ..reflect.lookup import ABSENT
from .slots import TOP, Visit, is_scalar, scalar_of


def is_same_literal(node: Node, stored: Node | None) -> bool:
    """Whether two nodes are the same container of plain values, as most static data is."""
    if type(node) is nodes.Dict:  # whose order does not matter
        is_same = type(stored) is nodes.Dict and (
            node == stored or dict(node.items) == dict(stored.items)
        )
        return is_same and LITERALS.issuperset(map(type, itertools.chain.from_iterable(node.items)))
    return (
        type(node) is nodes.Tuple and node == stored and LITERALS.issuperset(map(type, node.items))
    )


def value_differs(live: Any, value: Any, graph: Graph, stored: Any, renames: Renames) -> bool:
    """Whether the file has another value than a template's number, string, None or name."""
    if stored is ABSENT or type(graph.node_of(stored)) is nodes.Skipped:
        return False
    if type(value) is Ref and value.name:
        is_named = type(stored) is Ref and stored.name
        return not (is_named and (stored.name == value.name or renames.find(stored.name) is live))
    if not is_scalar(graph, stored):
        return stored is not live
    other = scalar_of(graph, stored)
    return bool(other != live and (other == other or live == live))  # NaN is the same as NaN


def node_differs(node: Node, graph: Graph, stored: Any) -> bool:
    """Whether the file has another sort of value than a node, apart from what both hold."""
    other = graph.node_of(stored)
    if stored is ABSENT or type(other) is nodes.Skipped or type(node) is nodes.Marker:
        return False
    if other is None:
        is_named = type(stored) is Ref and bool(stored.name)
        return is_named or not node.is_function
    if isinstance(node, nodes.Enum) and isinstance(other, nodes.Enum):
        return (node.members, node.bits) != (other.members, other.bits)
    if isinstance(node, nodes.Items) and isinstance(other, nodes.Items):
        is_plain_set = node.hashed_values() and LITERALS.issuperset(map(type, node.items))
        return node.items != other.items if is_plain_set else len(node.items) != len(other.items)
    return False


def code_differs(node: Node, other: Node | None) -> bool:
    """Whether two functions of one kind are known to have different code."""
    if type(node) is nodes.Lambda and type(other) is nodes.Lambda:
        return (node.parameters, node.body) != (other.parameters, other.body)
    is_closure = type(node) is nodes.Closure and type(other) is nodes.Closure
    return bool(is_closure and other and _place_of(node) != _place_of(other))


def _place_of(closure: Node) -> str:
    return closure.own_name.rpartition(":")[2].partition("#")[0]


def array_differs(live: Any, source: ArraySource) -> bool:
    if source.problem or not _has_values(live):
        return tuple(live.shape) != source.shape[: len(live.shape)]
    return not have_same_bits(array_in_memory(live), source)


def _has_values(live: Any) -> bool:
    if is_device_array_class(type(live)):
        return live.is_fully_addressable and not live.is_deleted()
    return isinstance(live, (np.ndarray, np.generic))


def shown(graph: Graph, value: Any) -> str:
    """A setting in a few words."""
    node = graph.node_of(value)
    if value is None or is_scalar(graph, value):
        plain = scalar_of(graph, value)
        is_vast = type(plain) is int and plain.bit_length() > 256  # and slow to print
        return "a large integer" if is_vast else one_line(repr(plain), 60)
    if node is None:
        return one_line(value.name, 100) if value.name else "an array of its own"
    if isinstance(node, nodes.Enum):
        return one_line("|".join(node.members), 60)
    if isinstance(node, nodes.Items):
        return f"a {node.kind} of {len(node.items)}"
    return f"a {one_line(node.own_name or node.codec_name or node.kind, 100)}"


def has_identity(template: Template, number: int) -> bool:
    """Whether two paths to a node are a tie. JAX takes most pytrees for values."""
    if type(template.graph.nodes[number]) is not nodes.Object:
        return False
    cls = type(template.live.objects[number])
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return has_role(cls, "reference") or not (template.layouts[cls].is_node or is_frozen)


def is_state_after_all(template: Template, visit: Visit, position: int) -> bool:
    """Whether an array that is no child of its pytree is nevertheless no static data.

    A class may compute it from its weights, or keep it in a plain object that training changes.
    """
    array = template.live.values_of(visit.node)[position]
    while visit.context.role is Role.SETTING and visit.holder is not None:
        if has_identity(template, visit.node) and not isinstance(array, np.generic):
            return True
        position = visit.position
        visit = visit.holder
    if visit.node == TOP or type(template.graph.nodes[visit.node]) is not nodes.Object:
        return False
    held = template.live.values_of(visit.node)[position]
    _, static = children.flatten(template.live.objects[visit.node])
    inside = contents.values_in(static, template.layouts)
    return not any(value is held or value is array for value in inside)
