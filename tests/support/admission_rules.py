"""Which objects of the known libraries belong in admitted.txt. The package reads only that list."""

import dataclasses
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyjaxckpt._objects.libraries import has_role, jax, library_of, optax
from pyjaxckpt._objects.libraries.equinox import is_token_class
from pyjaxckpt._objects.libraries.library import names, words
from pyjaxckpt._objects.reflect import lookup
from pyjaxckpt._objects.reflect.lookup import ABSENT, base_names
from pyjaxckpt._objects.trust.policy import homes_of, is_data_class, is_record


class Rules(NamedTuple):
    # Public modules whose exported functions are harmless on any arguments.
    exports: tuple = ()
    # Modules, with those beneath them, all of whose functions and closures are harmless.
    functions: tuple = ()
    # Modules, with those beneath them, whose pytree nodes, NamedTuples and enums are harmless.
    classes: tuple = ()
    # Further harmless objects, by name and by a test.
    listed: frozenset = frozenset()
    admits: Callable = lambda obj: False
    # Bare names that none of the above admits, nor the functions nested in them.
    refused: frozenset = frozenset()


# What NNX's transforms return. `vmap` and `scan` themselves take `transform_metadata` unchecked.
_TRANSFORMED = {
    "flax.nnx.graphlib": """UpdateContextManager
        UpdateContextManager.__call__.<locals>.update_context_manager_wrapper""",
    "flax.nnx.rnglib": "split_rngs.<locals>.split_rngs_decorator.<locals>.split_rngs_wrapper",
    "flax.nnx.transforms.autodiff": """CustomVjp SimpleCustomVjp SimpleCustomVjpFn SimpleGradFn
        SimpleRematFn _grad_general.<locals>.grad_wrapper _grad_general.<locals>.tree_grad_wrapper
        remat.<locals>.simple_remat_wrapper""",
    "flax.nnx.transforms.general": """merge_inputs.<locals>.merge_inputs_wrapper
        split_inputs.<locals>.split_inputs_wrapper""",
    "flax.nnx.transforms.iteration": """ScanFn SimpleScanFn SimpleVmapFn VmapFn
        _graph_updates_scan.<locals>.scan_wrapper _simple_scan.<locals>.simple_scan_wrapper
        vmap.<locals>.simple_vmap_wrapper vmap.<locals>.vmap_wrapper""",
    "flax.nnx.transforms.transforms": (
        "resolve_kwargs.<locals>.resolve_kwargs_decorator.<locals>.resolve_kwargs_wrapper"
    ),
}


def _is_layer_or_filter(obj):
    if not isinstance(obj, type):
        return False
    if obj.__module__ == "flax.nnx.filterlib":
        return (
            dataclasses.is_dataclass(obj) or hasattr(obj, "__nnx_repr__") or "__call__" in vars(obj)
        )
    return obj.__module__.startswith("flax.linen.") and "flax:Module" in base_names(obj)


# What `jax.checkpoint_policies` holds and makes: functions or instances, by release.
_POLICIES = """DotsSaveable SaveAnyNamesButThese SaveOnlyTheseNames checkpoint_dots dots_saveable
    dots_with_no_batch_dims_saveable everything_saveable nothing_saveable""" + "".join(
    f" {factory} {factory}.<locals>.policy"
    for factory in words(
        """offload_dot_with_no_batch_dims save_and_offload_only_these_names
        save_any_names_but_these save_anything_except_these_names save_from_both_policies
        save_only_these_names"""
    )
)


def _is_scalar_type(obj):
    return "jax:_ScalarMeta" in base_names(type(obj))


def _is_tag(obj):
    return type(obj).__module__ == "lineax._tags"


def _is_ufunc_or_scalar_type(obj):
    if type(obj) is np.ufunc:  # not those made by frompyfunc, which call anything
        return vars(np).get(obj.__name__) is obj
    return isinstance(obj, type) and issubclass(obj, np.generic)


RULES = {
    "diffrax": Rules(
        exports=("diffrax",),
        functions=("diffrax._event", "diffrax._root_finder._with_tols"),
        classes=("diffrax",),
        listed=names(
            {
                "diffrax": """ButcherTableau MultiButcherTableau StochasticButcherTableau
                Sil3.interpolation_cls ThirdOrderHermitePolynomialInterpolation.from_k""",
                "diffrax._saveat": "save_y",
                "diffrax._root_finder._with_tols": "use_stepsize_tol",
            }
        ),
        refused=frozenset({"citation"}),  # it prints
    ),
    "equinox": Rules(
        admits=lambda obj: is_token_class(type(obj)),
        classes=words(
            """equinox.nn equinox._ad equinox._enum equinox._jit equinox._module equinox._vmap_pmap
        equinox.internal._omega equinox.internal._progress_meter"""
        ),
        listed=names(
            {
                "equinox": """apply_updates combine filter is_array is_array_like is_inexact_array
                is_inexact_array_like partition if_array filter_checkpoint filter_custom_jvp
                filter_custom_vjp filter_eval_shape filter_grad filter_hessian filter_jacfwd
                filter_jacrev filter_jvp filter_shard filter_value_and_grad filter_vjp filter_vmap
                tree_equal""",
                "equinox._ad": """filter_custom_jvp.__init__.<locals>.fn_wrapper
                filter_custom_jvp.def_jvp.<locals>.fn_jvp_wrapper
                filter_custom_vjp._defvjp.<locals>.fn_bwd_wrapped
                filter_custom_vjp._defvjp.<locals>.fn_fwd_wrapped
                filter_custom_vjp._defvjp.<locals>.fn_wrapped""",
                "equinox.nn": "inference_mode",
                "equinox.nn._mlp": "_identity",
                "equinox.nn._shared": "SharedNode",
                "equinox.nn._weight_norm": "_norm_except_axis",
                "equinox._module._flatten": "MISSING",
                "equinox.internal._closure_to_pytree": "_Closure _FunctionWithEquality",
                "equinox._custom_types": "sentinel",
            }
        ),
    ),
    "flax": Rules(
        functions=words(
            """flax.linen.activation flax.linen.attention flax.linen.dtypes flax.linen.initializers
        flax.linen.pooling flax.nnx.nn.activations flax.nnx.nn.attention flax.nnx.nn.dtypes
        flax.nnx.nn.initializers flax.linen.recurrent flax.nnx.nn.recurrent"""
        ),
        classes=words(
            """flax.core.frozen_dict flax.core.meta flax.core.scope flax.linen flax.nnx flax.struct
        flax.training flax.traverse_util flax.typing"""
        ),
        listed=names(
            {
                "flax.linen": "BatchApply DenyList Module.apply Module.init with_partitioning",
                "flax.nnx": """Carry DiffState StateAxes cond custom_vjp fori_loop grad remat switch
                value_and_grad while_loop with_partitioning""",
                "flax.linen.module": "_ModuleInternalState",
                "flax.linen.spmd": "with_logical_partitioning.<locals>.wrapper",
                "flax.core.meta": "with_partitioning.<locals>.wrapper",
                "flax.nnx.variablelib": "with_metadata.<locals>.wrapper",
                "flax.nnx.graphlib": "GenericPytree NodeAttr LeafAttr VariableDef IndexesPytreeDef",
                "flax.typing": "HashableMapping MISSING",
            }
        )
        | names(_TRANSFORMED),
        admits=_is_layer_or_filter,
        # These take attributes by a given name, change other objects, or are machinery.
        refused=frozenset(
            words(
                """AttrPriority BackendMode Color CompactNameScope DelayedAccessor
                InstancePlaceholder LiftedModule ModuleState ObjectInfo Scope SplitBackups
                StaticCache ToNNX TraceState UpdateContext VariablePlaceholder
                _MsgpackExtType"""
            )
        ),
    ),
    "jax": Rules(
        exports=jax.NUMERIC,
        refused=frozenset(
            words(
                """fromfile load save savez get_printoptions printoptions set_printoptions
                from_dlpack infeed outfeed"""
            )
        ),
        functions=("jax._src.nn.initializers", "jax._src.flatten_util", *jax.EXAMPLES),
        classes=words(
            """jax.experimental.sparse jax._src.indexing jax._src.lax jax._src.scipy jax.lax
        jax._src.third_party.scipy jax.example_libraries.optimizers"""
        ),
        listed=names(
            {
                # Not `jit` itself, whose compiler options can name files to write.
                "jax": """Array ShapeDtypeStruct checkpoint custom_gradient custom_jvp custom_vjp
                eval_shape grad hessian jacfwd jacobian jacrev jvp linear_transpose linearize remat
                value_and_grad vjp vmap""",
                "jax.ad_checkpoint": "checkpoint_name",
                "jax.experimental.ode": "odeint",
                "jax._src.ad_checkpoint": f"checkpoint.<locals>.fun_remat {_POLICIES}",
                "jax._src.custom_derivatives": """custom_jvp.defjvps.<locals>.jvp
                custom_gradient.<locals>.wrapped_fun custom_gradient.<locals>.fwd
                custom_gradient.<locals>.bwd partition_list.<locals>.merge
                _closure_convert_for_avals.<locals>.converted_fun""",
                "jax._src.numpy.vectorize": "vectorize.<locals>.wrapped",
                "jax._src.source_info_util": """ExtendNameStackContextManager
                ExtendNameStackContextManager.__call__.<locals>.wrapper""",
                "jax._src.util": "HashablePartial",
                "jax._src.api": """grad.<locals>.grad_f grad.<locals>.grad_f_aux
                jacfwd.<locals>.jacfun jacrev.<locals>.jacfun
                value_and_grad.<locals>.value_and_grad_f vmap.<locals>.vmap_f
                _vmap.<locals>.vmap_f""",
                "jax._src.traceback_util": "api_boundary.<locals>.reraise_with_filtered_traceback",
                "jax.sharding": "AxisType",
                "jax.tree_util": """Partial keystr tree_all tree_broadcast tree_flatten
                tree_flatten_with_path tree_leaves tree_leaves_with_path tree_map tree_map_with_path
                tree_reduce tree_reduce_associative tree_structure tree_transpose tree_unflatten""",
            }
        ),
        admits=_is_scalar_type,
    ),
    "jaxopt": Rules(
        exports=words("jaxopt.prox jaxopt.projection jaxopt.loss"),
        classes=("jaxopt",),
    ),
    "lineax": Rules(
        exports=("lineax",),
        functions=("lineax._norm",),
        classes=("lineax",),
        admits=_is_tag,
    ),
    "numpy": Rules(
        listed=names(
            {
                "numpy": """all any arange argmax argmin argsort array asarray broadcast_to clip
                concatenate cumprod cumsum diag diff dot einsum expand_dims eye full interp linspace
                max mean min ones ones_like outer pad prod repeat reshape roll round sort squeeze
                stack std sum tile transpose tril triu var where zeros zeros_like"""
            }
        ),
        admits=_is_ufunc_or_scalar_type,
    ),
    "optax": Rules(
        exports=optax.LIBRARY.public,
        functions=words(
            """optax.contrib optax.schedules optax.transforms optax._src.alias optax._src.base
        optax._src.factorized optax._src.linesearch optax._src.lookahead optax._src.transform
        optax._src.wrappers optax.losses optax.microbatching optax.perturbations"""
        ),
        classes=("optax",),
        listed=names(
            {
                "optax": "MultiSteps MultiSteps.init MultiSteps.update",
                "optax.perturbations": "Gumbel Normal",
                "optax.schedules._inject": "WrappedSchedule",
            }
        ),
        # One prints with a given format, and the others take an attribute by a given name.
        refused=frozenset(words("_cond_print tree_get tree_get_all_with_path tree_set")),
    ),
    "optimistix": Rules(
        exports=("optimistix",),
        classes=("optimistix",),
        listed=names({"optimistix._misc": "_default_no_verbose"}),
    ),
    "ml_dtypes": Rules(admits=_is_ufunc_or_scalar_type),
}


def rules_of(module):
    library = library_of(module)
    return library and RULES[library.package]


def admits(obj):
    rules = rules_of(lookup.home_of(obj))
    if not rules or _is_refused(rules, obj):
        return False
    if lookup.is_class(obj):
        # The nodes of other modules are machinery: debuggers, compilers and callbacks.
        return _is_harmless(rules, obj) or (is_record(obj) and not _has_finaliser(obj))
    return _is_harmless(rules, obj) or _is_call_of_admitted_class(obj)


def admits_site(module, qualname):
    rules = rules_of(module)
    is_refused = qualname.partition(".")[0] in rules.refused or _is_test(module)
    is_listed = f"{module}:{qualname}" in rules.listed
    return is_listed or (_under(module, rules.functions) and not is_refused)


def _is_call_of_admitted_class(function):
    owner_name, _, member = lookup.plain_name(function).rpartition(".")
    owner = lookup.find(owner_name) if ":" in owner_name else ABSENT
    return (
        callable(function)
        and lookup.is_class(owner)
        and member == "__call__"
        and member in vars(owner)
        and lookup.home_of(owner) == lookup.home_of(function)
        and admits(owner)
    )


def _is_test(module):
    return any("test" in part.split("_") or part == "tests" for part in module.split("."))


def _is_refused(rules, obj):
    if lookup.is_class(obj) and has_role(obj, "passes_names"):
        return True
    is_named = lookup.text_attribute(obj, "__name__") in rules.refused
    return is_named or any(map(_is_test, homes_of(obj)))


def _under(module, prefixes):
    return any(lookup.is_within(module, prefix) for prefix in prefixes)


def _has_finaliser(cls):
    return lookup.class_member(cls, "__del__") is not ABSENT


def _is_harmless(rules, obj):
    if any(lookup.find(name) is obj for name in rules.listed) or rules.admits(obj):
        return True
    if lookup.is_class(obj):
        # Public modules, too, because some libraries make their classes claim those.
        is_listed = _under(obj.__module__, rules.classes) or obj.__module__ in rules.exports
        return is_listed and is_data_class(obj) and not _has_finaliser(obj)
    qualname = lookup.text_attribute(obj, "__qualname__")
    if not callable(obj):
        return False
    is_function = bool(qualname) and "." not in qualname
    if is_function and any(_under(home, rules.functions) for home in homes_of(obj)):
        return True
    return any(
        value is obj and lookup.is_public(name) and name not in rules.refused
        for module in rules.exports
        for name, value in list(lookup.own_dict(sys.modules.get(module)).items())
    )
