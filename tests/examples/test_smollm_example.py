import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import pyjaxckpt as ckpt
from examples import smollm

CONFIG = smollm.Config(32, 16, 24, 11, 4, 2, 1e-5, 1e5)
LAYER = {
    **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (16,)),
    **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (16, 16)),
    **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (8, 16)),
    **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (24, 16)),
    "mlp.down_proj": (16, 24),
}


@pytest.mark.slow
def test_in_through_the_table_and_out_again(tmp_path):
    shapes = {f"layers.{i}.{name}": shape for i in range(11) for name, shape in LAYER.items()}
    shapes |= {"embed_tokens": (32, 16), "norm": (16,)}
    rng = np.random.default_rng(0)
    original = {
        f"model.{name}.weight": rng.normal(0, 0.3, shape).astype(jnp.bfloat16)
        for name, shape in shapes.items()
    }
    save_file(original, tmp_path / "original.safetensors")

    base = smollm.load_pretrained(str(tmp_path / "original.safetensors"), CONFIG)
    up = original["model.layers.10.mlp.up_proj.weight"]
    np.testing.assert_array_equal(base.blocks.gate_and_up.kernel[10, :, 24:], up.T.astype("f"))

    tuned = smollm.adapt_and_export(base, [1, 2, 3, 4, 5], 2, tmp_path, steps=2)
    tokens = np.arange(5)
    assert not np.allclose(smollm.logits_of(tuned, tokens), smollm.logits_of(base, tokens))
    assert set(ckpt.info(tmp_path / "adapter.npz").arrays) == {
        f"blocks.attention.{layer}.lora_{half}" for layer in "qv" for half in "ab"
    }
    exported = load_file(tmp_path / "model.safetensors")
    forms = [{n: (a.shape, a.dtype) for n, a in side.items()} for side in (exported, original)]
    assert forms[0] == forms[1]
    changed = {name for name in original if not np.array_equal(original[name], exported[name])}
    assert changed == {name for name in original if "q_proj" in name or "v_proj" in name}
