import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

import pyjaxckpt as ckpt
from examples import gpt2

CONFIG = {"n_embd": 16, "n_head": 2, "n_layer": 2, "vocab_size": 41, "layer_norm_epsilon": 1e-5}
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789.,;:!"


@pytest.fixture(scope="module")
def weights():
    shapes = {"wte.weight": (41, 16), "wpe.weight": (24, 16)}
    layers = {"ln_f": (16,)}
    for n in range(2):
        layers |= {f"h.{n}.ln_1": (16,), f"h.{n}.ln_2": (16,)}
        layers |= {f"h.{n}.attn.c_attn": (16, 48), f"h.{n}.attn.c_proj": (16, 16)}
        layers |= {f"h.{n}.mlp.c_fc": (16, 64), f"h.{n}.mlp.c_proj": (64, 16)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(0, 3 if name == "wpe.weight" else 0.3, shape).astype("float32")
        for name, shape in shapes.items()
    }


def reference_logits(w, tokens):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for h in ("h.0", "h.1"):
        q, k, v = np.split(dense(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn"), 3, axis=1)
        heads = []
        for part in (slice(0, 8), slice(8, 16)):
            scores = np.tril(np.exp(q[:, part] @ k[:, part].T / np.sqrt(8)))
            heads.append(scores / scores.sum(1, keepdims=True) @ v[:, part])
        x = x + dense(np.hstack(heads), f"{h}.attn.c_proj")
        y = dense(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x = x + dense(y, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def test_the_model_computes_gpt2(weights):
    model = gpt2.from_pretrained(CONFIG, {name: jnp.array(w) for name, w in weights.items()})
    tokens = np.array([3, 1, 4, 1, 5, 9])
    logits = gpt2.eqx.filter_jit(model)(tokens)
    np.testing.assert_allclose(logits, reference_logits(weights, tokens), atol=1e-4)


@pytest.mark.slow
def test_a_second_process_generates_the_same_text(weights, tmp_path):
    save_file({f"transformer.{k}": w for k, w in weights.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    vocabulary = {letter: number for number, letter in enumerate(LETTERS)}
    tokenizer = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))

    options = ["--model", str(tmp_path), "--prompt", "hello", "--tokens", "12"]
    done = subprocess.run(
        [sys.executable, gpt2.__file__, *options], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    tokens = [vocabulary[letter] for letter in "hello"]
    for _ in range(12):
        tokens.append(reference_logits(weights, tokens)[-1].argmax())
    assert len(set(tokens[5:])) > 2
    text = "".join(LETTERS[token] for token in tokens)
    assert f"Before saving:       {text!r}" in done.stdout
    assert f"In a second process: {text!r}" in done.stdout
    assert f"From the file alone: {text!r}" in done.stdout
    shapes = [array.shape for array in ckpt.load_arrays(tmp_path / "gpt2.jaxckpt").values()]
    assert shapes.count((41, 16)) == 1
