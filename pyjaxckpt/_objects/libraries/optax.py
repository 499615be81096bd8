"""Optax: its optimisers, which are closures, and their states."""

from .library import Library, OptimiserStates, names, words

_PUBLIC = words(
    """optax optax.schedules optax.contrib optax.transforms optax.losses optax.tree optax.tree_utils
    optax.assignment optax.perturbations optax.projections optax.second_order"""
)

STATES = OptimiserStates(
    prefixes=("optax.", "optax:"),
    hole=":MaskedNode",
    masked=":MaskedState",
    factored=":FactoredState",
    unfactored="v",
    moments=frozenset(
        words(
            """mu nu nu_max trace e_g e_x m v n g v_row v_col sum_of_squares acc_grads grad_acc
            exp_avg exp_avg_sq"""
        )
    ),
    average="ema",
    weight_copies=frozenset(words("fast slow z")),
)

LIBRARY = Library(
    "optax",
    public=_PUBLIC,
    exports=_PUBLIC,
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
)
