"""Write small checkpoints with whichever Orbax and Flax are installed, into the given folder.

The archives beside this file came from it, each under the Orbax that its name gives. Each
commit_success.txt was then emptied, since it names the folder. What 0.4.4 wrote without a database
is left out, since that release cannot read it back.
"""

import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from flax.training import checkpoints


def tree(step):
    layer = {"kernel": jnp.arange(6.0).reshape(2, 3) + step, "bias": np.full(3, step, "float32")}
    return {
        "params": {"layers": [layer, {"scale": jnp.full(2, step, jnp.bfloat16)}]},
        "step": step,
        "rate": 0.5,
        "nothing": None,
    }


def plain(folder):
    ocp.PyTreeCheckpointer().save(folder, tree(1))


def with_text(folder):
    ocp.PyTreeCheckpointer().save(folder, tree(1) | {"name": "first"})


def aggregated(folder):
    choices = jax.tree_util.tree_map(lambda x: ocp.SaveArgs(aggregate=np.ndim(x) < 2), tree(1))
    ocp.PyTreeCheckpointer().save(folder, tree(1), save_args=choices)


def without_database(folder):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False)).save(folder, tree(1))


def zarr3(folder):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True)).save(folder, tree(1))


def run(folder):
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"], create=True)
    manager = ocp.CheckpointManager(
        folder, ocp.PyTreeCheckpointer(), options=options, metadata={"lr": 0.125}
    )
    for step in (1, 2):
        manager.save(step, tree(step), metrics={"loss": 1 / step})
    manager.wait_until_finished()


def run_of_items(folder):
    savers = {
        "state": ocp.PyTreeCheckpointer(),
        "config": ocp.Checkpointer(ocp.JsonCheckpointHandler()),
    }
    options = ocp.CheckpointManagerOptions(
        step_prefix="ckpt", step_format_fixed_length=4, create=True
    )
    manager = ocp.CheckpointManager(folder, savers, options=options)
    for step in (1, 2):
        manager.save(step, {"state": tree(step), "config": {"width": 3}})
    manager.wait_until_finished()


def flax_run(folder):
    for step in (1, 2):
        checkpoints.save_checkpoint(str(folder), tree(step), step, keep=2)


def v1(folder):
    from orbax.checkpoint import v1

    v1.save_pytree(folder, tree(1))


def v1_run(folder):
    from orbax.checkpoint import v1

    with v1.training.Checkpointer(folder, custom_metadata={"lr": 0.125}) as saver:
        for step in (1, 2):
            saver.save_pytree(step, tree(step), metrics={"loss": 1 / step})


if __name__ == "__main__":
    writers = plain, with_text, aggregated, without_database, zarr3, run, run_of_items, flax_run
    for write in (*writers, v1, v1_run):
        folder = Path(sys.argv[1], write.__name__).absolute()
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(folder)
        except Exception as error:
            print(f"{write.__name__} is not in this release: {error!r:.200}")
            shutil.rmtree(folder, ignore_errors=True)
