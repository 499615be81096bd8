"""The build level: a writer gets weights and a description, and makes the graph itself."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .bulk import noise
from .suite import Case

MODELS = ("mlp", "adam")


class ModelCase(Case):
    model: str = ""
    description: dict[str, Any] = {}  # noqa: RUF012
    shapes: dict[str, list[int]] = {}  # noqa: RUF012

    def weights(self) -> dict[str, np.ndarray]:
        drawn = {name: _numbers(f"{self.id} {name}", shape) for name, shape in self.shapes.items()}
        # Adam's second moments are never negative.
        return {name: abs(array) if name[:3] == "nu." else array for name, array in drawn.items()}

    def request(self, path: Path) -> dict[str, Any]:
        weights = {
            name: {"dtype": "float32", "shape": list(array.shape), "hex": array.tobytes().hex()}
            for name, array in self.weights().items()
        }
        asked = {"model": self.model, "description": self.description, "weights": weights}
        return {"op": "build", **asked, "path": str(path)}


def _numbers(seed: str, shape: list[int]) -> np.ndarray:
    return (noise(seed, math.prod(shape)).view(np.int8) / 128).astype("<f4").reshape(shape)


def _case(name: str, model: str, description: Any, shapes: Any) -> ModelCase:
    return ModelCase(
        id=f"valid/{model}/{name}",
        rules=["G1", "N2", "P1"],
        features=[],
        file="",
        model=model,
        description=description,
        shapes=shapes,
    )


def _mlp_case(name: str, sizes: list[int], activation: str, use_bias: bool) -> ModelCase:
    shapes = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        shapes[f"layers.{layer}.weight"] = [outputs, inputs]
        if use_bias:
            shapes[f"layers.{layer}.bias"] = [outputs]
    description = {"sizes": sizes, "activation": activation, "use_bias": use_bias}
    return _case(name, "mlp", description, shapes)


def _adam_case(name: str, count: int, **parameters: list[int]) -> ModelCase:
    shapes = {f"{moment}.{p}": shape for moment in ("mu", "nu") for p, shape in parameters.items()}
    return _case(name, "adam", {"count": count, "parameters": list(parameters)}, shapes)


def cases() -> Iterator[ModelCase]:
    yield _mlp_case("one-hidden-layer", [3, 5, 2], "relu", True)
    yield _mlp_case("square-weights", [4, 4, 4, 4], "sigmoid", True)
    yield _mlp_case("without-biases", [2, 6, 6, 3], "silu", False)
    yield _mlp_case("twelve-layers", [5, *[3] * 11, 1], "sigmoid", True)
    yield _adam_case("one-parameter", 3, w=[2])
    yield _adam_case("several-parameters", 70_000, w=[3, 2], b=[2], scale=[])


def build(model: str, description: dict[str, Any], weights: dict[str, np.ndarray]) -> Any:
    """The object itself, made by its library."""
    import equinox
    import jax
    import optax

    arrays = {name: jax.numpy.asarray(array) for name, array in weights.items()}
    if model == "adam":
        mu, nu = ({p: arrays[f"{m}.{p}"] for p in description["parameters"]} for m in ("mu", "nu"))
        count = jax.numpy.int32(description["count"])
        return optax.ScaleByAdamState(count, mu, nu), optax.EmptyState()
    sizes = description["sizes"]
    use_bias = description["use_bias"]
    mlp = equinox.filter_eval_shape(
        equinox.nn.MLP,
        in_size=sizes[0],
        out_size=sizes[-1],
        width_size=sizes[1],
        depth=len(sizes) - 2,
        activation=getattr(jax.nn, description["activation"]),
        use_bias=use_bias,
        use_final_bias=use_bias,
        key=jax.random.key(0),
    )

    def weight_at(path: Any, leaf: Any) -> Any:
        return arrays.get(jax.tree_util.keystr(path, simple=True, separator="."), leaf)

    return jax.tree_util.tree_map_with_path(weight_at, mlp)


def problem(case: ModelCase, path: Path) -> str | None:
    """How the file's object differs from the one that the library makes, if it does."""
    import equinox
    import jax

    from .._api.load import load

    wanted = build(case.model, case.description, case.weights())
    try:
        found = load(path, progress=False)
        # Functions are judged by what they compute, for a lambda may stand in for a name.
        found_arrays, wanted_arrays = (equinox.filter(t, equinox.is_array) for t in (found, wanted))
        wanted_structure: Any = jax.tree.structure(wanted_arrays)
        if wanted_structure != jax.tree.structure(found_arrays):
            return "the loaded object has other classes, static fields or arrays than described"
        pairs = zip(jax.tree.leaves_with_path(wanted_arrays), jax.tree.leaves(found_arrays))
        for (place, wanted_array), found_array in pairs:
            if not equinox.tree_equal(found_array, wanted_array, typematch=True):
                return f"{jax.tree_util.keystr(place)} is not the JAX array that was given"
        if case.model == "mlp":
            x = _numbers(case.id, case.description["sizes"][:1])
            output = found(x)
            wanted_output = wanted(x)
            if not np.allclose(output, wanted_output, atol=1e-6):
                return f"the loaded object computes {output.tolist()}, not {wanted_output.tolist()}"
    except Exception as error:  # the libraries may raise anything at a wrong object
        return f"it cannot be loaded and used: {type(error).__name__}: {error}"
    return None
