"""JAX: its numerical functions and transformations."""

from typing import Any

from ..reflect.lookup import base_names
from .library import WRAPPER, Library, names, words

_NUMERIC = """jax.nn jax.nn.initializers jax.numpy jax.numpy.fft jax.numpy.linalg jax.lax
    jax.lax.linalg jax.random jax.image jax.scipy.linalg jax.scipy.special jax.tree jax.ops
    jax.flatten_util jax.scipy.cluster.vq jax.scipy.fft jax.scipy.integrate jax.scipy.interpolate
    jax.scipy.ndimage jax.scipy.optimize jax.scipy.signal jax.scipy.sparse.linalg
    jax.scipy.spatial.transform jax.scipy.stats"""
_DISTRIBUTIONS = """bernoulli beta betabinom binom cauchy chi2 dirichlet expon gamma gennorm geom
    gumbel_l gumbel_r laplace logistic multinomial multivariate_normal nbinom norm pareto poisson t
    truncnorm uniform vonmises wrapcauchy"""
_EXPORTS = (*words(_NUMERIC), *(f"jax.scipy.stats.{name}" for name in words(_DISTRIBUTIONS)))
_EXAMPLES = words("jax.example_libraries.optimizers jax.example_libraries.stax")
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


def _is_scalar_type(obj: Any) -> bool:
    return "jax:_ScalarMeta" in base_names(type(obj))


LIBRARY = Library(
    "jax",
    public=(
        *_EXPORTS,
        *words("jax jax.tree_util jax.sharding jax.experimental.sparse jax.experimental.ode"),
        *("jax.ad_checkpoint", *_EXAMPLES),
    ),
    imported_by={"jax._src.flatten_util": "jax.flatten_util"},
    exports=_EXPORTS,
    refused=frozenset(
        words(
            """fromfile load save savez get_printoptions printoptions set_printoptions from_dlpack
            infeed outfeed"""
        )
    ),
    functions=("jax._src.nn.initializers", "jax._src.flatten_util", *_EXAMPLES),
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
            "jax._src.api": """grad.<locals>.grad_f grad.<locals>.grad_f_aux jacfwd.<locals>.jacfun
                jacrev.<locals>.jacfun value_and_grad.<locals>.value_and_grad_f
                vmap.<locals>.vmap_f _vmap.<locals>.vmap_f""",
            "jax._src.traceback_util": "api_boundary.<locals>.reraise_with_filtered_traceback",
            "jax.sharding": "AxisType",
            "jax.tree_util": """Partial keystr tree_all tree_broadcast tree_flatten
                tree_flatten_with_path tree_leaves tree_leaves_with_path tree_map tree_map_with_path
                tree_reduce tree_reduce_associative tree_structure tree_transpose tree_unflatten""",
        }
    ),
    admits=_is_scalar_type,
    adapters={"jax:custom_jvp": WRAPPER, "jax:custom_vjp": WRAPPER},
    roles={
        "jax:Partial": "plain_hooks",
        "jax:Ref": "array",
        "jax:_IndexUpdateRef": "index_update",
        **dict.fromkeys(("jax:ufunc", "jax:custom_jvp", "jax:custom_vjp"), "function"),
    },
    copies_attributes=True,
)
