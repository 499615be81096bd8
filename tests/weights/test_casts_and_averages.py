import collections
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main

pytestmark = pytest.mark.core


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *((-np.inf, "float8_e4m3fn"), (np.inf, "float4_e2m1fn"), (np.nan, "float6_e2m3fn")),
        *(
            (-1.0, "float8_e8m0fnu"),
            (0.0, "float8_e8m0fnu"),
            (1e6, "float16"),
            (9.0, "float4_e2m1fn"),
        ),
    ],
)
def test_a_cast_that_does_more_than_round_warns(value, dtype):
    tree = {"mask": np.array([1, value], "f")}
    ckpt.save("f", tree)
    for cast in (
        lambda: ckpt.load("f", dtype=dtype),
        lambda: ckpt.dumps(tree, dtype=dtype),
        lambda: ckpt.load("f", arrays="lazy", dtype=dtype)["mask"][:],
    ):
        with pytest.warns(ckpt.CheckpointWarning, match=f"mask as {dtype}"):
            cast()


def test_saving_in_another_dtype(capsys):
    large = np.linspace(0, 1, 6 << 20, dtype="f").reshape(3, -1).T
    special = jnp.array([-jnp.inf, jnp.nan, 0.1])
    tree = [large, special, jnp.asarray(0.5), jnp.arange(2), jax.random.key(0), np.ma.array([0.1])]
    ckpt.save("whole", tree)
    ckpt.save_async("half", tree, dtype=jnp.bfloat16).result()
    assert main(["convert", "whole", "converted", "--dtype", "bfloat16"]) == 0
    assert main(["diff", "half", "converted"]) == 0
    got = ckpt.load("half")
    assert [x.dtype for x in got[:3]] == [jnp.bfloat16] * 3
    assert [x.dtype for x in got[3:]] == [x.dtype for x in tree[3:]]
    assert got[0].tobytes() == large.astype(jnp.bfloat16).tobytes()
    assert got[1].tobytes() == special.astype(jnp.bfloat16).tobytes()
    with pytest.raises(ValueError, match="floating"):
        ckpt.dumps(tree, dtype=np.int8)


def state(number):
    weight = jnp.full(200_000, number, jnp.bfloat16)
    return {
        "model": {
            "w": weight,
            "tied": weight,
            "z": np.full(1, number * 1j),
            "frozen": jnp.full(3, 0.1),
        },
        "moment": jnp.full(1, number, "f"),
        "count": jnp.asarray(number),
        "step": number,
    }


@pytest.fixture
def three():
    for number in (1, 2, 6):
        ckpt.save(f"{number}", state(number), metadata={"n": number}, compress=number == 2)
    return ["1", "2", "6"]


def test_the_mean_of_what_is_selected_and_the_last_of_the_rest(three):
    ckpt.average(three, "mean", select="model")
    got = ckpt.load("mean")
    assert got["model"]["w"] is got["model"]["tied"]
    np.testing.assert_equal(
        jax.device_get(got), jax.device_get(state(6) | {"model": state(3)["model"]})
    )
    assert (got["model"]["w"].dtype, ckpt.info("mean").metadata) == (jnp.bfloat16, {"n": 6})


def test_weights_and_the_command(three, capsys):
    assert main(["average", *three, "-o", "mean", "--weights", "2", "0", "2"]) == 0
    assert ckpt.load("mean", select="moment") == 3.5
    assert main(["average", *three]) == 2  # the last source is never taken for the output
    assert main(["average", *three, "-o", "other", "--weights", "1"]) == 2
    assert "3 sources and 1 weights" in capsys.readouterr().err


def test_formats_can_be_mixed_and_a_weight_of_zero_leaves_no_trace():
    ckpt.save("a", {"h": [{"w": np.array([1, -np.inf], "f")}]})
    np.savez("b.npz", **{"h/0/w": np.full(2, np.inf, "f")})
    ckpt.save_arrays("c.safetensors", {"h.0.w": np.full(2, 3, "f")})
    ckpt.average(["a", "b.npz", "c.safetensors"], "c.safetensors", weights=[1, 0, 1])
    np.testing.assert_equal(ckpt.load_arrays("c.safetensors"), {"h.0.w": [2, -np.inf]})


def test_sources_that_do_not_match_are_refused(three):
    ckpt.save("odd", state(1) | {"moment": jnp.ones(2), "more": jnp.ones(1)})
    with pytest.raises(
        ckpt.MismatchError, match=r"(?s)odd: moment is float32\[2\].*odd: more is extra"
    ):
        ckpt.average(["odd", "1"], "mean")
    with pytest.raises(ckpt.MismatchError, match="no floating array"):
        ckpt.average(three, "mean", select="count")
    with pytest.raises(ValueError, match="positive sum"):
        ckpt.average(three, "mean", weights=[1, -1, 0])
    assert not os.path.exists("mean")


def test_an_earlier_source_may_share_what_the_last_does_not():
    start = np.zeros(1)
    ckpt.save("a", {"params": start, "ema": start})
    ckpt.save("b", {"params": np.full(1, 4.0), "ema": np.full(1, 2.0)})
    ckpt.average(["a", "b"], "mean")
    np.testing.assert_equal(ckpt.load("mean"), {"params": [2], "ema": [1]})


@pytest.mark.parametrize("when", ["save", "load"])
def test_a_cast_reaches_into_containers_and_spares_values_that_need_their_dtypes(when):
    third = np.full(2, 1 / 3)
    tree = {"recent": collections.deque([third + 1]), "masked": np.ma.array(third, mask=[0, 1])}
    options = {"save": {}, "load": {}} | {when: {"dtype": "float16"}}
    loaded = ckpt.loads(ckpt.dumps(tree, **options["save"]), **options["load"])
    assert (loaded["recent"][0].dtype, loaded["masked"][0]) == (np.float16, 1 / 3)


@pytest.mark.parametrize(
    ("sources", "select", "best", "params"),
    [
        ("ab", "params", 4, 2.5),
        ("ab", None, 2, 2.5),
        ("ba", "params", 0, 2.5),
        ("cb", "params", 6, 6),
    ],
)
def test_each_path_of_a_shared_array_gets_its_own_mean(sources, select, best, params):
    ckpt.save("a", {"best": {"w": np.zeros(1)}, "params": {"w": np.ones(1)}})
    for name, value in (("b", 4.0), ("c", 8.0)):
        ckpt.save(name, dict.fromkeys(["best", "params"], {"w": np.full(1, value)}))  # noqa: RUF024
    ckpt.average(list(sources), "mean", select=select)
    got = ckpt.load("mean")
    np.testing.assert_equal(got, {"best": {"w": [best]}, "params": {"w": [params]}})
    assert (got["best"] is got["params"]) == (best == params)
