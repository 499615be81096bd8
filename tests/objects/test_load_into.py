import dataclasses
import datetime
import enum
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    w: object
    b: object
    name: str = dataclasses.field(default="", metadata={"static": True})


class Phase(enum.Enum):
    WARM = 1
    COOL = 2


@pytest.fixture
def fill(tmp_path):
    def fill(saved, like, save_skip=(), **options):
        ckpt.save(tmp_path / "f", saved, skip=save_skip)
        return ckpt.load_into(tmp_path / "f", like, **options)

    return fill


def test_matches_by_path_and_needs_no_stored_class(modules, tmp_path):
    old = modules.write("gone", "class Old:\n def __init__(s, **k): vars(s).update(k)").Old
    ckpt.save(tmp_path / "f", {"net": old(b=jnp.ones(1), w=jnp.full(1, 2.0)), "opt": old()})
    modules.forget()
    like = Layer(jnp.zeros(1), np.zeros(1, np.float32), "mine")
    got = ckpt.load_into(tmp_path / "f", like, select="net")
    assert (got.w.item(), got.b.item(), got.name) == (2, 1, "mine")
    assert (isinstance(got.w, jax.Array), type(got.b), like.w.item()) == (True, np.ndarray, 0)


def test_scalars_are_filled_and_static_data_and_functions_stay(fill):
    saved = [Layer(1, 2.5, "file"), jnp.sin, 2**80, Phase.COOL, datetime.date.max, {1}]
    like = [Layer(0, 0.0, "mine"), jnp.cos, 0, Phase.WARM, datetime.date.min, set()]
    with pytest.warns(ckpt.CheckpointWarning, match="0.name is 'mine' in the template, and 'file'"):
        assert fill(saved, like) == [Layer(1, 2.5, "mine"), jnp.cos, *saved[2:]]
    assert fill(saved, like, skip=["0.name", "1"])[1] is jnp.cos


def test_an_abstract_template_and_counters(fill):
    def make(seed):
        return {"key": jax.random.key(seed), "w": jnp.full(2, seed), "step": seed}

    got = fill(make(5), jax.eval_shape(lambda: make(0)))
    assert (got["key"] == jax.random.key(5), got["w"].tolist(), got["step"]) == (True, [5, 5], 5)
    assert fill({"step": jnp.asarray(7)}, {"step": 0})["step"] == 7


def test_one_error_lists_every_difference(fill):
    one = jnp.ones(2)
    saved = {"extra": {"a": one + 1, "n": 1}, "shape": one, "type": one, "left": one, "text": "a"}
    like = {"new": one, "shape": jnp.ones(3), "type": jnp.ones(2, int), "left": one, "text": 1}
    with pytest.raises(ckpt.MismatchError) as caught:
        fill(saved, like, save_skip=["left"])
    assert [line.split(" (")[0] for line in str(caught.value).splitlines()[1:-1]] == [
        *("  - extra: extra.a", "  - extra: extra.n", "  - missing: left", "  - missing: new"),
        *("  - reshaped: shape", "  - retyped: text", "  - retyped: type"),
    ]


def test_an_array_where_the_template_has_none_is_extra(fill):
    with pytest.raises(ckpt.MismatchError, match="extra: b"):
        fill(Layer(1, jnp.ones(1)), Layer(1, None))


def test_a_new_head_is_one_call(fill):
    saved = {"model": {"body": jnp.ones(2), "head": Layer(jnp.ones(9), 1), "old": jnp.ones(1)}}
    like = {"body": jnp.zeros(2), "head": Layer(jnp.zeros(3), 0)}
    for skip in (["head", "old"], ["model.head", "model.old"]):
        got = fill(saved, like, select="model", skip=skip)
        assert (got["body"].tolist(), got["head"] is like["head"]) == ([1, 1], True)
    with pytest.raises(ckpt.MismatchError, match="matches nothing"):
        fill(saved, like, select="model", skip=["haed"])


def test_dtype_and_rename(fill):
    like = {"weight": jnp.zeros(1), "b": 0}
    rename = {(f"{__name__}:Layer", "w"): "weight"}
    got = fill(Layer(jnp.ones(1, jnp.bfloat16), 1), like, rename=rename, dtype="float32")
    assert (got["weight"].dtype, got["weight"].item()) == ("float32", 1)


def test_sharing_follows_the_file(fill):
    layer, weight = Layer(jnp.zeros(1), 0), jnp.ones(1)
    got = fill([Layer(weight, 1), Layer(weight, 2)], [layer, layer])
    assert (got[0].b, got[1].b, got[0].w is got[1].w) == (1, 2, True)


def test_shardings_follow_the_template(fill):
    sharding = jax.NamedSharding(jax.make_mesh((1,), ("x",)), jax.P("x"))
    like = [
        jax.device_put(np.zeros(2, "f"), sharding),
        jax.ShapeDtypeStruct((2,), "f", sharding=sharding),
    ]
    got = fill([jnp.ones(2)] * 3, [*like, jnp.zeros(2)])
    assert [x.sharding == sharding for x in got] == [True, True, False]
    assert not got[2].committed


@pytest.mark.parametrize("is_in_file", [False, True])
def test_lists_that_all_hold_each_other_are_not_followed_along_every_path(is_in_file):
    def tangle():
        lists = [[] for _ in range(20)]
        for one in lists:
            one += lists
        return lists

    data = ckpt.dumps({"old": 1} | ({"b": tangle()} if is_in_file else {}))
    filled = ckpt.load_into(io.BytesIO(data), {"a": 0, "b": tangle()}, paths={"a": "old"})
    assert filled["a"] == 1 and filled["b"][3][7] is filled["b"][7]
