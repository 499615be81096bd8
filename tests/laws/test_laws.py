"""Laws that the calls must obey together, on generated trees.

To add a law, write a function under `@law`. To add a kind of tree, add a row to `UNUSUAL` in
law_trees.py. A refusal or a warning breaks a law, unless the law names it as the right answer.
To search further:

    LAW_SEED=7 LAW_TREES=400 pytest tests/laws
"""

import collections
import functools
import io
import os
import random
import types
from unittest import mock

import numpy as np
import pytest
from law_calls import SEED, TRUST, command, load, load_into
from law_classes import Coded, Layer, Node, Plain, Tupled
from law_trees import Values, recipes
from law_views import (
    BOXES,
    assert_same,
    assert_views_equal,
    is_array,
    is_simple,
    shown,
    view,
    walk,
)

import pyjaxckpt as ckpt
from pyjaxckpt._objects.history import HISTORIES

RECIPES = list(recipes(SEED, int(os.environ.get("LAW_TREES", "30"))))
A = Values()
B = Values(floats=2, others=2, scalars=2, reordered=True)
LAWS = []


def law(function):
    LAWS.append(function)
    return function


class Case:
    """Two trees of one structure with different values, and a checkpoint of each."""

    def __init__(self, recipe, folder):
        self.recipe = recipe
        self.build = recipe.build
        self.a = self.build(A)
        self.b = self.build(B)
        self.file_a = folder / "a.jaxckpt"
        self.file_b = folder / "b.jaxckpt"
        ckpt.save(self.file_a, self.a)
        ckpt.save(self.file_b, self.b)
        self.objects = dict(walk(self.a))
        self.uses = collections.Counter(map(id, self.objects.values()))

    def weights(self):
        """Return the paths of the floating arrays that a file has under the same path."""
        return [path for path in self.objects if self.is_weight(path)]

    def is_weight(self, path):
        value = self.objects[path]
        if not (is_array(value) and value.dtype == "float32" and is_simple(path)):
            return False
        # A file has the state of these, and not their attributes.
        return not isinstance(self.objects[path[:-1]], Tupled | Coded)

    def is_shared(self, path):
        return self.uses[id(self.objects[path])] > 1

    def choose(self, options):
        return random.Random(self.recipe.seed).choice(options)

    def some_weight(self):
        """Choose a weight's path, and by preference one that is shared."""
        paths = self.weights()
        return self.choose([path for path in paths if self.is_shared(path)] or paths)

    def assert_only_this_is_from_b(self, got, path):
        expected = view(self.a) | {path: shown(dict(walk(self.b))[path])}
        # What is derived from the weight may change with it.
        compared = [path for path in expected if is_simple(path)]
        found = view(got)
        assert_views_equal(
            {path: found.get(path) for path in compared},
            {path: expected[path] for path in compared},
        )


@law
def load_gives_what_was_saved(case):
    assert_same(load(case.file_a), case.a)


@law
def saving_again_changes_nothing(case):
    data = ckpt.dumps(load(case.file_a))
    assert_same(ckpt.loads(data, trust=TRUST), case.a)


@law
def a_lazy_copy_without_the_code_changes_nothing(case):
    data = ckpt.dumps(ckpt.load(case.file_a, arrays="lazy", stand_ins=True))
    assert_same(ckpt.loads(data, trust=TRUST), case.a)


@law
def a_function_that_reads_one_part_stores_only_that(case):
    holder = types.SimpleNamespace(tree=case.a, token="dummy" + "token")
    data = ckpt.dumps(lambda: holder.tree)
    assert holder.token.encode() not in data
    assert_same(ckpt.loads(data, trust=[*TRUST, *ckpt.check(lambda: holder.tree).trust])(), case.a)


@law
def its_own_source_gives_the_same_file_again(case):
    if any(type(value) is Coded for value in case.objects.values()):  # a fixture registers it
        with pytest.raises(ckpt.UnsupportedError, match="registered by a statement"):
            ckpt.dumps(case.a, source=True)
        return
    first = ckpt.dumps(case.a, source=True)
    source = ckpt.info(io.BytesIO(first)).source
    loaded = ckpt.load_with_source(io.BytesIO(first), source and source.digest, trust=TRUST)
    again = ckpt.dumps(loaded)
    assert ckpt.info(io.BytesIO(again)).source == source
    assert_same(ckpt.loads(again, trust=TRUST), case.a)


@law
def select_gives_that_subtree(case):
    weight = case.some_weight()
    path = weight[: case.choose(range(len(weight))) + 1]
    assert_same(load(case.file_a, select=path), case.objects[path])


@law
def a_refactor_that_keeps_every_value_changes_nothing(case):
    with mock.patch.dict(HISTORIES):
        for cls in (Layer, Node, Plain):
            ckpt.formerly(upgrade=dict)(cls)
        assert_views_equal(view(load(case.file_a)), view(case.a))
        assert_views_equal(view(load_into(case.file_a, case.build(B))), view(case.a))


@law
def rename_changes_only_the_name(case):
    def renamed(data, old, new):
        return ckpt.loads(data, trust=TRUST, rename={(Plain, old): new, (Node, old): new})

    there = ckpt.dumps(renamed(case.file_a.read_bytes(), "a", "z"))
    assert_same(renamed(there, "z", "a"), case.a)
    if any(type(value) in (Plain, Node) for value in case.objects.values()):
        assert there != case.file_a.read_bytes()


@law
def replace_changes_only_that_array(case):
    def is_plain(parent):
        return not case.is_shared(parent)

    path = case.choose([path for path in case.weights() if is_plain(path[:-1])])
    new = dict(walk(case.b))[path]
    is_boxed = isinstance(case.objects[path[:-1]], BOXES)
    for spelling in {path, path[:-1] if is_boxed else path}:
        case.assert_only_this_is_from_b(load(case.file_a, replace={spelling: new}), path)


@law
def load_into_gives_what_load_does(case):
    assert_same(load_into(case.file_a, case.build(B)), case.a)


@law
def load_into_leaves_the_template_alone(case):
    template = case.build(B)
    load_into(case.file_a, template)
    assert_same(template, case.b)


@law
def load_into_parts_arrays_that_only_the_template_shares(case):
    template = case.build(Values(alike=True))
    assert_views_equal(view(load_into(case.file_a, template)), view(case.a))


@law
def load_into_skips_only_that_path(case):
    path = case.some_weight()
    case.assert_only_this_is_from_b(load_into(case.file_a, case.build(B), skip=[path]), path)


@law
def exported_arrays_fill_a_template(case):
    if "text array" in case.recipe.unusual:
        with pytest.raises(ckpt.UnsupportedError, match="select"):
            ckpt.save_arrays("a.safetensors", case.a)
        return
    ckpt.save_arrays("a.safetensors", case.a)
    got = load_into("a.safetensors", case.build(B))
    # An export has no Python values, so the template keeps its own.
    expected = case.build(Values(scalars=B.scalars))
    assert_views_equal(view(got), view(expected))


@law
def the_average_of_copies_is_the_original(case):
    ckpt.average([case.file_a] * 3, "mean.jaxckpt")
    assert_same(load("mean.jaxckpt"), case.a)


@law
def the_average_is_the_mean(case):
    ckpt.average([case.file_a, case.file_b], "mean.jaxckpt")
    # Only floating arrays are averaged. The rest is the last source's.
    expected = case.build(Values(floats=1, others=B.others, scalars=B.scalars))
    assert_same(load("mean.jaxckpt"), expected)


def listed(arrays):
    # `save_arrays` names a boxed array without its last step, and `convert` with it.
    return {
        name.removesuffix(".value"): np.asarray(array).tolist() for name, array in arrays.items()
    }


@law
def all_readers_list_the_same_arrays(case):
    with ckpt.Reader(case.file_a) as reader:
        assert_views_equal(listed(reader), listed(ckpt.load_arrays(case.file_a)))
        assert list(ckpt.info(case.file_a).arrays) == list(reader)


@law
def exports_list_the_arrays_of_the_checkpoint(case):
    expected = listed(ckpt.load_arrays(case.file_a))
    command("convert", case.file_a, "converted.safetensors")
    assert_views_equal(listed(ckpt.load_arrays("converted.safetensors")), expected)
    # That refusal is checked by `exported_arrays_fill_a_template`.
    if "text array" not in case.recipe.unusual:
        ckpt.save_arrays("saved.safetensors", case.a)
        assert_views_equal(listed(ckpt.load_arrays("saved.safetensors")), expected)


@law
def diff_tells_equal_from_unequal(case):
    ckpt.save("copy.jaxckpt", case.build(A), compress=True)
    command("diff", case.file_a, "copy.jaxckpt", status=0)
    command("diff", case.file_a, case.file_b, status=1)


@law
def incremental_steps_give_what_was_saved(case):
    trees = [
        case.a,
        case.a | {"first": case.b["first"]},
        case.build(Values(floats=2)),
        case.build(Values(floats=2, others=2, scalars=2, alike=True)),
    ]
    with ckpt.Manager("run", incremental=True, keep_last=len(trees), trust=TRUST) as manager:
        for step, tree in enumerate(trees):
            manager.save(step, tree)
        for step, tree in enumerate(trees):
            assert_same(manager.load(step), tree)


@pytest.fixture(autouse=True)
def codec():
    ckpt.register(
        Coded,
        to_state=lambda coded: {"w": coded.w},
        from_state=lambda state, version: Coded(state["w"]),
    )


@pytest.fixture(scope="module")
def case_of(tmp_path_factory):
    """Make each case on first use, since the codec is registered only while a test runs."""
    return functools.cache(lambda recipe: Case(recipe, tmp_path_factory.mktemp("case")))


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
@pytest.mark.parametrize("check", LAWS)
def test_law(check, recipe, case_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check(case_of(recipe))
