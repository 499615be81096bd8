"""Fine-tune a saved classifier with a new head.

    pip install ".[examples]"
    python examples/fine_tune.py

A model learns which of 8 sectors of the plane a point is in. Its body is then loaded, straight
from the training state, into a model with 2 classes, and only the new head is trained.
"""

import argparse

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import pyjaxckpt as ckpt


class Classifier(eqx.Module):
    body: eqx.nn.MLP
    head: eqx.nn.Linear

    def __init__(self, classes, key):
        body_key, head_key = jax.random.split(key)
        self.body = eqx.nn.MLP(2, 32, 32, 1, final_activation=jax.nn.relu, key=body_key)
        self.head = eqx.nn.Linear(32, classes, key=head_key)

    def __call__(self, point):
        return self.head(self.body(point))


def sectors(count, key):
    points = jax.random.normal(key, (count, 2))
    angles = jnp.arctan2(points[:, 1], points[:, 0]) % (2 * jnp.pi)
    return points, (angles // (jnp.pi / 4)).astype(int) % 8


def train(model, inputs, labels):
    optimiser = optax.adam(2e-2)

    def loss(model):
        logits = jax.vmap(model)(inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @eqx.filter_jit
    def step(model, state):
        updates, state = optimiser.update(eqx.filter_grad(loss)(model), state)
        return eqx.apply_updates(model, updates), state

    state = optimiser.init(eqx.filter(model, eqx.is_inexact_array))
    for _ in range(300):
        model, state = step(model, state)
    return model, state


def main(path):
    keys = jax.random.split(jax.random.key(0), 5)
    model, state = train(Classifier(8, keys[0]), *sectors(512, keys[1]))
    ckpt.save(path, {"model": model, "optimiser": state})

    fresh = Classifier(2, keys[2])
    try:
        ckpt.load_into(path, fresh, select="model")
    except ckpt.MismatchError as error:
        print(f"The old head does not fit, and is not loaded by accident:\n{error}\n")
    tuned = ckpt.load_into(path, fresh, select="model", skip=["head"])

    points, sector = sectors(512, keys[3])
    head, _ = train(tuned.head, jax.vmap(tuned.body)(points), sector // 2 % 2)
    tuned = eqx.tree_at(lambda m: m.head, tuned, head)

    points, sector = sectors(512, keys[4])
    accuracy = float(jnp.mean(jax.vmap(tuned)(points).argmax(1) == sector // 2 % 2))
    print(f"Accuracy on the new task, with only the head trained: {accuracy:.0%}")
    return tuned, accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", default="pretrained.jaxckpt")
    main(parser.parse_args().path)
