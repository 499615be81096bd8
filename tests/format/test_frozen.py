"""Files written by released versions. They are never regenerated, and must always open."""

import hashlib
import json

import jax
import numpy as np
import pytest
from support import frozen_files, frozen_values

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

FROZEN = frozen_files.ROOT / "format-1"
RECORD = json.loads((FROZEN / "arrays.json").read_text())


def load(name):
    return ckpt.load(FROZEN / "core" / f"{name}.jaxckpt", trust=[frozen_values])


def digest(arrays):
    described = [(p, a.dtype.name, a.shape, a.tobytes().hex()) for p, a in arrays.items()]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def test_the_files_are_as_they_were_released():
    expected = "84f8a6a190eebd362a4f080510a7771ec015e94c8cb434bc1aa5d987d9fc458b"
    assert frozen_files.digest_of(FROZEN) == expected


@pytest.mark.parametrize("name", RECORD)
def test_arrays_need_no_library(name):
    ckpt.verify(FROZEN / name)
    assert digest(ckpt.load_arrays(FROZEN / name)) == RECORD[name]


def test_every_feature_is_there():
    used = {feature for name in RECORD for feature in ckpt.info(FROZEN / name).features}
    assert used == {"codecs", "functions", "objects", "parts", "planes", "shards", "zstd"}


def test_plain_values():
    ckpt.register(frozen_values.Coded, **frozen_values.CODEC)
    for got, expected in zip(load("plain"), frozen_values.plain(), strict=True):
        assert (type(got), got) == (type(expected), expected)


def test_functions_and_generators():
    assert [f(2) for f in load("functions")] == [result for _, result in frozen_values.functions()]
    drawn = [generator.random() for generator in frozen_values.generators()]
    assert [generator.random() for generator in load("generators")] == drawn


def test_cycles_markers_and_skips():
    loop, marker, again, skipped = load("graph")
    assert (loop[0] is loop, type(marker), marker is again, skipped) == (True, object, True, None)


@pytest.mark.parametrize("name", ["raw", "compressed"])
def test_arrays(name):
    def exact(x):
        data = jax.random.key_data(x) if "key" in str(x.dtype) else x
        return type(x), x.dtype, x.shape, getattr(x, "weak_type", None), np.asarray(data).tobytes()

    got = load(name)
    assert jax.tree.map(exact, got) == jax.tree.map(exact, frozen_values.arrays())
    assert got["tied"][0] is got["tied"][1]


def test_a_run_with_a_sharded_step_in_parts():
    with ckpt.Manager(FROZEN / "core" / "run", metric="loss") as manager:
        assert (manager.steps(), manager.best_step()) == ([1, 2], 1)
        assert manager.load()["w"].tolist() == np.arange(16.0).reshape(4, 4).tolist()
    assert ckpt.info(FROZEN / "core" / "run" / "step-00000001.jaxckpt").metadata == {"note": "λ"}
