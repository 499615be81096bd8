"""Optax: its optimisers, which are closures, and their states."""

from .library import Library, OptimiserStates, words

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
)
