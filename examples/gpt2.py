"""Pretrained GPT-2 in Equinox: save it, then load it in a second process with no template.

    pip install ".[examples]"
    python examples/gpt2.py          # downloads distilbert/distilgpt2, about 350 MB

The output layer is tied to the token embedding with `eqx.nn.Shared`. The tie, which is two
lambdas, is saved with the model, and the embedding is stored once. The file also holds
the generation loop as a program, which `pyjaxckpt run` calls with none of this source.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file
from tokenizers import Tokenizer

import pyjaxckpt as ckpt


class Block(eqx.Module):
    norm1: eqx.nn.LayerNorm
    qkv: eqx.nn.Linear
    out: eqx.nn.Linear
    norm2: eqx.nn.LayerNorm
    up: eqx.nn.Linear
    down: eqx.nn.Linear
    heads: int = eqx.field(static=True)

    def __call__(self, x):
        qkv = jax.vmap(self.qkv)(jax.vmap(self.norm1)(x))
        q, k, v = jnp.unstack(qkv.reshape(x.shape[0], 3, self.heads, -1), axis=1)
        attended = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += jax.vmap(self.out)(attended.reshape(x.shape))
        return x + jax.vmap(lambda row: self.down(jax.nn.gelu(self.up(self.norm2(row)))))(x)


class GPT2(eqx.Module):
    embedding_and_head: eqx.nn.Shared
    positions: eqx.nn.Embedding
    blocks: list[Block]
    norm: eqx.nn.LayerNorm

    def __call__(self, tokens):
        embedding, head = self.embedding_and_head()
        places = jnp.arange(tokens.shape[0])  # which works for a symbolic length too
        x = jax.vmap(embedding)(tokens) + jnp.take(self.positions.weight, places, axis=0)
        for block in self.blocks:
            x = block(x)
        return jax.vmap(head)(jax.vmap(self.norm)(x))


def from_pretrained(config, weights):
    """Put Hugging Face's weights into the model."""
    weights = {name.removeprefix("transformer."): array for name, array in weights.items()}

    def filled(layer, weight, bias):
        return eqx.tree_at(lambda m: (m.weight, m.bias), layer, (weight, bias))

    def empty_linear(inputs, outputs, **options):
        key = jax.random.key(0)
        return eqx.filter_eval_shape(eqx.nn.Linear, inputs, outputs, key=key, **options)

    def linear(name):
        weight = weights[f"{name}.weight"]  # stored as (inputs, outputs)
        return filled(empty_linear(*weight.shape), weight.T, weights[f"{name}.bias"])

    def norm(name):
        layer = eqx.nn.LayerNorm(config["n_embd"], eps=config["layer_norm_epsilon"])
        return filled(layer, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def block(name):
        return Block(
            norm1=norm(f"{name}.ln_1"),
            qkv=linear(f"{name}.attn.c_attn"),
            out=linear(f"{name}.attn.c_proj"),
            norm2=norm(f"{name}.ln_2"),
            up=linear(f"{name}.mlp.c_fc"),
            down=linear(f"{name}.mlp.c_proj"),
            heads=config["n_head"],
        )

    embedding = eqx.nn.Embedding(weight=weights["wte.weight"])
    head = empty_linear(config["n_embd"], config["vocab_size"], use_bias=False)
    return GPT2(
        embedding_and_head=eqx.nn.Shared(
            (embedding, head), where=lambda pair: pair[1].weight, get=lambda pair: pair[0].weight
        ),
        positions=eqx.nn.Embedding(weight=weights["wpe.weight"]),
        blocks=[block(f"h.{number}") for number in range(config["n_layer"])],
        norm=norm("ln_f"),
    )


@eqx.filter_jit
def complete(model, tokens, start):
    """Fill `tokens` from `start` on. Attention is causal, so what follows is harmless padding."""

    def extend(position, tokens):
        return tokens.at[position].set(jnp.argmax(model(tokens)[position - 1]))

    return jax.lax.fori_loop(start, tokens.shape[0], extend, tokens)


def complete_from_file(path, tokens, start):
    """The same, in a process that never sees this source."""
    with tempfile.TemporaryDirectory() as folder:
        inputs, result = Path(folder, "inputs.npz"), Path(folder, "result.npy")
        np.savez(inputs, tokens=tokens, start=start)
        command = [sys.executable, "-m", "pyjaxckpt", "run", path, "complete", inputs, "-o", result]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return np.load(result)


def generate(model, tokenizer_json, prompt, count, run=None):
    tokenizer = Tokenizer.from_str(tokenizer_json).compile()
    given = tokenizer.encode(prompt).ids
    if not given or len(given) + count > model.positions.num_embeddings:
        sys.exit(f"Give a prompt, and stay within {model.positions.num_embeddings} tokens in all.")
    tokens, start = jnp.array(given + [0] * count), jnp.int32(len(given))
    tokens = run(tokens, start) if run else complete(model, tokens, start)
    return tokenizer.decode(tokens.tolist())


def fetch(model, name):
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def save_and_compare(args):
    config = json.loads(fetch(args.model, "config.json").read_text())
    model = from_pretrained(config, load_file(fetch(args.model, "model.safetensors")))
    tokenizer = fetch(args.model, "tokenizer.json").read_text(encoding="utf-8")
    before = generate(model, tokenizer, args.prompt, args.tokens)
    print(f"Before saving:       {before!r}")

    program = ckpt.program(
        lambda saved, tokens, start: complete(saved["model"], tokens, start),
        jnp.zeros(8, jnp.int32),
        jnp.int32(1),
        shapes=("length", None),
    )
    tree = {"model": model, "tokenizer": tokenizer}
    ckpt.save(args.path, tree, metadata={"from": args.model}, programs={"complete": program})
    print(f"Saved {args.path}, {args.path.stat().st_size / 1e6:.1f} MB")

    command = [sys.executable, __file__, *sys.argv[1:], "--load"]
    after = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"In a second process: {after!r}")
    run = functools.partial(complete_from_file, args.path)
    alone = generate(model, tokenizer, args.prompt, args.tokens, run)
    print(f"From the file alone: {alone!r}")
    if not before == after == alone:
        sys.exit("The texts differ.")


def load_and_generate(args):
    saved = ckpt.load(args.path)  # no config, no constructor, no template
    print(json.dumps(generate(saved["model"], saved["tokenizer"], args.prompt, args.tokens)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", nargs="?", type=Path, default=Path("gpt2.jaxckpt"))
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a Hub name or a folder")
    parser.add_argument("--prompt", default="The best way to learn a new language is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--load", action="store_true", help="only load the file and generate")
    args = parser.parse_args()
    (load_and_generate if args.load else save_and_compare)(args)
