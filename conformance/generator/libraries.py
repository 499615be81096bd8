"""Objects of real libraries. The object level loads them as a writer wrote them."""

from typing import Any

from .cases import Cases, valid
from .values import (
    Node,
    codec,
    const,
    dict_of,
    fields,
    function,
    jax,
    name,
    node,
    op,
    tuple_of,
    var,
)

_RESULTS = """successful max_steps_reached singular breakdown stagnation conlim nonfinite_input
    nonlinear_max_steps_reached nonlinear_divergence nonfinite dt_min_reached event_occurred
    max_steps_rejected internal_error"""


def _module(cls: str, static: str = "", /, **named: Any) -> Node:
    children = [field for field in named if field not in static.split()]
    return node("object", cls, fields=fields(**named), children=children)


def _linear(weight: Any, bias: Any, outputs: int = 2) -> Node:
    return _module(
        "equinox.nn:Linear",
        "in_features out_features use_bias",
        weight=weight,
        bias=bias,
        in_features=2,
        out_features=outputs,
        use_bias=bias is not None,
    )


def _mlp() -> Node:
    static = {"use_bias": True, "use_final_bias": True, "in_size": 2, "out_size": 1}
    static |= {"width_size": 2, "depth": 1, "scan": False}
    layers = tuple_of(
        _linear(jax("layers.0.weight", [1, 2, -3, 1], [2, 2]), jax("layers.0.bias", [0.5, 0])),
        _linear(jax("layers.1.weight", [2, 7], [1, 2]), jax("layers.1.bias", [-1]), 1),
    )
    return _module(
        "equinox.nn:MLP",
        " ".join(static),
        layers=layers,
        activation=name("jax.nn:relu"),
        final_activation=function(var("x")),
        **static,
    )


def _shared() -> Node:
    def weight_of(index: int) -> Node:
        return function(op("attr", op("item", var("x"), const(index)), name="weight"))

    layers = tuple_of(
        _linear(jax("pytree.0.weight", [1, 2, 3, 4], [2, 2]), None),
        _linear(node("object", "equinox.nn._shared:SharedNode"), None),
    )
    return _module("equinox.nn:Shared", pytree=layers, where=weight_of(1), get=weight_of(0))


def _solution() -> Node:
    def integer(path: str, number: int) -> Any:
        return jax(path, [number], [], "int32")

    inside = "interpolation"
    interpolation = _module(
        "diffrax:DenseInterpolation",
        "interpolation_cls",
        ts=jax(f"{inside}.ts", [0, 0.5, 1]),
        ts_size=integer(f"{inside}.ts_size", 3),
        infos=dict_of(
            y0=jax(f"{inside}.infos.y0", [1, 0.5]), y1=jax(f"{inside}.infos.y1", [0.5, 0.25])
        ),
        interpolation_cls=name("diffrax:LocalLinearInterpolation"),
        direction=integer(f"{inside}.direction", 1),
        t0_if_trivial=jax(f"{inside}.t0_if_trivial", [0], []),
        y0_if_trivial=jax(f"{inside}.y0_if_trivial", [1], []),
    )
    result = codec(
        "enumeration",
        **{"class": name("diffrax:RESULTS")},
        members=tuple_of(*_RESULTS.split()),
        _value=integer("result._value", 0),
    )
    return _module(
        "diffrax:Solution",
        t0=jax("t0", [0], []),
        t1=jax("t1", [1], []),
        ts=jax("ts", [1]),
        ys=jax("ys", [0.25]),
        interpolation=interpolation,
        stats=dict_of(num_steps=integer("stats.num_steps", 2)),
        result=result,
        **dict.fromkeys(("solver_state", "controller_state", "made_jump", "event_mask")),
    )


def _adam() -> Node:
    moments = fields(
        count=jax("0.count", [3], [], "int32"),
        mu=dict_of(w=jax("0.mu.w", [1, -2])),
        nu=dict_of(w=jax("0.nu.w", [4, 8])),
    )
    return tuple_of(
        node("namedtuple", "optax:ScaleByAdamState", fields=moments),
        node("namedtuple", "optax:EmptyState", fields=[]),
    )


def cases() -> Cases:
    yield from valid(
        "libraries", "G1 N2 P1 T1", mlp=_mlp(), shared=_shared(), solution=_solution(), adam=_adam()
    )
