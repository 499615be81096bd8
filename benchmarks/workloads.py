"""What is saved."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

MIB = 1 << 20


def random_arrays(count: int, each_bytes: int) -> dict[str, jax.Array]:
    rng = np.random.default_rng(0)
    return jax.block_until_ready(
        {
            f"w{i}": jax.device_put(rng.standard_normal(each_bytes // 4, np.float32))
            for i in range(count)
        }
    )


def pretrained(name: str) -> dict[str, jax.Array]:
    from huggingface_hub import hf_hub_download
    from safetensors.flax import load_file

    return load_file(hf_hub_download(name, "model.safetensors"))


def small_modules(count: int) -> list[Any]:
    import equinox as eqx

    layer = eqx.nn.Linear(4, 4, key=jax.random.key(0))
    return [jax.tree.map(lambda x: jax.device_put(np.array(x)), layer) for _ in range(count)]


def unfetched(tree: Any) -> Any:
    """An accelerator's array keeps its host copy, which would spare the next save its transfer."""
    if jax.default_backend() == "cpu":
        return tree
    return jax.block_until_ready(jax.tree.map(lambda x: x.copy(), tree))


def payload(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def abstract(tree: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), tree)


LARGE, SMOL, GPT2, SMALL = "512 MiB in 64 arrays", "SmolLM2", "distilgpt2", "10,000 x 256 B"
WORKLOADS: dict[str, Callable[[], Any]] = {
    LARGE: lambda: random_arrays(64, 8 * MIB),
    SMOL: lambda: pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"),
    GPT2: lambda: pretrained("distilbert/distilgpt2"),
    SMALL: lambda: random_arrays(10_000, 256),
}
