"""JAX: its public modules, wrappers and array-like classes."""

from .library import WRAPPER, Library, names, words

_NUMERIC = """jax.nn jax.nn.initializers jax.numpy jax.numpy.fft jax.numpy.linalg jax.lax
    jax.lax.linalg jax.random jax.image jax.scipy.linalg jax.scipy.special jax.tree jax.ops
    jax.flatten_util jax.scipy.cluster.vq jax.scipy.fft jax.scipy.integrate jax.scipy.interpolate
    jax.scipy.ndimage jax.scipy.optimize jax.scipy.signal jax.scipy.sparse.linalg
    jax.scipy.spatial.transform jax.scipy.stats"""
_DISTRIBUTIONS = """bernoulli beta betabinom binom cauchy chi2 dirichlet expon gamma gennorm geom
    gumbel_l gumbel_r laplace logistic multinomial multivariate_normal nbinom norm pareto poisson t
    truncnorm uniform vonmises wrapcauchy"""
NUMERIC = (*words(_NUMERIC), *(f"jax.scipy.stats.{name}" for name in words(_DISTRIBUTIONS)))
EXAMPLES = words("jax.example_libraries.optimizers jax.example_libraries.stax")
LIBRARY = Library(
    "jax",
    public=(
        *NUMERIC,
        *words("jax jax.tree_util jax.sharding jax.experimental.sparse jax.experimental.ode"),
        *("jax.ad_checkpoint", *EXAMPLES),
    ),
    imported_by={"jax._src.flatten_util": "jax.flatten_util"},
    in_source=names({"jax": "device_put jit named_call named_scope", "jax.numpy": "finfo iinfo"}),
    safe_methods=frozenset(words("block_until_ready flatten_up_to todense unflatten")),
    changing_methods=frozenset(words("defjvp defjvps defvjp")),
    # These lead to a compiler, whose options can name files, or to the runtime.
    unsafe_attributes=frozenset(words("client compile lower unsafe_buffer_pointer")),
    adapters={"jax:custom_jvp": WRAPPER, "jax:custom_vjp": WRAPPER},
    roles={
        "jax:Partial": "plain_hooks",
        "jax:Ref": "array",
        "jax:_IndexUpdateRef": "index_update",
        **dict.fromkeys(("jax:ufunc", "jax:custom_jvp", "jax:custom_vjp"), "function"),
    },
    copies_attributes=True,
)
