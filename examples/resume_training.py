"""A training loop that can be killed at any moment, and ends as if it had not been.

    python examples/resume_training.py runs/a                  # unbroken
    python examples/resume_training.py runs/b --kill-at 130    # dies with no chance to tidy up
    python examples/resume_training.py runs/b                  # resumes, and prints the same digest

The weights, the optimiser's state and the random key are one tree, and the position of the data
iterator is the process's local state. The tree is loaded into a fresh one, so the model and the
learning rate are always those of this file. On SIGTERM it saves the step that it is at, and stops.
Needs Equinox, Optax and Grain.
"""

import argparse
import hashlib
import os
import signal

import equinox as eqx
import grain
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
    }


def batches():
    inputs = grain.MapDataset.source(np.linspace(-3, 3, 1000, dtype=np.float32))
    own = inputs[jax.process_index() :: jax.process_count()]
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)  # it is all in memory
    return iter(own.shuffle(seed=0).repeat().batch(64).to_iter_dataset(options))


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

    state, data = fresh_state(), batches()
    rules = {"keep_last": 2, "keep_best": 1, "metric": "loss"}
    with ckpt.Manager(
        arguments.directory, save_every=SAVE_EVERY, on_preemption=True, **rules
    ) as manager:
        done = manager.latest_step()
        if done is not None:
            state = manager.load_into(state, done)
            data.set_state(manager.load_local(done))
        print("starting afresh" if done is None else f"resuming after step {done}", flush=True)
        for step in range((done or 0) + 1, STEPS + 1):
            state["model"], state["optimiser"], state["key"], loss = train_step(
                state["model"], state["optimiser"], state["key"], jnp.asarray(next(data))
            )
            if manager.should_save(step):
                manager.save(step, state, metrics={"loss": loss}, local=data.get_state())
            if manager.preempted:
                print(f"pre-empted after step {step}")
                return
            if step == arguments.kill_at:
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        print(f"kept steps {manager.steps()}, of which {manager.best_step()} is best")
    print(f"digest {digest(state)}")


if __name__ == "__main__":
    main()
