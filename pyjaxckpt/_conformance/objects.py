"""The object level: rebuild what a writer wrote with the real libraries, and use it.

The numbers that are expected follow by hand from the cases' definitions.
"""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

LIBRARIES = ("equinox", "diffrax", "optax")


def _mlp(model: Any) -> tuple[Any, Any]:
    import equinox

    # relu([[1, 2], [-3, 1]] @ [1, 2] + [0.5, 0]) = [5.5, 0], then [2, 7] @ that - 1
    return equinox.filter_jit(model)(np.array([1, 2], "float32")), [10]


def _shared(model: Any) -> tuple[Any, Any]:
    first, second = model()
    return second(first(np.array([1, 1], "float32"))), [17, 37]  # [[1, 2], [3, 4]], twice


def _solution(solution: Any) -> tuple[Any, Any]:
    import diffrax

    # Euler steps for y' = -y: 1, 0.5 and 0.25, joined by lines.
    return [solution.evaluate(0.75), solution.result == diffrax.RESULTS.successful], [0.375, 1]


def _adam(state: Any) -> tuple[Any, Any]:
    import optax

    gradient = {"w": np.array([2, 4], "float32")}
    _, (moments, _) = optax.adam(0.1, b1=0.5, b2=0.75).update(gradient, state)
    return [moments.count, *moments.mu["w"], *moments.nu["w"]], [4, 1.5, 1, 4, 10]


USES: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "valid/libraries/mlp": _mlp,
    "valid/libraries/shared": _shared,
    "valid/libraries/solution": _solution,
    "valid/libraries/adam": _adam,
}


def require_libraries() -> None:
    missing = [name for name in LIBRARIES if importlib.util.find_spec(name) is None]
    if missing:
        raise ImportError(f"the object level needs more: pip install {' '.join(missing)}")


def problem(case_id: str, path: Path) -> str | None:
    from .._api.load import load

    try:
        found, wanted = USES[case_id](load(path, progress=False))
        found = np.asarray(found, np.float64)
    except Exception as error:  # the libraries may raise anything at a wrong object
        return f"it cannot be loaded and used: {type(error).__name__}: {error}"
    if found.shape != np.shape(wanted) or not np.allclose(found, wanted):
        return f"the loaded object computes {found.tolist()}, not {wanted}"
    return None
