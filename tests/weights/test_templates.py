"""With a template from the same code, `load_into` returns what `load` returns."""

import collections
import dataclasses
import functools
import io
import threading
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from jax.experimental.sparse import BCOO
from support import scenarios

import pyjaxckpt as ckpt

TRUST = [__name__]


def into(saved, like, **options):
    return ckpt.load_into(io.BytesIO(ckpt.dumps(saved)), like, trust=TRUST, **options)


def exported_into(saved, like, **options):
    ckpt.save_arrays("f.safetensors", saved)
    return ckpt.load_into("f.safetensors", like, **options)


each_way = pytest.mark.parametrize("fill", [into, exported_into])


class Part:
    def __init__(self, value):
        self.w = jnp.float32(value)


class Model:
    def __init__(self, value, link):
        self.part = Part(value)
        self.link = link(self)

    def forward(self):
        return self.part.w


class NnxModel(nnx.Module):
    """Here the link is static data."""

    def __init__(self, value, link):
        self.part = NnxPart(value)
        self.link = nnx.static(link(self))

    def forward(self):
        return self.part.w[...]


class NnxPart(nnx.Module):
    def __init__(self, value):
        self.w = nnx.Param(jnp.float32(value))


def nested(model):
    def read(scale=1, *, part=model.part):
        return scale * part.w[...]

    return read


LINKS = {
    "method": (lambda m: m.forward, lambda link: link()),
    "jit": (lambda m: jax.jit(m.forward), lambda link: link()),
    "lambda": (lambda m: lambda: m.part.w[...], lambda link: link()),
    "default": (nested, lambda link: link()),
    "partial": (lambda m: functools.partial(type(m).forward, m), lambda link: link()),
    "weak": (lambda m: weakref.ref(m.part), lambda link: link().w[...]),
    "key": (lambda m: {m.part: 1}, lambda link: next(iter(link)).w[...]),
    "set": (lambda m: {m.part}, lambda link: next(iter(link)).w[...]),
}


@each_way
@pytest.mark.parametrize("cls", [Model, NnxModel])
@pytest.mark.parametrize("name", LINKS)
def test_links_lead_to_the_new_objects(fill, cls, name):
    link, read = LINKS[name]
    like = cls(0, link)
    got = fill(cls(7, link), like)
    assert (read(got.link), read(like.link)) == (7, 0)
    got.part.w = got.part.w[...] + 1
    assert read(got.link) == (7 if name == "jit" else 8)  # jit has traced it by now


def test_a_link_that_cannot_be_made_again_is_refused():
    def link(model):
        return jax.jit(model.forward, out_shardings=jax.sharding.SingleDeviceSharding(device))

    device = jax.devices()[0]
    with pytest.raises(ckpt.MismatchError, match="link.*cannot be made again"):
        ckpt.load_into({"part.w": np.float32(7)}, Model(0, link))


def test_a_link_is_followed_in_a_file_that_knows_nothing_of_it():
    layer = eqx.nn.Linear(1, 1, use_bias=False, key=jax.random.key(0))
    like = {"layer": layer, "call": functools.partial(eqx.nn.Linear.__call__, layer)}
    like["bare"] = functools.partial(jnp.dot, layer.weight)
    got = ckpt.load_into({"layer.weight": np.float32([[7]])}, like)
    assert got["call"](jnp.ones(1)) == got["bare"](jnp.ones(1)) == 7


def distance(anchor, params):
    return params["w"] - anchor["w"]


@each_way
def test_a_function_keeps_its_own_version_of_the_weights(fill):
    def state(anchor, params):
        return {"params": params, "penalty": functools.partial(distance, anchor)}

    start = {"w": jnp.zeros(1)}
    got = fill(state({"w": jnp.ones(1)}, {"w": jnp.full(1, 5.0)}), state(start, start))
    assert got["penalty"](got["params"]) == 4


@pytest.mark.parametrize("make", [optax.sgd, lambda rate: optax.sgd(jnp.float32(rate))])
@each_way
def test_an_optimiser_is_the_templates_wherever_it_is(fill, make):
    def state(rate):
        return {"w": jnp.full(1, rate), "tx": make(rate)}

    got = fill(state(0.5), state(0.25))
    assert got["tx"].update(jnp.ones(1), got["tx"].init(got["w"]))[0] == -0.25
    assert got["w"] == 0.5


def test_one_warning_lists_the_static_data_that_differs():
    def model(size, activation):
        return eqx.nn.MLP(2, 2, 2, 1, activation, key=jax.random.key(0)), eqx.nn.MaxPool1d(size)

    saved = model(2, jax.nn.relu)
    like = model(3, jax.nn.gelu)
    with pytest.warns(ckpt.CheckpointWarning) as caught:
        into(saved, like)
    (text,) = [str(warning.message) for warning in caught]
    assert "0.activation is jax.nn:gelu in the template, and jax.nn:relu in the file" in text
    assert "1.kernel_size.0 is 3 in the template, and 2 in the file" in text
    assert into(saved, like, skip=["0.activation", "1.kernel_size"])[0].activation is jax.nn.gelu
    assert into(eqx.filter(saved[0], eqx.is_array), saved[0]).activation is jax.nn.relu


@jax.tree_util.register_pytree_node_class
class Inverting:
    def __init__(self, w):
        self.w = w
        self.inverse = 1 / w

    def tree_flatten(self):
        return (self.w,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


@each_way
def test_an_array_that_a_pytree_derives_is_no_static_data(fill):
    assert fill(Inverting(jnp.full(1, 4.0)), Inverting(jnp.ones(1))).inverse == 0.25


class Caching:
    def __init__(self, value):
        self.w = np.full(1, value)
        self.squared = self.w**2
        self.history = [value]
        self.lock = threading.Lock()

    def __getstate__(self):
        return {"w": self.w, "squared": None, "history": list(self.history), "lock": None}


def test_what_getstate_leaves_out_stays_unless_it_is_a_cache_of_arrays():
    like = Caching(1.0)
    got = into(Caching(3.0), like)
    assert (got.w, got.squared, got.history, got.lock) == (3, None, [3], like.lock)


class Moments:
    def __init__(self, mean, variance, step=1):
        self.mean = mean
        self.variance = variance
        self.step = step

    def __getstate__(self):
        return 1, self.step, self.variance, self.mean

    def __setstate__(self, state):
        self.__init__(*state[:0:-1])


def test_attributes_that_hold_one_object_keep_their_places_in_a_state():
    zeros = np.zeros(1)
    got = into(Moments(np.ones(1), np.full(1, 2.0), 5), Moments(zeros, zeros))
    assert (got.mean, got.variance, got.step) == (1, 2, 5)
    got = ckpt.loads(ckpt.dumps(Moments(0, 0)), trust=TRUST, replace={"mean": 5, "step": 9})
    assert (got.mean, got.variance, got.step) == (5, 0, 9)


class Settings(dict):
    def __init__(self, value):
        super().__init__(name="same")
        self.w = np.full(1, value)
        self.read = self.get_w

    def get_w(self):
        return self.w


def test_a_subclass_of_dict_on_a_cycle():
    assert into(Settings(7.0), Settings(0.0)).read() == 7


class Stats:
    def __init__(self, mean, count):
        self.mean = mean
        self.count = count


def test_a_codecs_state_can_be_skipped_in_part_and_takes_the_templates_dtypes():
    ckpt.register(Stats, to_state=vars, from_state=lambda state, _: Stats(**state))
    saved = {"stats": Stats(np.full(1, 7.0), 7)}
    like = {"stats": Stats(np.zeros(1), 0)}
    got = into(saved, like, skip=["stats.count"])["stats"]
    assert (got.mean, got.count) == (7, 0)
    got = into(saved, {"stats": Stats(np.zeros(1, "f"), 0)}, dtype="template")["stats"]
    assert (got.mean.dtype, got.mean, got.count) == (np.float32, 7, 7)


def test_a_table_is_skipped_whole_or_not_at_all():
    tree = {"w": np.ones(1), "log": pd.DataFrame({"loss": [1.0]})}
    with pytest.raises(ckpt.MismatchError, match="cannot skip a part of log"):
        into(tree, tree, skip=["log.parts.data"])


@pytest.mark.parametrize("make", [pd.Series, lambda v, index: pd.DataFrame({"x": v}, index)])
def test_exported_columns_never_go_to_other_rows(make):
    saved = {"w": np.ones(1), "log": make([1.0, 2.0], index=["a", "b"])}
    like = {"w": np.zeros(1), "log": make([0.0, 0.0], index=["a", "b"])}
    assert exported_into(saved, like)["log"].equals(saved["log"])
    with pytest.raises(ckpt.MismatchError, match="extra: log"):
        exported_into(saved, like | {"log": make([0.0, 0.0], index=["b", "a"])})


class Normed(eqx.Module):
    norms: dict


@each_way
def test_the_state_of_equinox_follows_its_layers_and_not_their_order(fill):
    def make(order, offset):
        indices = {name: eqx.nn.StateIndex(jnp.float32(offset + ord(name))) for name in order}
        model = Normed(collections.OrderedDict(indices))
        return model, eqx.nn.State(model)

    model, state = fill(make("ab", 100), make("ba", 0))
    assert [state.get(model.norms[name]) for name in "ab"] == [197, 198]


def test_an_object_with_a_shape_must_match_as_an_array_does():
    def one_entry(size):
        return BCOO.fromdense(jnp.zeros((size, size)).at[-1, -1].set(7.0))

    with pytest.raises(ckpt.MismatchError, match=r"reshaped: m \(\[5, 5\] in the file, \[3, 3\]"):
        into({"m": one_entry(5)}, {"m": one_entry(3)})


def test_two_numpy_buffers_stay_two():
    zeros = jnp.zeros(2)
    got = into([zeros, zeros], [np.ones(2, "f"), np.ones(2, "f")])
    got[0] += 1
    assert got[1].tolist() == [0, 0]


def test_a_template_that_is_made_under_a_transformation():
    data = ckpt.dumps({"w": jnp.arange(3.0), "key": jax.random.key(4), "n": 2})

    def pretrained(key):
        return ckpt.load_into(
            io.BytesIO(data), {"w": jax.random.normal(key, 3), "key": key, "n": 0}
        )

    got = jax.jit(pretrained)(jax.random.key(0))
    assert (got["w"].tolist(), got["key"] == jax.random.key(4), got["n"]) == ([0, 1, 2], True, 2)
    assert jax.eval_shape(pretrained, jax.random.key(0))["w"].shape == (3,)


def test_raw_key_data_fills_typed_keys_from_a_checkpoint_too():
    keys = jax.random.split(jax.random.key(4, impl="rbg"), 3)
    like = jax.random.split(jax.random.key(0, impl="rbg"), 3)
    assert (into(jax.random.key_data(keys), like) == keys).all()
    with pytest.raises(ckpt.MismatchError, match=r"reshaped.*uint32\[3, 2\]"):
        into(jnp.zeros((3, 2), "uint32"), like)


def test_the_templates_dtypes():
    saved = {"a": np.float64([0.1]), "b": np.float32([0.1]), "n": np.int64([7]), "on": np.ones(1)}
    like = {"a": jnp.zeros(1), "b": jnp.zeros(1, jnp.bfloat16), "n": jnp.zeros(1, "int8")}
    like["on"] = jnp.zeros(1, bool)
    with pytest.raises(ckpt.MismatchError, match="dtype='template'"):
        into(saved, like)
    got = into(saved, like, dtype="template")
    for name, array in like.items():
        assert got[name].tobytes() == saved[name].astype(array.dtype).tobytes()


@pytest.mark.parametrize(("value", "dtype"), [(300, "int8"), (-1, "uint32"), (0.5, "int32")])
def test_a_cast_to_the_template_never_changes_an_integer(value, dtype):
    with pytest.raises(ckpt.MismatchError, match=f"n is .* values that {dtype} cannot hold"):
        into({"n": jnp.array([value])}, {"n": jnp.zeros(1, dtype)}, dtype="template")


@dataclasses.dataclass
class Old:
    scale: object
    inner: object


def test_upgrades_run_where_the_template_needs_them():
    calls = []

    def to_log(fields):
        calls.append(fields)
        return {"log_scale": np.log2(fields["scale"]), "inner": fields["inner"]}

    data = ckpt.dumps({"a": Old(np.array([4.0]), Part(3)), "b": Old(np.array([8.0]), Part(5))})

    @ckpt.formerly(f"{__name__}:Old", upgrade=to_log)
    @dataclasses.dataclass
    class New:
        log_scale: object
        inner: object

    def fill(**options):
        calls.clear()
        like = {name: New(np.zeros(1), Part(0)) for name in "ab"}
        got = ckpt.load_into(io.BytesIO(data), like, **options)
        return [(new.log_scale.item(), new.inner.w.item()) for new in got.values()]

    assert fill() == [(2, 3), (3, 5)]
    assert (fill(skip=["b"]), len(calls)) == ([(2, 3), (0, 0)], 1)
    assert fill(skip=["b.log_scale"]) == [(2, 3), (0, 5)]
    assert fill(paths={"a": "b", "b": "a"}) == [(3, 5), (2, 3)]


def doubled(leaf, times):
    for _ in range(times):
        leaf = [leaf, leaf]
    return leaf


def test_a_limit_on_paths_is_an_error_and_binds_only_the_calls_that_need_names():
    tree = doubled({"w": np.ones(1)}, 20)
    got = into(tree, doubled({"w": np.zeros(1)}, 20))
    assert got[0] is got[1] and functools.reduce(lambda x, _: x[1], range(20), got)["w"] == 1
    with pytest.raises(ckpt.UnsupportedError, match="too many paths"):
        ckpt.save_arrays("f.npz", tree)


PLACEMENT = """
import jax, jax.numpy as jnp, numpy as np, pyjaxckpt as ckpt
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.make_mesh((2, 2), ("x", "y"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
over = lambda *axes: jax.NamedSharding(mesh, jax.P(*axes))
init = lambda: {"a": jnp.zeros((4, 4)), "b": jnp.zeros((4, 4))}
ckpt.save("f", {"net": jax.device_put(jax.tree.map(lambda x: x + 1, init()), over("x"))})

def placed(like, source="f", **options):
    got = ckpt.load_into(source, like, select="net", **options)
    assert all((np.asarray(x) == 1).all() for x in got.values())
    return got["a"].sharding, got["b"].sharding

assert placed(init()) == placed(jax.eval_shape(init)) == (over("x"), over("x"))
with jax.set_mesh(mesh):
    assert placed(jax.eval_shape(init)) == (over("x"), over("x"))
    assert placed(init(), sharding=jax.P("y")) == (over("y"), over("y"))
mixed = init() | {"a": jax.device_put(jnp.zeros((4, 4)), over(None, "y"))}
assert placed(mixed) == (over(None, "y"), over("x"))
assert placed(mixed, sharding={"b": over()}) == (over(None, "y"), over())
by_path = lambda path, struct: over("y") if path == "net.a" else None
assert placed(mixed, sharding=by_path) == (over("y"), over("x"))
flipped = jax.sharding.Mesh(mesh.devices.T, ("x", "y"))
assert placed(init(), sharding=flipped)[0] == jax.NamedSharding(flipped, jax.P("x"))
theirs = {"net.p": np.ones((4, 4), "f"), "net.b": np.ones((4, 4), "f")}
specs = {"a": over("y"), "b": over("x", "y")}
assert placed(init(), theirs, paths={"a": "p"}, sharding=specs) == (over("y"), over("x", "y"))
"""


def test_placement_by_the_option_then_the_template_then_the_file():
    (outcome,) = scenarios.finish([scenarios.start("-c", PLACEMENT)])
    assert outcome.status == 0, outcome.output
