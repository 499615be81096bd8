import equinox as eqx
import numpy as np
import pytest

import pyjaxckpt as ckpt
from examples import fine_tune, flax_nnx, neural_ode


@pytest.mark.slow
def test_neural_ode(tmp_path, capsys):
    path = tmp_path / "ode.jaxckpt"
    solution = neural_ode.main(path)

    loaded = ckpt.load(path)
    np.testing.assert_array_equal(loaded["solution"].evaluate(1.7), solution.evaluate(1.7))
    np.testing.assert_allclose(loaded["solution"].evaluate(1.7), neural_ode.spiral(1.7), atol=0.05)
    again = loaded["model"].solve(neural_ode.diffrax.SaveAt(t1=True, dense=True))
    np.testing.assert_array_equal(again.ys, solution.ys)
    by_program = capsys.readouterr().out.rpartition("[")[2].strip("]\n").split()
    np.testing.assert_allclose(list(map(float, by_program)), solution.ys[0], atol=1e-5)


@pytest.mark.slow
def test_fine_tuning_keeps_the_body_and_trains_a_new_head(tmp_path, capsys):
    path = tmp_path / "pretrained.jaxckpt"
    tuned, accuracy = fine_tune.main(path)

    assert eqx.tree_equal(tuned.body, ckpt.load(path, select="model.body"))
    assert tuned.head.weight.shape == (2, 32)
    assert accuracy > 0.9
    assert "head.weight" in capsys.readouterr().out


@pytest.mark.slow
def test_nnx_training_resumes_as_if_it_had_never_stopped(tmp_path, capsys):
    straight, resumed = tmp_path / "straight.jaxckpt", tmp_path / "resumed.jaxckpt"
    flax_nnx.main(straight, 60)
    flax_nnx.main(resumed, 20)
    early = ckpt.info(resumed).metadata["loss"]
    flax_nnx.main(resumed, 40)

    assert "Resuming from step 20" in capsys.readouterr().out
    assert ckpt.info(resumed).metadata["loss"] < early
    np.testing.assert_equal(ckpt.load_arrays(resumed), ckpt.load_arrays(straight))

    before = ckpt.load(resumed)[0].out.kernel[...]
    np.testing.assert_array_equal(
        flax_nnx.main(resumed, 1, learning_rate=0).out.kernel[...], before
    )
