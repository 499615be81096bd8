"""Classes that are made at run time, and functions inside wrappers."""

import functools
import typing

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beartype import beartype
from flax import nnx
from jaxtyping import Array, Float, TypeCheckError, jaxtyped
from support.trips import trip

import pyjaxckpt as ckpt

X = np.arange(3, dtype=np.float32)


class Cell(nn.Module):
    shift: float = 0.0

    @nn.compact
    def __call__(self, carry, x):
        w = self.param("w", nn.initializers.ones, ())
        return carry + w * x, w * x + self.shift


STACKED = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}}
# Each has the weights that its class takes, and the carry that it then gives.
LIFTS = {
    "remat": (lambda: nn.remat(Cell), 2.0, [0, 2, 4]),
    "jit": (lambda: nn.jit(Cell), 2.0, [0, 2, 4]),
    "vmap": (lambda: nn.vmap(Cell, in_axes=(None, 0), **STACKED), [2.0] * 3, [0, 2, 4]),
    "scan": (lambda: nn.scan(Cell, **STACKED), [2.0] * 3, 6),
    "nested": (lambda: nn.scan(nn.remat(Cell), reverse=True, **STACKED), [2.0] * 3, 6),
}
PROGRAM = """
    import flax.linen as nn

    class Double(nn.Module):
        def __call__(self, x):
            return 2 * x

    Remat = nn.remat(Double)
    Jit = nn.jit(Double)
    Nested = nn.vmap(nn.remat(Double), variable_axes={}, split_rngs={}, out_axes=1)
"""


@pytest.mark.parametrize("lift", LIFTS)
def test_a_lifted_class_that_no_global_holds_is_made_again(lift):
    make, w, carry = LIFTS[lift]
    live = make()(shift=1.0)
    loaded = trip(trip(live))
    assert [c.__name__ for c in type(loaded).__mro__] == [c.__name__ for c in type(live).__mro__]
    got = loaded.apply({"params": {"w": np.float32(w)}}, np.float32(0), X)
    assert [part.tolist() for part in got] == [carry, [1, 3, 5]]


def test_instances_and_the_class_itself_share_one_lifted_class():
    lifted = nn.remat(Cell)
    first, second, cls = trip([lifted(1.0), lifted(2.0), lifted])
    assert type(first) is type(second) is cls and cls.__base__ is Cell
    assert (first.shift, second.shift) == (1, 2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Remat", [[0, 2, 4]]), ("Jit", [[0, 2, 4]]), ("Nested", [[0], [2], [4]])],
)
def test_a_lifted_class_that_a_global_holds_loads_in_a_new_run(modules, name, expected):
    data = ckpt.dumps(getattr(modules.write("lifted", PROGRAM), name)())
    again = modules.write("lifted", PROGRAM)
    loaded = ckpt.loads(data)
    assert isinstance(loaded, again.Double)
    assert loaded.apply({}, X[None]).tolist() == expected


T = typing.TypeVar("T")


class Region(typing.Generic[T]):
    def __init__(self, item):
        self.item = item


def sized(size):
    return type(f"Region{size}", (Region,), {"size": size})


Wide = sized(8)


def test_an_instance_of_a_generic_class_keeps_its_parameter():
    loaded, alias = trip([Region[int](3), Region[float]], trust=[__name__])
    assert (type(loaded), loaded.item, loaded.__orig_class__) == (Region, 3, Region[int])
    assert alias == Region[float]


def test_a_generated_class_is_found_by_the_global_that_holds_it():
    loaded, cls = trip([Wide(3), Wide], trust=[__name__])
    assert type(loaded) is cls is Wide
    assert (loaded.item, loaded.size) == (3, 8)


def triple(x):
    return 3 * x


@functools.lru_cache
def decorated(x):
    return 2 * x


@eqx.filter_custom_vjp
def clipped(x):
    return x


@clipped.def_fwd
def clipped_forward(perturbed, x):
    return x, None


@clipped.def_bwd
def clipped_backward(residuals, gradient, perturbed, x):
    return 0.25 * gradient


@pytest.mark.parametrize("function", [decorated, clipped])
def test_a_wrapped_function_is_found_by_its_global(function):
    assert trip(function, trust=[__name__]) is function


def test_a_cache_around_a_plain_function_is_made_again_empty():
    live = functools.lru_cache(maxsize=4, typed=True)(triple)
    live(1)
    loaded = trip(live, trust=[__name__])
    assert loaded.cache_parameters() == {"maxsize": 4, "typed": True}
    assert (loaded.cache_info().currsize, loaded(2), live.cache_info().currsize) == (0, 6, 1)


def test_nnx_jit_keeps_its_options():
    live = nnx.jit(repeat, static_argnames="times")
    loaded = trip(live, trust=[__name__])
    assert type(loaded) is type(live)
    assert loaded(X, times=2).tolist() == [0, 1, 2, 0, 1, 2]


def repeat(x, times):
    return jnp.concatenate([x] * times)


class Field:
    def __init__(self):
        self.scale = X.copy()
        self.at = jax.jit(self.at)

    def at(self, x):
        return self.scale * x


def test_a_jitted_method_is_bound_to_the_loaded_object():
    live = Field()
    loaded = trip(live, trust=[__name__])
    loaded.scale = loaded.scale + 1
    assert type(loaded.at) is type(live.at)
    assert loaded.at(2.0).tolist() == [2, 4, 6]


def checked_scaling(scale):
    @jaxtyped(typechecker=beartype)
    def apply(x: Float[Array, "3"]) -> Float[Array, "3"]:
        return scale * x

    return apply


def test_a_nested_def_under_jaxtyping_still_checks_its_types():
    loaded = trip(checked_scaling(2.0), trust=[__name__])
    assert loaded(jnp.asarray(X)).tolist() == [0, 2, 4]
    with pytest.raises(TypeCheckError):
        loaded(jnp.asarray(X[None]))
