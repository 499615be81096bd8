"""A training loop that can be killed at any moment, and ends as if it had not been.

    python examples/resume_training.py runs/a                  # unbroken
    python examples/resume_training.py runs/b --kill-at 130    # dies with no chance to tidy up
    python examples/resume_training.py runs/b                  # resumes, and prints the same digest

All that the next step depends on is in one tree: weights, optimiser, random key and the position
of the data loader. Needs Equinox and Optax.
"""

import argparse
import hashlib
import os
import signal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

import pyjaxckpt as ckpt

STEPS, SAVE_EVERY = 200, 20
optimiser = optax.adamw(optax.cosine_decay_schedule(1e-2, STEPS))


def fresh_state():
    model_key, noise_key = jax.random.split(jax.random.key(0))
    model = eqx.nn.MLP("scalar", "scalar", width_size=32, depth=2, key=model_key)
    return {
        "model": model,
        "optimiser": optimiser.init(eqx.filter(model, eqx.is_array)),
        "key": noise_key,
        "loader": np.random.default_rng(0),
    }


@eqx.filter_jit(donate="all")
def train_step(model, optimiser_state, key, x):
    key, noise_key = jax.random.split(key)
    y = jnp.sin(x) + 0.05 * jax.random.normal(noise_key, x.shape)
    loss, grads = eqx.filter_value_and_grad(lambda m: jnp.mean((jax.vmap(m)(x) - y) ** 2))(model)
    weights = eqx.filter(model, eqx.is_array)
    updates, optimiser_state = optimiser.update(grads, optimiser_state, weights)
    return eqx.apply_updates(model, updates), optimiser_state, key, loss


def digest(state):
    arrays = jax.tree.leaves(eqx.filter([state["model"], state["optimiser"]], eqx.is_array))
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("directory")
    parser.add_argument("--kill-at", type=int, metavar="STEP")
    arguments = parser.parse_args()

    with ckpt.Manager(arguments.directory, keep_last=2, keep_best=1, metric="loss") as manager:
        done = manager.latest_step()
        state = fresh_state() if done is None else manager.load(done)
        print("starting afresh" if done is None else f"resuming after step {done}", flush=True)
        for step in range((done or 0) + 1, STEPS + 1):
            x = jnp.asarray(state["loader"].uniform(-3, 3, 64), jnp.float32)
            state["model"], state["optimiser"], state["key"], loss = train_step(
                state["model"], state["optimiser"], state["key"], x
            )
            if step % SAVE_EVERY == 0:
                manager.save(step, state, metrics={"loss": loss})
            if step == arguments.kill_at:
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        print(f"kept steps {manager.steps()}, of which {manager.best_step()} is best")
    print(f"digest {digest(state)}")


if __name__ == "__main__":
    main()
