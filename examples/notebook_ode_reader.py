"""Use the model that notebook_ode.ipynb saved, with none of the notebook's code.

    pyjaxckpt source ode.jaxckpt
    python examples/notebook_ode_reader.py ode.jaxckpt DIGEST

The first command prints the source and its digest. The second takes a Hessian through the solver,
trains the model towards a new target, and saves it again with the same source.
"""

import argparse

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import pyjaxckpt as ckpt

START = (1.0, 0.0)
TARGET = (0.0, 1.0)


def distance(model, start):
    return jnp.sum((model(start) - jnp.array(TARGET)) ** 2)


def fine_tune(model, start, steps):
    optimiser = optax.adam(1e-2)

    @eqx.filter_jit
    def step(model, state):
        updates, state = optimiser.update(eqx.filter_grad(distance)(model, start), state)
        return eqx.apply_updates(model, updates), state

    state = optimiser.init(eqx.filter(model, eqx.is_array))
    for _ in range(steps):
        model, state = step(model, state)
    return model


def main(path, digest, destination):
    model = ckpt.load_with_source(path, digest)
    start = jnp.array(START)
    hessian = jax.hessian(distance, argnums=1)(model, start)
    print(f"Hessian by the start: {hessian.tolist()}")

    tuned = fine_tune(model, start, steps=60)
    print(f"Squared distance: {distance(model, start):.4f}, and then {distance(tuned, start):.4f}")
    ckpt.save(destination, tuned)
    print(f"Saved with the source {ckpt.info(destination).source.digest}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path")
    parser.add_argument("digest")
    parser.add_argument("destination", nargs="?", default="tuned_ode.jaxckpt")
    main(**vars(parser.parse_args()))
