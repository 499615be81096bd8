"""A Flax NNX training loop that carries on from its file.

    pip install ".[examples]"
    python examples/flax_nnx.py      # run it twice

The model, its batch statistics, its dropout stream and the optimiser are saved as they are: no
`nnx.split` and no `nnx.merge`. They are loaded into a new model and optimiser, so that a changed
learning rate takes effect. `load` would bring back the saved one.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import pyjaxckpt as ckpt

SAVE_EVERY = 50


class Regressor(nnx.Module):
    def __init__(self, rngs):
        self.hidden = nnx.Linear(1, 64, rngs=rngs)
        self.norm = nnx.BatchNorm(64, bias_init=nnx.initializers.normal(1.0), rngs=rngs)
        self.dropout = nnx.Dropout(0.02, rngs=rngs)
        self.out = nnx.Linear(64, 1, rngs=rngs)

    def __call__(self, x):
        return self.out(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


@nnx.jit
def train_step(model, optimizer, step):
    x = jax.random.uniform(jax.random.key(step), (256, 1), minval=-3, maxval=3)
    loss, grads = nnx.value_and_grad(lambda m: jnp.mean((m(x) - jnp.sin(x)) ** 2))(model)
    optimizer.update(model, grads)
    return loss


def main(path, steps, learning_rate=1e-2):
    model = Regressor(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adamw(learning_rate), wrt=nnx.Param)
    if Path(path).exists():
        model, optimizer = ckpt.load_into(path, (model, optimizer))
        print(f"Resuming from step {optimizer.step[...]}")

    first = int(optimizer.step[...]) + 1
    for step in range(first, first + steps):
        loss = train_step(model, optimizer, step)
        if step % SAVE_EVERY == 0 or step == first + steps - 1:
            ckpt.save(path, (model, optimizer), metadata={"loss": float(loss)})
            print(f"step {step}: loss {loss:.4f}")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", default="flax_nnx.jaxckpt")
    parser.add_argument("--steps", type=int, default=100, help="how many more to take")
    parser.add_argument("--learning-rate", type=float, default=1e-2)
    args = parser.parse_args()
    main(args.path, args.steps, args.learning_rate)
