"""What `save_arrays` and `convert` write, read by the real `transformers`, and the other way."""

import importlib

import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

pytestmark = pytest.mark.torch


def convert(destination, arrays, *options):
    ckpt.save("model.jaxckpt", arrays)
    assert main(["convert", "model.jaxckpt", destination, *options]) == 0


WRITERS = {
    "a file": lambda arrays: ckpt.save_arrays("ours/model.safetensors", arrays),
    "shards": lambda arrays: ckpt.save_arrays("ours/model.safetensors", arrays, shard_size=2000),
    "convert": lambda arrays: convert("ours/model.safetensors", arrays),
    "convert to shards": lambda arrays: convert(
        "ours/model.safetensors.index.json", arrays, "--shard-size", "2kB"
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_model_makes_the_round_trip(monkeypatch, writer):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    torch, transformers = map(importlib.import_module, ["torch", "transformers"])
    sizes = {"vocab_size": 20, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained("theirs", max_shard_size=2000)

    WRITERS[writer](ckpt.load_arrays("theirs"))
    config.save_pretrained("ours")
    loaded, report = type(model).from_pretrained("ours", output_loading_info=True)
    assert not any(report.values())
    tokens = torch.tensor([[1, 2, 3]])
    np.testing.assert_array_equal(loaded(tokens).logits.detach(), model(tokens).logits.detach())
