"""Flax: the live state of linen modules, frozen dictionaries, NNX modules and variables."""

import dataclasses
import sys
from typing import Any

from ..reflect.lookup import base_names
from .library import Adapter, Library, names, words


def _prepare_linen(module: Any, attributes: dict[str, Any]) -> None:
    # linen takes two modules with one id for the same module, so ids must stay unique.
    if "_id" in attributes:
        attributes["_id"] = None


def _finish_linen(module: Any) -> None:
    if "_id" in vars(module):
        vars(module)["_id"] = sys.modules["flax.ids"].uuid()


def _prepare_frozen_dict(frozen: Any, attributes: dict[str, Any]) -> None:
    attributes.pop("_hash", None)  # string hashes differ between processes


def _finish_frozen_dict(frozen: Any) -> None:
    frozen._hash = None


def _prepare_nnx(node: Any, attributes: dict[str, Any]) -> None:
    state = attributes.get("_pytree__state")
    if state is not None and not state.initializing and not state.is_setup:
        del attributes["_pytree__state"]
    if "_pytree__nodes" in attributes:
        attributes["_pytree__nodes"] = dict(sorted(attributes["_pytree__nodes"].items()))


def _finish_nnx(node: Any) -> None:
    attributes, library = vars(node), sys.modules["flax.nnx.pytreelib"]
    if "_pytree__state" not in attributes:
        attributes["_pytree__state"] = library.PytreeState()
    if "_pytree__nodes" in attributes:
        is_data = attributes["_pytree__nodes"]
        if type(is_data) is not dict:
            raise TypeError("its _pytree__nodes is not a dict")
        is_data = is_data.copy()
        if type(node)._pytree__is_pytree:  # attributes that `rename` or `replace` brought
            is_data |= {k: library.is_data(v) for k, v in attributes.items() if k not in is_data}
        attributes["_pytree__nodes"] = type(type(node)._pytree__nodes)(is_data)


def _prepare_variable(variable: Any, attributes: dict[str, Any]) -> None:
    attributes.pop("_trace_state", None)


def _finish_variable(variable: Any) -> None:
    object.__setattr__(variable, "_trace_state", sys.modules["flax.nnx.tracers"].TraceState())


def _is_layer_or_filter(obj: Any) -> bool:
    if not isinstance(obj, type):
        return False
    if obj.__module__ == "flax.nnx.filterlib":
        return (
            dataclasses.is_dataclass(obj) or hasattr(obj, "__nnx_repr__") or "__call__" in vars(obj)
        )
    return obj.__module__.startswith("flax.linen.") and "flax:Module" in base_names(obj)


LIBRARY = Library(
    "flax",
    public=words(
        """flax.linen flax.nnx flax.core flax.struct flax.linen.initializers
        flax.training.train_state flax.training.dynamic_scale flax.training.early_stopping flax"""
    ),
    functions=words(
        """flax.linen.activation flax.linen.attention flax.linen.dtypes flax.linen.initializers
        flax.linen.pooling flax.nnx.nn.activations flax.nnx.nn.attention flax.nnx.nn.dtypes
        flax.nnx.nn.initializers"""
    ),
    classes=words(
        """flax.core.frozen_dict flax.core.meta flax.core.scope flax.linen flax.nnx flax.struct
        flax.training flax.traverse_util flax.typing"""
    ),
    listed=names(
        {
            "flax.linen": "Module.apply Module.init",
            "flax.nnx": "Carry StateAxes",
            "flax.linen.module": "_ModuleInternalState",
            "flax.linen.spmd": "with_logical_partitioning.<locals>.wrapper",
            "flax.core.meta": "with_partitioning.<locals>.wrapper",
            "flax.nnx.variablelib": "with_metadata.<locals>.wrapper",
            "flax.nnx.graphlib": "GenericPytree NodeAttr LeafAttr VariableDef IndexesPytreeDef",
            "flax.typing": "HashableMapping MISSING",
        }
    ),
    admits=_is_layer_or_filter,
    # These take attributes by a given name, or change other objects.
    refused=frozenset(words("DelayedAccessor LiftedModule SplitBackups UpdateContext")),
    adapters={
        "flax:ModuleBase": Adapter(_prepare_linen, _finish_linen),
        "flax:FrozenDict": Adapter(_prepare_frozen_dict, _finish_frozen_dict),
        "flax:Pytree": Adapter(_prepare_nnx, _finish_nnx),
        "flax:Variable": Adapter(_prepare_variable, _finish_variable),
    },
    roles={"flax:FrozenDict": "mapping"},
    boxes={"flax:Variable": "_raw_value"},
)
