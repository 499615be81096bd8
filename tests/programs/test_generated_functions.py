"""A stored program or jaxpr gives what the original does, on functions that are made at random."""

import contextlib
import io
import os
import random

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun
from support.trips import trip

import pyjaxckpt as ckpt

SEEDS = range(int(os.environ.get("FUNCTION_SEEDS", "8")))


def scanned(a, b, key):
    def step(carry, item):
        return (jnp.tanh(carry[0] + item * b), carry[1] * 0.5), jnp.sqrt(jnp.abs(carry[1]))

    (last, _), roots = lax.scan(step, (a, a * 0), b)
    return [last, roots.sum(0)]


def branched(a, b, key):
    return list(lax.cond(b[0] > 0, lambda: (a * b, jnp.sqrt(a * 0)), lambda: (a - b, b)))


# Each gives vectors. Some have no derivative where they are used, as a norm has none at zero.
STEPS = [
    lambda a, b, key: [a * b + 0.5],
    lambda a, b, key: [jax.nn.relu(a) - jnp.sin(b)],
    lambda a, b, key: [a + jax.random.normal(key, (3,), a.dtype)],
    lambda a, b, key: [a * jax.random.bernoulli(jax.random.split(key)[1], 0.5, (3,))],
    lambda a, b, key: [b, jnp.full(3, jnp.linalg.norm(a - a))],
    lambda a, b, key: list(jax.jit(lambda a, b: (a + b, jnp.sqrt(b * 0)))(a, b)),
    lambda a, b, key: list(jax.checkpoint(lambda a: (jnp.cos(a), jnp.sqrt(a * 0)))(a)),
    lambda a, b, key: [jnp.cumsum(a.astype(jnp.bfloat16)).astype(a.dtype)],
    scanned,
    branched,
]


def generated(seed):
    def function(tree, x, rate, key):
        choices = random.Random(seed)
        values = [tree["w"], x]
        for number in range(4):
            step = choices.choice(STEPS)
            sound = [values[0], values[1]]
            made = step(*choices.sample(sound, 2), jax.random.fold_in(key, number))
            values = [made[0], choices.choice(sound), *values[2:], *made[1:]]
        weak = tree["decay"] * rate
        return [
            values[0] @ tree["w"],
            values[0] * values[1],
            *values[2:],
            weak,
            jnp.argmax(values[0]),
        ]

    return function


TREE = {"w": jnp.array([0.5, -1.0, 2.0]), "decay": jnp.asarray(0.5)}
ARGUMENTS = jnp.array([1.0, 0.25, -2.0]), 0.5, jax.random.key(1)


def assert_alike(got, expected):
    for one, other in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert jax.typeof(one) == jax.typeof(other)
        np.testing.assert_allclose(one, other, rtol=1e-2, atol=1e-5)


def stored(function, *examples, tree=TREE, **options):
    spec = ckpt.program(function, *examples, platforms="cpu", **options)
    return ckpt.load_program(io.BytesIO(ckpt.dumps(tree, programs={"f": spec})))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_program_and_a_jaxpr_give_what_the_function_does(seed):
    function = generated(seed)
    with jax.threefry_partitionable(seed % 2 == 0):
        original = jax.make_jaxpr(function)(TREE, *ARGUMENTS)
        program = stored(function, *ARGUMENTS, gradient=True)

    def calling(jaxpr):
        return lambda tree, *args: jaxpr_as_fun(jaxpr)(*jax.tree.leaves((tree, args)))

    def results(call):
        def slope(tree, x):
            return jax.grad(lambda *varied: call(*varied, *ARGUMENTS[1:])[0], (0, 1))(tree, x)

        found = jax.jit(slope)(TREE, ARGUMENTS[0])
        return jax.jit(call)(TREE, *ARGUMENTS), found[0]["w"], found[1]

    expected = results(calling(original))
    assert_alike(results(calling(trip(original))), expected)
    got = results(program.apply)
    assert_alike(got[0], expected[0])
    for slope, wanted in zip(got[1:], expected[1:]):  # JAX itself may leave a NaN in a loop
        assert not np.isnan(slope).any()
        assert_alike(slope, jnp.where(jnp.isnan(wanted), slope, wanted))


def test_a_used_output_with_no_derivative_still_gives_nan():
    program = stored(
        lambda t, x: (t["w"] @ x, jnp.sqrt(t["w"] * 0).sum()), ARGUMENTS[0], gradient=True
    )
    slope = jax.grad(lambda weights: sum(program.apply(weights, ARGUMENTS[0])))(program.weights)
    assert np.isnan(slope["w"]).all()


def checked(x):
    return eqx.branched_error_if(x, x[0] > 9, (x[0] > 99).astype(int), ["large", "vast"])


PLACES = {
    "at the top": checked,
    "in a call": jax.jit(checked),
    "in a branch": lambda x: lax.cond(x[1] > 0, checked, jnp.sin, x),
    "in a scan": lambda x: lax.scan(lambda c, _: (checked(c), None), x, length=2)[0],
    "in a batch": lambda x: jax.vmap(checked)(jnp.stack([x * 0, x])).sum(0),
    "in another program": None,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_failed_check_raises_with_its_message(place):
    inner = PLACES[place]
    if place == "in another program":
        inner = stored(lambda tree, x: checked(x), jnp.ones(2), gradient=True)

    def function(tree, x):
        y = eqx.error_if(inner(x), x[1] < 0, "negative")
        return y.sum(), jnp.argmax(y)

    program = stored(function, jnp.ones(2), gradient=True)
    assert_alike(program(jnp.ones(2)), function(TREE, jnp.ones(2)))
    for x, message in (([10.0, 1.0], "large"), ([100.0, 1.0], "vast"), ([1.0, -1.0], "negative")):
        with pytest.raises(ckpt.CheckpointError, match=f"'f' failed: {message}"):
            program(jnp.array(x))


@pytest.mark.parametrize(
    "transform",
    [
        jax.jit,
        lambda f: jax.jit(jax.grad(f)),
        lambda f: lambda x: jax.vmap(f)(jnp.stack([x * 0, x])),
    ],
    ids=["jit", "grad", "vmap"],
)
def test_a_failed_check_raises_under_a_transformation(transform):
    call = transform(stored(lambda tree, x: checked(x).sum(), jnp.ones(2), gradient=True))
    assert np.isfinite(call(jnp.ones(2))).all()
    with pytest.raises(RuntimeError, match="failed: large"):
        jax.block_until_ready(call(jnp.full(2, 10.0)))
    with contextlib.suppress(RuntimeError):  # or JAX raises it again when the process ends
        jax.effects_barrier()


@pytest.mark.parametrize(
    ("dtype", "fitting", "unfit"),
    [
        ("uint8", 255, 256),
        ("uint32", 3_000_000_000, -1),
        ("float16", 6e4, 1e5),
        ("float32", 1e38, 1e39),
    ],
)
def test_a_number_that_does_not_fit_its_argument_is_an_error(dtype, fitting, unfit):
    program = stored(lambda tree, batch: batch["n"], {"n": np.ones((), dtype)})
    assert program({"n": fitting}) == np.array(fitting, dtype)
    with pytest.raises(ckpt.MismatchError, match=f"batch.n is .*{dtype} cannot hold"):
        program(batch={"n": unfit})


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.hessian, lambda f: jax.jit(jax.jacfwd(f))])
def test_forward_mode_names_what_does_work(transform):
    program = stored(lambda tree, x: tree["w"] @ x**2, ARGUMENTS[0], gradient=True)
    with pytest.raises(ckpt.UnsupportedError, match="first derivative"):
        transform(program)(ARGUMENTS[0])
    assert_alike(jax.jacrev(program)(ARGUMENTS[0]), 2 * TREE["w"] * ARGUMENTS[0])
