"""The role of each value in a tree, which decides what a cast, a mean or a template may change."""

import enum
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from .._format.graph import editing, nodes
from .._format.graph.nodes import Graph, Node, Ref
from .._format.manifest import Array


class Role(enum.Enum):
    WEIGHT = enum.auto()  # an array or a number that training may change
    CAPTURED = enum.auto()  # held by a function: its arrays are weights, and its numbers are code
    PART = enum.auto()  # of a value that is taken whole, such as a table or a masked array
    SETTING = enum.auto()  # static data, or a dictionary's key


WEIGHTS = (Role.WEIGHT, Role.CAPTURED)

_NNX_MARK = "_pytree__nodes"


class RolesInside(NamedTuple):
    """The roles of a node's values."""

    usual: Role
    settings: Container[int] = ()  # the positions that are exceptions

    def at(self, position: int) -> Role:
        return Role.SETTING if position in self.settings else self.usual


def roles_inside(graph: Graph, node: Node, role: Role) -> RolesInside:
    if role is Role.SETTING or _is_all_settings(node):
        return RolesInside(Role.SETTING)
    if role is Role.PART or (type(node) is nodes.Codec and node.record.keeps_dtypes):
        role = Role.PART
    elif editing.holds_links(node):
        role = Role.CAPTURED
    keys = range(len(node.hashed_values()))
    static = node.static_positions()
    if static and _is_nnx_object(node):
        # NNX takes every function for static data, though its author has not called it that.
        values = node.values()
        static = {i for i in static if not _is_function(graph, values[i])}
    return RolesInside(role, {*keys, *static} if keys and static else keys or static)


def is_optimiser(node: Node) -> bool:
    """Whether it is one of Optax's transformations or schedules, which hold hyperparameters."""
    name = node.own_name
    is_code = node.names_a_site or ":GradientTransformation" in name
    return is_code and name.startswith(("optax.", "optax:"))


def _is_nnx_object(node: Node) -> bool:
    return type(node) is nodes.Object and _NNX_MARK in dict(node.attributes)


def _is_function(graph: Graph, value: Any) -> bool:
    return type(value) is Ref and value.node >= 0 and graph.nodes[value.node].is_function


def _is_all_settings(node: Node) -> bool:
    if type(node) is nodes.Codec:  # such as a dtype, a sharding or a tree definition
        return node.traits.in_template == "kept" and not editing.holds_links(node)
    return is_optimiser(node)


def weights_among(arrays: Sequence[Array], graph: Graph) -> set[int]:
    """The arrays that are weights, and that no other value needs to stay as they are."""
    weights = set()
    spared = set()
    pending = [(graph.root, Role.WEIGHT)]
    seen = set()
    while pending:
        value, role = pending.pop()
        if type(value) is not Ref:
            continue
        if value.array >= 0:
            if role in WEIGHTS:
                weights.add(value.array)
            # A larger array that static data also holds is a link to the weight.
            elif role is Role.PART or arrays[value.array].kind == "scalar":
                spared.add(value.array)
        elif value.node >= 0 and (value.node, role) not in seen:
            seen.add((value.node, role))
            node = graph.nodes[value.node]
            inside = roles_inside(graph, node, role)
            pending += [(v, inside.at(i)) for i, v in enumerate(node.values()) if type(v) is Ref]
    return weights - spared
