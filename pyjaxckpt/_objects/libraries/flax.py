"""Flax: the live state of its modules and variables, `nnx.jit`, and linen's lifted classes."""

import importlib
import inspect
import sys
import types
from typing import Any

from ..._errors import UnsupportedError, UntrustedError
from ..leaf_codec import (
    LeafCodec,
    expect,
    expect_callable,
    expect_each,
    expect_options,
    is_metaclass,
)
from ..reflect import nested_functions
from ..reflect.lookup import ABSENT, base_names, class_member
from .library import WRAPPER, Adapter, Library, drop_copied, names, words

DATA_FLAGS = "_pytree__nodes"  # of an NNX object: whether each attribute is data, or static
_WRAPPED = "wrapped"  # as the `hijax` of a stored variable that a load must wrap again
OPTIMISER = "flax.nnx:Optimizer"


def _prepare_linen(module: Any, attributes: dict[str, Any]) -> None:
    # linen takes two modules with one id for the same module, so ids must stay unique.
    if "_id" in attributes:
        attributes["_id"] = None


def _finish_linen(module: Any) -> None:
    if "_id" in vars(module):
        vars(module)["_id"] = sys.modules["flax.ids"].uuid()


def _guard_method_name(module: Any, keywords: dict[str, Any]) -> None:
    """`apply` and `init` would call any attribute that `method` names, such as `__setattr__`."""
    name = keywords.get("method")
    if not isinstance(name, str) or name == "__call__":
        return
    linen = sys.modules["flax.linen"].Module
    definer = next((base for base in type(module).__mro__ if name in vars(base)), None)
    if name.startswith("__") or definer in linen.__mro__ or linen not in type(module).__mro__:
        raise UntrustedError(
            f"a loaded apply or init may not take method={name[:80]!r}: a string can name only what"
            " the module's own class adds to linen's. Pass the function itself."
        )


def _prepare_frozen_dict(frozen: Any, attributes: dict[str, Any]) -> None:
    attributes.pop("_hash", None)  # string hashes differ between processes


def _finish_frozen_dict(frozen: Any) -> None:
    frozen._hash = None


def _prepare_nnx(node: Any, attributes: dict[str, Any]) -> None:
    state = attributes.get("_pytree__state")
    if state is not None and not state.initializing and not state.is_setup:
        del attributes["_pytree__state"]
    if "_pytree__nodes" in attributes:
        attributes["_pytree__nodes"] = dict(
            sorted(attributes["_pytree__nodes"].items(), key=_name_of)
        )


def _name_of(entry: tuple[Any, bool]) -> str:
    return str(entry[0])  # Flax 0.12.0 has integers beside strings


def _finish_nnx(node: Any) -> None:
    attributes = vars(node)
    library = sys.modules["flax.nnx.pytreelib"]
    if attributes.get("_pytree__state") is None:
        attributes["_pytree__state"] = library.PytreeState()
    expect(attributes["_pytree__state"], library.PytreeState)
    if "_pytree__nodes" in attributes:
        is_data = attributes["_pytree__nodes"]
        if type(is_data) is not dict:
            raise TypeError("its _pytree__nodes is not a dict")
        expect_each(list(is_data), str)
        is_data = is_data.copy()
        if type(node)._pytree__is_pytree:  # attributes that `rename` or `replace` brought
            is_data |= {
                k: _holds_data(v, library) for k, v in attributes.items() if k not in is_data
            }
        attributes["_pytree__nodes"] = type(type(node)._pytree__nodes)(is_data)


def _holds_data(value: Any, library: Any) -> bool:
    leaves = sys.modules["jax"].tree.leaves(value, is_leaf=library.is_data)
    return any(map(library.is_data, leaves))


def is_graph_definition(name: str) -> bool:
    """Whether it names a part of a `GraphDef`, whose field `type` is a module's class."""
    return name.startswith("flax.") and name.endswith(":NodeDef")


def variables_of(model: Any) -> dict[tuple[Any, ...], Any]:
    nnx = sys.modules["flax.nnx"]
    return dict(nnx.to_flat_state(nnx.state(model)))


def state_of(variables: dict[tuple[Any, ...], Any]) -> Any:
    return sys.modules["flax.nnx"].from_flat_state(variables)


def as_state_like(example: Any, variable: Any) -> Any:
    """A variable, in the kind of box that an `nnx.Optimizer` uses if `example` is in one."""
    optimizer = importlib.import_module("flax.nnx.training.optimizer")
    return optimizer.to_opt_state(variable) if isinstance(example, optimizer.OptState) else variable


def _finish_metrics(metrics: Any) -> None:
    _finish_nnx(metrics)
    for name in expect_each(vars(metrics).get("_metric_names", ()), str):
        if name not in vars(metrics) and class_member(type(metrics), name) is not ABSENT:
            raise ValueError(f"{name[:80]!r} is not one of its metrics")


def _finish_mapped(function: Any) -> None:
    """NNX looks up each key of `transform_metadata` on a variable, and so on its value."""
    metadata = vars(function).get("transform_metadata", {})
    if type(metadata) is sys.modules["flax.core"].FrozenDict:
        metadata = metadata._dict
    if any(key.startswith("_") for key in expect_each(list(expect(metadata, dict)), str)):
        raise ValueError("its transform_metadata names a private attribute")


def _prepare_variable(variable: Any, attributes: dict[str, Any]) -> None:
    attributes.pop("_trace_state", None)


def _finish_variable(variable: Any) -> Any:
    object.__setattr__(variable, "_trace_state", sys.modules["flax.nnx.tracers"].TraceState())
    try:
        metadata = object.__getattribute__(variable, "_var_metadata")
    except AttributeError:  # a file may leave it out
        return None
    mode = metadata.get("hijax") if type(metadata) is dict else None
    if type(mode) is not str or mode != _WRAPPED:
        return None
    object.__setattr__(variable, "_var_metadata", metadata | {"hijax": True})
    return sys.modules["flax.nnx.variablelib"]._new_hijax_from_variable(variable)


def _variable_in(hijax: Any) -> Any:
    """The ordinary variable that a hijax one holds, so that its weight has the usual path."""
    variable = hijax._treedef.unflatten(hijax._leaves)
    variable._var_metadata["hijax"] = _WRAPPED
    return variable


def _is_nnx_jit(cls: type) -> bool:
    return base_names(cls)[0] in ("flax:JitWrapped", "flax:SimpleJitWrapped")


def _split_nnx_jit(wrapper: Any) -> tuple[Any, ...]:
    from ..._arrays.jax_internals import jit_options

    # NNX gives JAX shardings of its own, so the user's are looked for on the wrapper.
    options = jit_options(wrapper.jitted_fn, whatever_its_shardings=True)
    has_shardings = wrapper.in_shardings is not None or wrapper.out_shardings is not None
    if options is None or has_shardings or vars(wrapper).get("partial_args"):
        raise UnsupportedError(
            "a function under nnx.jit with shardings, a device or bound arguments."
            " Save the plain function, and jit it after loading."
        )
    options["graph"] = getattr(wrapper, "graph", True)
    options["graph_updates"] = type(wrapper).__name__ == "JitWrapped"
    return wrapper.fun, tuple(options.items())


def _make_nnx_jit(function: Any, pairs: Any) -> Any:
    from ..._arrays.jax_internals import JIT_OPTIONS

    options = expect_options(pairs, (*JIT_OPTIONS, "graph", "graph_updates"))
    jit = importlib.import_module("flax.nnx").jit
    for name in ("graph", "graph_updates"):
        # A Flax that lacks one of these options always acts as if it were on.
        if options.get(name) is True and name not in inspect.signature(jit).parameters:
            del options[name]
    return jit(expect_callable(function), **options)


# The transforms of `flax.core.lift` that can make a class, and whether linen caches their traces.
_LIFTS = {
    **dict.fromkeys(words("checkpoint map_variables remat_scan scan vmap"), False),
    **dict.fromkeys(words("fold_rngs jit"), True),
}


def _lifted_methods(cls: type) -> dict[str, dict[str, Any]]:
    """For each method that a transform such as `nn.scan` made, the variables in its closure."""
    if not str(cls.__module__).startswith("flax.linen") or len(cls.__bases__) != 1:
        return {}
    found = {}
    for name, member in vars(cls).items():
        for function in nested_functions.functions_behind(member):
            is_lifted = function.__code__.co_qualname.startswith("module_class_lift_transform")
            cells = dict(nested_functions.cells_of(function))
            # A transform that is applied on top of another leads to that one's closure too.
            if is_lifted and cells.get("module_class") is cls.__base__ and "transform" in cells:
                found[name] = cells
    return found


def _is_lifted(cls: type) -> bool:
    lift = sys.modules.get("flax.core.lift")
    transforms = [cells["transform"] for cells in _lifted_methods(cls).values()]
    return any(getattr(lift, name, None) in transforms for name in _LIFTS if transforms)


def _split_lifted(cls: type) -> tuple[Any, ...]:
    methods = _lifted_methods(cls)
    transform = next(iter(methods.values()))["transform"]
    arguments = {
        name: (cells["trafo_args"], cells["trafo_kwargs"]) for name, cells in methods.items()
    }
    return cls.__base__, transform.__name__, arguments


def _make_lifted(base: Any, transform: Any, methods: Any) -> Any:
    if not (isinstance(base, type) and "flax:ModuleBase" in base_names(base)):
        raise TypeError("its base is not a linen module")
    for name, pair in expect(methods, dict).items():
        positional, keywords = expect(pair, tuple)
        expect(positional, tuple)
        expect_each(list(expect(keywords, dict)), str)
        expect(class_member(base, expect(name, str)), types.FunctionType)
    linen = importlib.import_module("flax.linen.transforms")
    is_cached = _LIFTS[expect(transform, str)]
    make = linen.lift_transform_cached if is_cached else linen.lift_transform
    lift = getattr(importlib.import_module("flax.core.lift"), transform)
    positional, keywords = next(iter(methods.values()))
    if positional:  # which all the methods then share
        return make(lift, base, *positional, methods=list(methods), **keywords)
    return make(lift, base, methods={name: own for name, (_, own) in methods.items()})


_BRIDGES = ("flax:ToLinen", "flax:ToNNX", "flax.nnx.bridge.module:Module")
_MAPPED = ("flax:ScanFn", "flax:VmapFn")
_WRAPPERS = """CustomVjp SimpleCustomVjp SimpleCustomVjpFn SimpleGradFn SimpleRematFn SimpleScanFn
    SimpleVmapFn"""
LIBRARY = Library(
    "flax",
    public=words(
        """flax.linen flax.nnx flax.core flax.struct flax.linen.initializers
        flax.training.train_state flax.training.dynamic_scale flax.training.early_stopping flax"""
    ),
    in_source=names(
        {"flax.nnx": "List data jit static", "flax.traverse_util": "flatten_dict unflatten_dict"}
    ),
    safe_methods=frozenset(
        words(
            """apply apply_fn apply_gradients
            attend compute default dropout fork get_value get_variable
            has_rng has_variable init initialize_carry is_initializing is_mutable_collection
            make_rng normal param params put_variable set_value unbox unfreeze uniform variable"""
        )
    ),
    # Each takes an attribute by a name among its arguments, or calls a method that does.
    unsafe_attributes=frozenset(
        words("init_with_output lazy_init perturb set_attributes sow tabulate")
    ),
    passive=names(
        {
            "flax": """Dict FrozenDict List MappingReprMixin Module ModuleBase Object PyTreeNode
                Pytree Representable SequenceReprMixin State"""
        }
    ),
    adapters={
        "flax:ModuleBase": Adapter(_prepare_linen, _finish_linen),
        "flax:FrozenDict": Adapter(_prepare_frozen_dict, _finish_frozen_dict),
        "flax:Pytree": Adapter(_prepare_nnx, _finish_nnx),
        "flax:Variable": Adapter(_prepare_variable, _finish_variable),
        "flax:MultiMetric": Adapter(_prepare_nnx, _finish_metrics),
        **dict.fromkeys(_MAPPED, Adapter(drop_copied, _finish_mapped)),
        **{f"flax:{name}": WRAPPER for name in words(_WRAPPERS)},
    },
    proxies={"flax:HijaxVariable": _variable_in},
    codecs=(
        LeafCodec("nnx_jit", _is_nnx_jit, _split_nnx_jit, _make_nnx_jit, prefers_name=True),
        LeafCodec("lifted_class", is_metaclass, _split_lifted, _make_lifted, accepts=_is_lifted),
    ),
    roles={
        "flax:FrozenDict": "mapping",
        "flax:ModuleBase": "frozen",
        "flax:Dict": "attribute_items",
        "flax:_ModuleInternalState": "call_state",
        **dict.fromkeys(("flax:Pytree", "flax:Variable", "flax:HijaxVariable"), "reference"),
        **dict.fromkeys((*_MAPPED, "flax:MultiMetric"), "fetches_names"),
        **dict.fromkeys(_BRIDGES, "passes_names"),
    },
    guards=dict.fromkeys(("flax.linen:Module.apply", "flax.linen:Module.init"), _guard_method_name),
    mirrors=("flax.nnx:State",),
    boxes={"flax:Variable": "_raw_value"},
)
