"""Train a small tied-weight model, save it, and load it in a second process with no template."""

import subprocess
import sys
import tempfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import pyjaxckpt as ckpt

TOKENS = jnp.arange(8)


class NextToken(eqx.Module):
    tied: eqx.nn.Shared
    mlp: eqx.nn.MLP

    def __init__(self, key: jax.Array) -> None:
        keys = jax.random.split(key, 3)
        ends = eqx.nn.Embedding(8, 16, key=keys[0]), eqx.nn.Linear(16, 8, key=keys[1])
        self.tied = eqx.nn.Shared(ends, where=lambda p: p[1].weight, get=lambda p: p[0].weight)
        self.mlp = eqx.nn.MLP(16, 16, 32, 1, jax.nn.gelu, key=keys[2])

    def __call__(self, token: jax.Array) -> jax.Array:
        embed, unembed = self.tied()
        return unembed(self.mlp(embed(token)))


def train() -> NextToken:
    optimiser = optax.adam(0.01)

    def loss(model: NextToken) -> jax.Array:
        logits = jax.vmap(model)(TOKENS)
        return optax.softmax_cross_entropy_with_integer_labels(logits, (TOKENS + 1) % 8).mean()

    @eqx.filter_jit
    def step(model: NextToken, state: optax.OptState) -> tuple[NextToken, optax.OptState]:
        updates, state = optimiser.update(eqx.filter_grad(loss)(model), state)
        return eqx.apply_updates(model, updates), state

    model = NextToken(jax.random.key(0))
    state = optimiser.init(eqx.filter(model, eqx.is_array))
    for _ in range(100):
        model, state = step(model, state)
    return model


def outputs(model: NextToken) -> str:
    logits = jax.vmap(model)(TOKENS)
    return f"predicts {logits.argmax(1).tolist()}\n{logits.tobytes().hex()}"


def main() -> None:
    if len(sys.argv) > 1:
        print(outputs(ckpt.load(sys.argv[1])))
        return
    model = train()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.jaxckpt")
        ckpt.save(path, model)
        print(ckpt.info(path), end="\n\n")
        second = subprocess.check_output([sys.executable, __file__, path], text=True).strip()
    first = outputs(model)
    print("This process:  ", first.splitlines()[0])
    print("Second process:", second.splitlines()[0])
    if first != second:
        sys.exit("The outputs differ.")
    print("The outputs match, bit for bit.")


if __name__ == "__main__":
    main()
