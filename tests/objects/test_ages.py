"""A file records how far each class's history had come, and `replace` comes after the rest."""

import collections
import dataclasses
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import pyjaxckpt as ckpt
from pyjaxckpt._format import ages
from pyjaxckpt._objects.history import HISTORIES

HEADS = {
    "dataclass": "@dataclasses.dataclass\nclass {}:\n    x: float",
    "namedtuple": "class {}(typing.NamedTuple):\n    x: float",
    "equinox": "class {}(eqx.Module):\n    x: float",
    "linen": "class {}(linen.Module):\n    x: float",
    "nnx": "class {}(nnx.Module):\n    def __init__(self, x): self.x = x",
    "plain": "class {}:\n    def __init__(self, x): self.x = x",
}
IMPORTS = """import dataclasses, typing, equinox as eqx, pyjaxckpt as ckpt
from flax import linen, nnx"""
DOUBLE = "@ckpt.formerly({}upgrade=lambda old: old | {{'x': old['x'] * 2}})"
PLUS_ONE = "@ckpt.formerly({}upgrade=lambda old: old | {{'x': old['x'] + 1}})"


@pytest.fixture
def define(modules):
    def define(*entries, kind="dataclass", name="Net"):
        text = "\n".join([IMPORTS, *reversed(entries), HEADS[kind].format(name)])
        return getattr(modules.write("nets", text), name)

    return define


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize(("old_name", "name"), [("", "Net"), ("Net", "Net"), ("Net", "Other")])
def test_a_load_applies_exactly_the_later_entries(define, kind, old_name, name):
    entries = [DOUBLE.format(""), PLUS_ONE.format(old_name and f"'nets:{old_name}', ")]
    files = [ckpt.dumps(define(*entries[:count], kind=kind)(10.0)) for count in (0, 1)]
    cls = define(*entries, kind=kind, name=name)
    files.append(ckpt.dumps(cls(10.0)))
    assert [ckpt.loads(data).x for data in files] == [21, 11, 10]
    if kind not in ("linen", "nnx"):  # whose numbers are static data
        assert [ckpt.load_into(io.BytesIO(data), cls(0.0)).x for data in files] == [21, 11, 10]


def test_an_instance_has_the_age_of_its_own_definition(define):
    old = define()(10.0)
    define(DOUBLE.format(""))
    assert ckpt.loads(ckpt.dumps(old)).x == 20


def test_a_name_that_is_recorded_late_leaves_the_newer_files_alone(define):
    files = [ckpt.dumps(define(name=name)(10.0)) for name in ("Net", "Other")]
    define(DOUBLE.format("'nets:Net', "), name="Other")
    assert [ckpt.loads(data).x for data in files] == [20, 10]


def test_a_file_from_newer_code_is_refused_and_an_empty_entry_stands_for_a_deleted_one(define):
    data = ckpt.dumps({"net": define(DOUBLE.format(""))(10.0), "step": 1})
    cls = define()
    with pytest.raises(ckpt.MismatchError, match="saved with 1 `formerly` entries, and has 0"):
        ckpt.loads(data)
    with pytest.raises(ckpt.MismatchError, match="saved with 1 `formerly` entries"):
        ckpt.load_into(io.BytesIO(data), cls(0.0), select="net")
    assert ckpt.loads(data, select="step") == 1
    define("@ckpt.formerly()")
    assert ckpt.loads(data)["net"].x == 10


def test_a_stand_in_keeps_its_age(define):
    files = [ckpt.dumps(define(*[DOUBLE.format("")] * count)(10.0)) for count in (0, 1)]
    HISTORIES.clear()
    define(name="Other")
    files = [ckpt.dumps(ckpt.loads(data, stand_ins=True)) for data in files]
    define(DOUBLE.format(""))
    assert [ckpt.loads(data).x for data in files] == [20, 10]


def test_a_file_with_no_record_is_judged_by_its_attributes(modules, monkeypatch):
    text = f"{IMPORTS}\n{{}}\nclass Net(nnx.Module):\n    def __init__(self): self.{{}} = 10"
    with monkeypatch.context() as patch:
        patch.setattr(ages, "KEY", "elsewhere")
        files = [ckpt.dumps(modules.write("nets", text.format("", name)).Net()) for name in "wx"]
    modules.write("nets", text.format(DOUBLE.format("fields={'w': 'x'}, "), "x"))
    assert [ckpt.loads(data).x for data in files] == [20, 10]


def test_a_value_that_is_taken_whole_is_upgraded_once(modules):
    def build(outer_entry, inner_entry, x):
        parts = [outer_entry, HEADS["dataclass"].format("Outer"), inner_entry]
        nets = modules.write("nets", "\n".join([IMPORTS, *parts, HEADS["dataclass"].format("Net")]))
        return nets.Outer(collections.deque([nets.Net(x)]))

    data = ckpt.dumps(build("", "", 10.0))
    like = build("@ckpt.formerly(upgrade=dict)", DOUBLE.format(""), 0.0)
    assert ckpt.load_into(io.BytesIO(data), like).x[0].x == 20


def test_the_result_of_a_program_has_its_own_age(define, tmp_path):
    cls = define(kind="equinox")
    program = ckpt.program(lambda w, x: cls(w * x), jnp.ones(()))
    ckpt.save(tmp_path / "old", jnp.array(10.0), programs={"f": program})
    cls = define(DOUBLE.format(""), kind="equinox")
    programs = {"f": ckpt.load_program(tmp_path / "old"), "g": program}
    ckpt.save(tmp_path / "new", jnp.array(10.0), programs=programs)
    results = [ckpt.load_program(tmp_path / "new", name)(jnp.ones(())).x for name in "fg"]
    assert results == [20, 10]


def test_files_of_different_ages_are_not_averaged(define, tmp_path):
    for count in (0, 1):
        ckpt.save(tmp_path / str(count), define(*[DOUBLE.format("")] * count)(np.ones(1)))
    with pytest.raises(ckpt.MismatchError, match="other `formerly` entries"):
        ckpt.average([tmp_path / "0", tmp_path / "1"], tmp_path / "mean")


def test_a_split_module_is_not_merged_into_a_class_that_has_changed(define):
    data = ckpt.dumps(nnx.split(define(kind="nnx")(nnx.Param(jnp.ones(1)))))
    define(DOUBLE.format(""), kind="nnx")
    with pytest.raises(ckpt.MismatchError, match="part of a split nets:Net"):
        ckpt.loads(data)


@pytest.mark.parametrize("kind", ["dataclass", "nnx", "plain"])
@pytest.mark.parametrize("path", ["net.x", "*.x", "**.x"])
def test_no_upgrade_changes_a_value_from_replace(define, kind, path):
    data = ckpt.dumps({"net": define(kind=kind)(10.0)})
    define(DOUBLE.format(""), kind=kind)
    assert ckpt.loads(data, replace={path: 5.0})["net"].x == 5
    assert ckpt.loads(data, replace={path: 5.0}, select="net").x == 5


def test_replace_reaches_a_place_that_only_an_upgrade_makes(define):
    data = ckpt.dumps(define()(10.0))
    define("@ckpt.formerly(upgrade=lambda old: {'x': ({'inner': old['x'], 'kept': 1},)})")
    assert ckpt.loads(data, replace={"x.0.inner": 5}).x == ({"inner": 5, "kept": 1},)
    with pytest.raises(ckpt.MismatchError, match="matches nothing"):
        ckpt.loads(data, replace={"x.0.typo": 5})


class Model(nnx.Module):
    def __init__(self, head=None):
        self.head = head
        self.layers = nnx.data([nnx.Linear(1, 1, rngs=nnx.Rngs(seed)) for seed in (0, 1)])


def counts(model):
    return len(jax.tree.leaves(nnx.state(model, nnx.Param))), len(jax.tree.leaves(model))


def test_the_weights_of_nnx_stay_weights():
    data = ckpt.dumps(Model())
    rename = {(Model, "layers"): "blocks"}
    assert counts(ckpt.loads(data, rename=rename)) == (4, 4)
    assert counts(ckpt.loads(data, replace={"head": Model().layers})) == (8, 8)
    for path in ("layers.0.bias", "blocks.0.bias", "**.bias"):
        model = ckpt.loads(data, rename=rename, replace={path: jnp.ones(1)})
        assert (counts(model), model.blocks[0].bias[...].tolist()) == ((4, 4), [1])
    ckpt.formerly(upgrade=lambda old: {"head": Model().layers, "rest": old["layers"]})(Model)
    assert counts(ckpt.loads(data)) == (8, 8)


def test_a_local_class_that_is_trusted_is_upgraded():
    def make():
        @dataclasses.dataclass
        class Local:
            x: int

        return Local

    data = ckpt.dumps(make()(10))
    cls = ckpt.formerly(upgrade=lambda old: {"x": old["x"] * 2})(make())
    assert ckpt.loads(data, trust=[cls]) == cls(20)


@pytest.mark.parametrize("upgrade", [None, dict])
def test_a_name_that_both_sides_have_is_the_files_in_replace(modules, upgrade):
    text = "import dataclasses\n@dataclasses.dataclass\nclass Net:\n    {}: int\n    {}: int"
    data = ckpt.dumps(modules.write("nets", text.format("body", "head")).Net(1, 2))
    cls = modules.write("nets", text.format("stem", "body")).Net
    ckpt.formerly(fields={"body": "stem", "head": "body"}, upgrade=upgrade)(cls)
    assert ckpt.loads(data, replace={"body": 9}) == cls(9, 2)
    assert ckpt.loads(data, select="head") == 2


def test_select_tells_a_renamed_field_from_another_with_the_same_number(modules):
    text = "import dataclasses\n@dataclasses.dataclass\nclass Net:\n    a: int\n    {}: int"
    data = ckpt.dumps(modules.write("nets", text.format("b")).Net(1, 1))
    cls = modules.write("nets", text.format("c")).Net
    ckpt.formerly(fields={"b": "c"}, upgrade=lambda old: old | {"c": old["c"] + 4})(cls)
    assert ckpt.loads(data, select="b") == 5
