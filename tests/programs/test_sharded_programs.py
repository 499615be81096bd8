"""Programs over weights on 4 CPU devices. The file is also its own worker script."""

import io

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from support import scenarios

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

W, X = np.arange(16, dtype="float32").reshape(4, 4), np.ones((4, 4), "float32")


def saved(axis_type, function, **options):
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(axis_type,))
    tree = {"w": jax.device_put(W, jax.NamedSharding(mesh, jax.P("rows")))}
    with jax.set_mesh(mesh):
        spec = ckpt.program(function, X, platforms=["cpu"], **options)
        return mesh, io.BytesIO(ckpt.dumps(tree, programs={"p": spec}))


def a_constraint_does_not_tie_a_program_to_its_mesh():
    def constrained(tree, x):
        return jax.lax.with_sharding_constraint(tree["w"] @ x, jax.P("rows"))

    file = saved(AxisType.Auto, constrained)[1]
    for sharding, count in ((None, 4), (jax.sharding.SingleDeviceSharding(jax.devices()[1]), 1)):
        program = ckpt.load_program(io.BytesIO(file.getvalue()), sharding=sharding)
        assert len(program.weights["w"].devices()) == count
        np.testing.assert_array_equal(program(X), W @ X)


def explicit_axes_are_differentiated():
    mesh, file = saved(AxisType.Explicit, lambda tree, x: tree["w"] @ x, gradient=True)
    program = ckpt.load_program(file)
    gradient = jax.jit(jax.grad(lambda weights: program.apply(weights, X).sum()))
    np.testing.assert_array_equal(gradient(program.weights)["w"], 4 * X)
    with jax.set_mesh(mesh):
        assert gradient(program.weights)["w"].sharding.spec[0] == "rows"


SCENARIOS = [a_constraint_does_not_tie_a_program_to_its_mesh, explicit_axes_are_differentiated]


@pytest.fixture(scope="module")
def outcome():
    return scenarios.finish([scenarios.start(__file__, devices=4)])[0]


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_on_four_devices(outcome, name):
    outcome.check(name)


if __name__ == "__main__":
    scenarios.run(SCENARIOS)
