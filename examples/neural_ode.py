"""Fit a neural ODE, and save it with its solver and its diffrax solution.

    pip install ".[examples]"
    python examples/neural_ode.py

The loaded solution keeps its dense interpolation, so it can be evaluated at any time without
solving again. The file also holds the solve as a program, which runs without this source,
Equinox or diffrax.
"""

import argparse

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import pyjaxckpt as ckpt

START = (1.0, 0.0)
END_TIME = 3.0


class Field(eqx.Module):
    mlp: eqx.nn.MLP

    def __call__(self, t, y, args):
        return self.mlp(y)


class NeuralODE(eqx.Module):
    field: Field
    solver: diffrax.AbstractSolver

    def solve(self, saveat, start=START):
        term = diffrax.ODETerm(self.field)
        return diffrax.diffeqsolve(
            term, self.solver, 0.0, END_TIME, 0.125, jnp.array(start), saveat=saveat, max_steps=24
        )


def spiral(t):
    """The damped oscillator that the model should learn."""
    return jnp.exp(-0.2 * t) * jnp.array([jnp.cos(t), jnp.sin(t)])


def fit(model, steps):
    """Match the slopes along the curve, which is quicker than differentiating the solver."""
    points, slopes = jax.vmap(lambda t: jax.jvp(spiral, (t,), (1.0,)))(jnp.linspace(0, END_TIME))
    optimiser = optax.adam(1e-2)

    def loss(model):
        return jnp.mean((jax.vmap(model.field.mlp)(points) - slopes) ** 2)

    @eqx.filter_jit
    def step(model, state):
        updates, state = optimiser.update(eqx.filter_grad(loss)(model), state)
        return eqx.apply_updates(model, updates), state

    state = optimiser.init(eqx.filter(model, eqx.is_inexact_array))
    for _ in range(steps):
        model, state = step(model, state)
    return model


def final_state(saved, start):
    return saved["model"].solve(diffrax.SaveAt(t1=True), start).ys[0]


def main(path):
    mlp = eqx.nn.MLP(2, 2, 32, 1, activation=jnp.tanh, key=jax.random.key(0))
    model = fit(NeuralODE(Field(mlp), diffrax.Tsit5()), steps=400)
    solution = model.solve(diffrax.SaveAt(t1=True, dense=True))
    programs = {"final_state": ckpt.program(final_state, jnp.array(START))}
    ckpt.save(path, {"model": model, "solution": solution}, programs=programs)

    loaded = ckpt.load(path, select="solution")
    print(f"{loaded.stats['num_steps']} steps, ok: {loaded.result == diffrax.RESULTS.successful}")
    for t in (0.5, 1.7, 2.9):
        print(f"t={t}: saved {solution.evaluate(t)}, loaded {loaded.evaluate(t)}, true {spiral(t)}")
    from_file = ckpt.load_program(path)(jnp.array(START))
    print(f"t={END_TIME}: solved {solution.ys[0]}, by the stored program {from_file}")
    return solution


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", default="neural_ode.jaxckpt")
    main(parser.parse_args().path)
