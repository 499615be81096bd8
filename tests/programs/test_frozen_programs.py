"""Files with `programs`, `jaxprs` and `exported`, written on jax 0.10.2 and never regenerated.

CI also runs these on the newest JAX, which shows that it still runs what the oldest exported.
"""

import jax
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun
from support import frozen_files, jaxprs
from support.programs import PARAMS, X, mlp

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

FROZEN = frozen_files.ROOT / "format-1-programs"
FILES = sorted(FROZEN.iterdir())


def program(name):
    return ckpt.load_program(FROZEN / "programs.jaxckpt", name)


def close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-3, 1e-6)


def test_the_files_are_as_they_were_released():
    expected = "9d7828b44c6dfa31cf591ef718feed1b41e638574c5dc36b8a4c20fde76478f9"
    assert frozen_files.digest_of(FROZEN) == expected
    for path in FILES:
        ckpt.verify(path)
        assert ckpt.info(path).libraries["jax"] == "0.10.2"
    used = {feature for path in FILES for feature in ckpt.info(path).features}
    assert used >= {"programs", "jaxprs", "exported"}


def test_a_symbolic_batch_with_its_gradient():
    predict = program("predict")
    found = jax.jit(jax.value_and_grad(lambda x: predict(x).sum()))(X)
    jax.tree.map(close, found, jax.jit(jax.value_and_grad(lambda x: mlp(PARAMS, x).sum()))(X))


def test_keys_and_linear_algebra():
    close(program("sample")(jax.random.key(0))["noise"], [3 * 1.6226422, 3 * 2.0252647])
    matrix = np.asarray(PARAMS["layers"][0]["w"]) + 3 * np.eye(3)
    close(program("solve")(X[1]), np.linalg.solve(matrix, X[1]))


def test_a_solver_with_its_checks():
    decay = program("decay")
    close(decay(1.0, 0.25).ys, [np.exp(-0.75)])
    assert np.isnan(decay(1.0, 9.0).ys).all()


def test_jaxprs():
    loaded = ckpt.load(FROZEN / "jaxprs.jaxckpt")
    for name, expected in {"control": -29.3086, "indexing": -100, "algebra": 23.1017}.items():
        close(jax.jit(jaxpr_as_fun(loaded[name]))(jaxprs.X), [expected])
    close(jax.grad(lambda x: jaxpr_as_fun(loaded["steep"])(x)[0])(2.0), 0.1 * 10 * 2)
    close(loaded["pullback"](jaxprs.X)[0], np.cos(jaxprs.X) * jaxprs.X)


def test_an_exported():
    exported = ckpt.load(FROZEN / "exported.jaxckpt", trust=[jax.export.Exported])
    close(jax.grad(lambda x: exported.call(x).sum())(jaxprs.X), np.cos(jaxprs.X))
