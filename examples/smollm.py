"""SmolLM2 from the Hugging Face Hub into a scanned NNX model, tuned with LoRA, and back out.

One table of names serves both directions. Run it as `python examples/smollm.py [FOLDER]`. The
folder then holds a model that PyTorch's `transformers` opens.
"""

import dataclasses
import json
import shutil
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import pyjaxckpt as ckpt

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 4


def transposed(name: str) -> ckpt.Mapped:
    return ckpt.Mapped(name, to_model=np.transpose, to_file=np.transpose)


# {i} is only on the file's side, so the layers are stacked on a first axis.
TABLE = {
    "embed.embedding": "model.embed_tokens.weight",
    "norm.scale": "model.norm.weight",
    "blocks.attention_norm.scale": "model.layers.{i}.input_layernorm.weight",
    "blocks.mlp_norm.scale": "model.layers.{i}.post_attention_layernorm.weight",
    "blocks.attention.{name}.kernel": transposed("model.layers.{i}.self_attn.{name}_proj.weight"),
    "blocks.down.kernel": transposed("model.layers.{i}.mlp.down_proj.weight"),
    "blocks.gate_and_up.kernel": ckpt.Mapped(
        ["model.layers.{i}.mlp.gate_proj.weight", "model.layers.{i}.mlp.up_proj.weight"],
        to_model=lambda gate, up: np.concatenate([gate, up]).T,
        to_file=lambda kernel: np.split(kernel.T, 2),
    ),
}
ADAPTER = "**.lora_*"


@dataclasses.dataclass(frozen=True)
class Config:
    """Under the names that the model's config.json has."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    rms_norm_eps: float
    rope_theta: float


class Projection(nnx.Module):
    """A linear layer, to which an adapter can be added."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.kernel = nnx.Param(jnp.zeros((inputs, outputs)))

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x @ self.kernel[...]
        return y + x @ self.lora_a[...] @ self.lora_b[...] if hasattr(self, "lora_a") else y


class Attention(nnx.Module):
    def __init__(self, config: Config) -> None:
        self.config, width = config, config.hidden_size
        self.head_size = width // config.num_attention_heads
        narrow = self.head_size * config.num_key_value_heads
        self.q, self.o = Projection(width, width), Projection(width, width)
        self.k, self.v = Projection(width, narrow), Projection(width, narrow)

    def __call__(self, x: jax.Array) -> jax.Array:
        q, k, v = (f(x).reshape(len(x), -1, self.head_size) for f in (self.q, self.k, self.v))
        mixed = jax.nn.dot_product_attention(self.rotated(q), self.rotated(k), v, is_causal=True)
        return self.o(mixed.reshape(x.shape))

    def rotated(self, x: jax.Array) -> jax.Array:
        rates = self.config.rope_theta ** (-jnp.arange(0, self.head_size, 2) / self.head_size)
        angles = jnp.arange(len(x))[:, None, None] * rates
        (a, b), cos, sin = jnp.split(x, 2, axis=-1), jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)


class Block(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        width = config.hidden_size
        self.attention_norm = nnx.RMSNorm(width, epsilon=config.rms_norm_eps, rngs=rngs)
        self.mlp_norm = nnx.RMSNorm(width, epsilon=config.rms_norm_eps, rngs=rngs)
        self.attention = Attention(config)
        self.gate_and_up = Projection(width, 2 * config.intermediate_size)
        self.down = Projection(config.intermediate_size, width)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x + self.attention(self.attention_norm(x))
        gate, up = jnp.split(self.gate_and_up(self.mlp_norm(x)), 2, axis=-1)
        return x + self.down(jax.nn.silu(gate) * up)


class Model(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.embed = nnx.Embed(config.vocab_size, config.hidden_size, rngs=rngs)
        keys = jax.random.split(rngs.params(), config.num_hidden_layers)
        self.blocks = jax.vmap(lambda key: Block(config, nnx.Rngs(key)))(keys)
        self.norm = nnx.RMSNorm(config.hidden_size, epsilon=config.rms_norm_eps, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x, _ = jax.lax.scan(lambda x, block: (block(x), None), self.embed(tokens), self.blocks)
        return self.embed.attend(self.norm(x))


def load_pretrained(source: str, config: Config) -> Model:
    like = nnx.eval_shape(lambda: Model(config, nnx.Rngs(0)))
    return ckpt.load_into(source, like, paths=TABLE, dtype=jnp.float32)


def adapted_layers(model: Model) -> list[Projection]:
    return [model.blocks.attention.q, model.blocks.attention.v]


def with_adapter(model: Model) -> Model:
    model = nnx.clone(model)
    for seed, layer in enumerate(adapted_layers(model)):
        count, inputs, outputs = layer.kernel.shape
        start = jax.random.normal(jax.random.key(seed), (count, inputs, RANK)) / inputs**0.5
        layer.lora_a = nnx.LoRAParam(start)
        layer.lora_b = nnx.LoRAParam(jnp.zeros((count, RANK, outputs)))
    return model


def merged(model: Model) -> Model:
    model = nnx.clone(model)
    for layer in adapted_layers(model):
        layer.kernel = nnx.Param(layer.kernel[...] + layer.lora_a[...] @ layer.lora_b[...])
        del layer.lora_a, layer.lora_b
    return model


def tune(model: Model, tokens: list[int], prompt_length: int, steps: int) -> None:
    """Teach the adapter to go on from the prompt as `tokens` do."""
    optimizer = nnx.Optimizer(model, optax.adam(3e-3), wrt=nnx.LoRAParam)
    batch = jnp.array(tokens)

    def loss(model: Model) -> jax.Array:
        losses = optax.softmax_cross_entropy_with_integer_labels(model(batch[:-1]), batch[1:])
        return losses[prompt_length - 1 :].mean()

    gradient = nnx.jit(nnx.grad(loss, argnums=nnx.DiffState(0, nnx.LoRAParam)))
    for _ in range(steps):
        optimizer.update(model, gradient(model))


@jax.jit
def logits_of(model: Model, tokens: jax.Array) -> jax.Array:
    return model(tokens)


def generate(model: Model, prompt: list[int], count: int, stop: int) -> list[int]:
    tokens = np.array(prompt + [stop] * count)  # of one length, so that it compiles once
    for position in range(len(prompt), len(tokens)):
        tokens[position] = logits_of(model, tokens)[position - 1].argmax()
        if tokens[position] == stop:
            break
    return tokens[len(prompt) : position + 1].tolist()


def adapt_and_export(
    base: Model, tokens: list[int], prompt_length: int, folder: Path, steps: int
) -> Model:
    """Tune an adapter, save it alone, load it onto the base again, and write the merged model."""
    model = with_adapter(base)
    tune(model, tokens, prompt_length, steps)
    ckpt.save_arrays(folder / "adapter.npz", model, select=ADAPTER)
    model = merged(ckpt.load_into(folder / "adapter.npz", with_adapter(base), missing="keep"))
    ckpt.save_arrays(folder / "model.safetensors", model, paths=TABLE, dtype=jnp.bfloat16)
    return model


def main(folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "config.json"), folder / "config.json")
    settings = json.loads((folder / "config.json").read_text())
    config = Config(**{field.name: settings[field.name] for field in dataclasses.fields(Config)})
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    question = "What is the capital of France?"
    prompt = tokenizer.encode(
        f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    ).ids
    stop = settings["eos_token_id"]

    base = load_pretrained(f"hf://{REPOSITORY}", config)
    print("Pretrained:", tokenizer.decode(generate(base, prompt, 12, stop)))
    lesson = [*prompt, *tokenizer.encode("Arr, that be Paris, matey!").ids, stop]
    tuned = adapt_and_export(base, lesson, len(prompt), folder, steps=12)
    print("Tuned:", tokenizer.decode(generate(tuned, prompt, 12, stop)))
    print(f"Wrote the adapter and the merged model to {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp()))
