"""JAX: its numerical functions and transformations."""

from typing import Any

from ..reflect.lookup import base_names
from .library import Library, names, words

_NUMERIC = """jax.nn jax.nn.initializers jax.numpy jax.numpy.fft jax.numpy.linalg jax.lax
    jax.lax.linalg jax.random jax.image jax.scipy.linalg jax.scipy.special jax.tree"""


def _is_scalar_type(obj: Any) -> bool:
    return "jax:_ScalarMeta" in base_names(type(obj))


LIBRARY = Library(
    "jax",
    public=words(f"{_NUMERIC} jax jax.tree_util jax.sharding jax.experimental.sparse"),
    exports=words(_NUMERIC),
    refused=frozenset(
        words(
            """fromfile load save savez get_printoptions printoptions set_printoptions from_dlpack
            infeed outfeed"""
        )
    ),
    functions=("jax._src.nn.initializers",),
    classes=words(
        "jax.experimental.sparse jax._src.indexing jax._src.lax jax._src.scipy.stats jax.lax"
    ),
    listed=names(
        {
            "jax": "Array ShapeDtypeStruct checkpoint grad jacfwd jacrev jvp value_and_grad vmap",
            "jax._src.ad_checkpoint": "checkpoint.<locals>.fun_remat",
            "jax._src.api": """grad.<locals>.grad_f grad.<locals>.grad_f_aux jacfwd.<locals>.jacfun
                jacrev.<locals>.jacfun value_and_grad.<locals>.value_and_grad_f
                vmap.<locals>.vmap_f _vmap.<locals>.vmap_f""",
            "jax._src.traceback_util": "api_boundary.<locals>.reraise_with_filtered_traceback",
            "jax.sharding": "AxisType",
            "jax.tree_util": "Partial tree_leaves tree_map",
        }
    ),
    admits=_is_scalar_type,
    roles={
        "jax:Partial": "plain_hooks",
        "jax:Ref": "array",
        "jax:_IndexUpdateRef": "index_update",
        **dict.fromkeys(("jax:ufunc", "jax:custom_jvp", "jax:custom_vjp"), "function"),
    },
    copies_attributes=True,
)
