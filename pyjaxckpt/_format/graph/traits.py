"""What the rest of the package needs to know about a node kind or a codec."""

import dataclasses
from typing import Literal, TypeAlias

Role: TypeAlias = Literal["value", "container", "object", "function"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """No trait has a default, so a new kind or codec cannot leave one undecided."""

    # The features that a file lists if it holds such a node.
    features: tuple[str, ...]
    # SPEC.md, "Sharing and cycles". A mutable node can exist, empty, before its values.
    on_cycle: Literal["mutable", "allowed", "forbidden"]
    # Whether it matters that two references lead to one node. Python does not say so of a tuple.
    has_identity: bool
    # How an outline shows it.
    role: Role
    # What `load_into` does where the template has one: look inside, take the file's value as a
    # scalar or as a whole, or keep the template's.
    in_template: Literal["opened", "scalar", "whole", "kept"]
    # For the audit of hooks. Building it may hash all its values, unflatten its class, or run any
    # code of the class that is its first value. Or it is a tree definition that others may
    # unflatten, or no hook looks inside it.
    hooks: Literal["none", "hashes", "unflattens", "runs_class", "defines_tree", "opaque"]
