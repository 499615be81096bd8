"""One table of trees, formats, spellings and calls, on which all calls must agree.

1. A name or a pattern selects the same arrays in every call that takes it, in every format.
2. Whatever a call writes, the readers give back.
3. Given a template from the same code, `load_into` returns what `load` does.

A refusal or a warning is a failure, unless the test names it as the right answer. The first law
takes a sample of its rows, which LAW_SEED changes. LAW_ROWS=all takes every one.
"""

import collections
import dataclasses
import functools
import itertools
import os
import random
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pytest
from law_calls import SEED, command, load, load_into
from law_classes import After, Before, Layer
from law_formats import FORMATS, INDEX, SHARD_SIZE
from law_models import INEXACT, MODELS, NAMINGS, build
from law_views import (
    assert_same,
    covers,
    is_array,
    mark_of,
    marks_by_name,
    marks_in,
    name_of,
    walk,
)

import pyjaxckpt as ckpt

# Equinox warns of a static NumPy scalar, which some models have on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:A JAX array is being set as static")

# Added to the marks of a template or of a second source. Marks are multiples of 4, so a mean of
# the two is odd.
OTHER = 2

NAMES = ("h.0.w", "h/0/w", ("h", 0, "w"), "h.0.w.value")
PATHS = (*NAMES, "h.0")
SPELLINGS = (*PATHS, "h.*.w", "**.w")
TEXTS = tuple(spelling for spelling in SPELLINGS if isinstance(spelling, str))

FILES = tuple(name for name in FORMATS if name != "mapping")
EXPORTS = ("safetensors", "shards", "npz")
# For the calls that take the tree itself.
NO_FILE = ("tree",)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Write a model in a format once, for all the tests that read it."""

    @functools.cache
    def write(model, form, offset=0, reordered=False):
        tree = build(model, offset, reordered=reordered)
        return FORMATS[form](tree, tmp_path_factory.mktemp(form))

    return write


def marks_of_file(path):
    return marks_in(ckpt.load_arrays(path))


def look_up(path, names):
    """Map those of the names that a `Reader` finds to their marks."""
    with ckpt.Reader(path) as reader:
        return {name: mark_of(reader[name]) for name in names if name in reader}


def template_for(model, form, dtype="float32"):
    """Build the model with other values, and with its keys and columns in another order."""
    # An export has only arrays, so it has no record of what these keys were.
    has_keys = form not in EXPORTS or model not in ("date keys", "dataclass keys")
    return build(model, OTHER, dtype, reordered=has_keys)


# The first law.


@dataclasses.dataclass(frozen=True)
class Selection:
    """One spelling, to be tried on one model in one format."""

    model: str
    form: str
    spelling: str | tuple
    stored: Callable

    def file(self, offset=0):
        return self.stored(self.model, self.form, offset)

    def covered(self):
        """Map the names that the spelling should select to their marks."""
        marks = marks_by_name(build(self.model))
        return {name: mark for name, mark in marks.items() if covers(self.spelling, name)}

    def rest(self):
        marks = marks_by_name(build(self.model))
        return {name: mark for name, mark in marks.items() if not covers(self.spelling, name)}

    def assert_selected(self, marks):
        expected = set(self.covered().values())
        assert marks == expected, f"expected the marks {expected}, got {marks}"


CALLS = {}


def takes(spellings, forms):
    """Add a call to the table, with the spellings and the formats that it takes."""

    def add(call):
        CALLS[call] = (forms, spellings)
        return call

    return add


@takes(NAMES, FILES)
def reader_lookup(case):
    with ckpt.Reader(case.file()) as reader:
        case.assert_selected({mark_of(reader[case.spelling])})


@takes(SPELLINGS, FILES)
def load_arrays_select(case):
    case.assert_selected(marks_in(ckpt.load_arrays(case.file(), select=case.spelling)))


@takes(PATHS, ["checkpoint"])
def load_select(case):
    case.assert_selected(marks_in(load(case.file(), select=case.spelling)))


@takes(PATHS, FORMATS)
def load_into_select(case):
    zeros = functools.partial(np.zeros, 2, "float32")
    if case.spelling in NAMES:
        template = zeros()
    else:
        parts = {name_of(path): part for path, part in walk(build(case.model, OTHER))}
        # With flat keys, the model has no object at that path.
        template = parts.get(case.spelling, {"w": zeros(), "b": zeros()})
    case.assert_selected(marks_in(load_into(case.file(), template, select=case.spelling)))


@takes(SPELLINGS, NO_FILE)
def save_arrays_select(case):
    ckpt.save_arrays("out.safetensors", build(case.model), select=case.spelling)
    case.assert_selected(marks_of_file("out.safetensors"))
    assert look_up("out.safetensors", case.covered()) == case.covered()


@takes(SPELLINGS, FILES)
def average_select(case):
    ckpt.average([case.file(), case.file(OTHER)], "out.jaxckpt", select=case.spelling)
    means = {mark for mark in marks_of_file("out.jaxckpt") if mark % 2}
    case.assert_selected({mean - 1 for mean in means})


@takes(TEXTS, FILES)
def convert_select(case):
    command("convert", case.file(), "out.jaxckpt", "--select", case.spelling)
    case.assert_selected(marks_of_file("out.jaxckpt"))
    case.assert_selected(marks_in(load("out.jaxckpt")))


@takes(TEXTS, FILES)
def convert_skip(case):
    command("convert", case.file(), "out.jaxckpt", "--skip", case.spelling)
    assert look_up("out.jaxckpt", case.rest() | case.covered()) == case.rest()
    assert marks_in(load("out.jaxckpt")) == set(case.rest().values())


@takes(SPELLINGS, NO_FILE)
def save_skip(case):
    ckpt.save("out.jaxckpt", build(case.model), skip=[case.spelling])
    assert marks_by_name(load("out.jaxckpt")) == case.rest()


@takes(SPELLINGS, FORMATS)
def load_into_skip(case):
    got = load_into(case.file(), build(case.model, OTHER), skip=[case.spelling])
    kept = {name: mark + OTHER for name, mark in case.covered().items()}
    assert marks_by_name(got) == case.rest() | kept


def sample(rows):
    """Keep enough rows that any two values of two columns still meet in one."""
    if os.environ.get("LAW_ROWS") == "all":
        return rows
    met = set()
    kept = set()
    for row in random.Random(SEED).sample(rows, len(rows)):
        pairs = set(itertools.combinations(row, 2))
        if not pairs <= met:
            met |= pairs
            kept.add(row)
    return [row for row in rows if row in kept]


def selections():
    for call, (forms, spellings) in CALLS.items():
        for row in sample(list(itertools.product(NAMINGS, forms, spellings))):
            yield pytest.param(call, *row, id="-".join(map(str, [call.__name__, *row])))


@pytest.mark.parametrize(("call", "model", "form", "spelling"), list(selections()))
def test_a_spelling_selects_the_same_arrays_everywhere(call, model, form, spelling, stored):
    call(Selection(model, form, spelling, stored))


# The second law.

DESTINATIONS = {
    "checkpoint": "model.jaxckpt",
    "text_form": "model.json",
    "safetensors": "model.safetensors",
    "shards": INDEX,
    "npz": "model.npz",
}
# These have only dictionaries, lists and arrays, so an export loses nothing of them.
PLAIN = ("nested", "flat keys", "slash keys", "tied arrays")


def saved(model, form, stored):
    return stored(model, form)


def converted(model, form, stored):
    options = ["--shard-size", SHARD_SIZE] if form == "shards" else []
    command("convert", stored(model, "checkpoint"), DESTINATIONS[form], "-f", *options)
    return DESTINATIONS[form]


def averaged(model, form, stored):
    sources = [stored(model, "checkpoint")] * 3
    with warnings.catch_warnings():
        # It is right to report that an export loses classes and the type of a random key.
        if form in EXPORTS and model not in PLAIN:
            warnings.filterwarnings("ignore", ".*cannot hold", ckpt.CheckpointWarning)
        ckpt.average(sources, DESTINATIONS[form])
    return DESTINATIONS[form]


WRITES = [
    *((saved, form) for form in DESTINATIONS),
    # `saved` makes the text form with `convert` already.
    *((converted, form) for form in ("checkpoint", *EXPORTS)),
    *((averaged, form) for form in ("checkpoint", "safetensors", "npz")),
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("write", "form"), WRITES)
def test_the_readers_give_back_what_was_written(write, form, model, stored):
    tree = build(model)
    path = write(model, form, stored)

    names = marks_by_name(tree)
    assert look_up(path, names) == names

    arrays = ckpt.load_arrays(path)
    assert list(ckpt.info(path).arrays) == list(arrays)
    # An array is listed once, however many names it has. A file may hold settings besides.
    listed = collections.Counter(map(mark_of, arrays.values()))
    assert {mark: listed[mark] for mark in marks_in(tree)} == dict.fromkeys(marks_in(tree), 1)

    assert_same(load_into(path, template_for(model, form)), tree)
    if form == "checkpoint":
        assert_same(load(path), tree)


@pytest.mark.parametrize("model", NAMINGS)
@pytest.mark.parametrize("form", FILES)
def test_a_strict_conversion_keeps_every_name(form, model, stored):
    command("convert", stored(model, form), "out.jaxckpt", "--strict")
    names = marks_by_name(build(model))
    assert look_up("out.jaxckpt", names) == names


@pytest.mark.parametrize("write", [converted, averaged])
def test_a_new_export_replaces_the_shards_of_an_old_one(write, stored):
    FORMATS["shards"](build("nested", OTHER), Path.cwd())
    write("nested", "safetensors", stored)
    assert marks_of_file(Path.cwd()) == marks_in(build("nested"))


@pytest.mark.parametrize(
    "array",
    [np.array(["text"]), np.array(["2000-01-01"], "datetime64[D]"), np.zeros(1, [("x", "f4")])],
    ids=["text", "dates", "records"],
)
@pytest.mark.parametrize("name", ["out.safetensors", "out.npz"])
def test_an_export_refuses_what_it_cannot_hold(name, array):
    tree = build("nested") | {"part": array}
    with pytest.raises(ckpt.UnsupportedError, match="select"):
        ckpt.save_arrays(name, tree)
    # The advice works.
    ckpt.save_arrays(name, tree, select=["embed", "h"])
    assert marks_of_file(name) == marks_in(build("nested"))


@pytest.mark.parametrize("model", MODELS)
def test_the_average_pairs_arrays_by_key_and_by_column(model, stored):
    last = stored(model, "checkpoint", OTHER, reordered=True)
    ckpt.average([stored(model, "checkpoint"), last], "mean.jaxckpt")
    assert_same(load("mean.jaxckpt"), build(model, OTHER // 2))


def test_the_average_takes_settings_and_masked_arrays_from_the_last_source():
    for number, size in enumerate(INEXACT):
        masked = np.ma.array([2.0 * number, 9.0], mask=[False, not number])
        weight = np.full(2, 2.0 * number)
        ckpt.save(f"{number}.jaxckpt", Layer(weight, masked, size=size))
    ckpt.average(["0.jaxckpt", "1.jaxckpt"], "mean.jaxckpt")
    mean = load("mean.jaxckpt")
    assert mean.a.tolist() == [1.0, 1.0]
    assert mean.b.tolist() == [2.0, 9.0]
    assert mean.size == INEXACT[-1]


# `dtype=` casts the same arrays in every call: the weights, and no setting, key or table.


def cast_by_save(model, source):
    ckpt.save("half.jaxckpt", build(model), dtype="float16")
    return load("half.jaxckpt")


def cast_by_load(model, source):
    return load(source, dtype="float16")


def cast_by_convert(model, source):
    command("convert", source, "half.jaxckpt", "--dtype", "float16")
    return load("half.jaxckpt")


def cast_by_load_into(model, source):
    return load_into(source, template_for(model, "checkpoint"), dtype="float16")


def cast_to_the_template(model, source):
    return load_into(source, template_for(model, "checkpoint", "float16"), dtype="template")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "cast", [cast_by_save, cast_by_load, cast_by_convert, cast_by_load_into, cast_to_the_template]
)
def test_dtype_casts_only_the_weights(cast, model, stored):
    assert_same(cast(model, stored(model, "checkpoint")), build(model, dtype="float16"))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("call", ["save_arrays", "convert"])
def test_dtype_casts_only_the_weights_of_an_export(call, model, stored):
    if call == "save_arrays":
        ckpt.save_arrays("half.safetensors", build(model), dtype="float16")
    else:
        command("convert", stored(model, "checkpoint"), "half.safetensors", "--dtype", "float16")

    def halves(tree):
        arrays = [value for _, value in walk(tree) if is_array(value)]
        return marks_in([array for array in arrays if array.dtype == np.float16])

    expected = build(model, dtype="float16")
    assert halves(ckpt.load_arrays("half.safetensors")) == halves(expected)
    template = template_for(model, "safetensors", "float16")
    assert_same(load_into("half.safetensors", template), expected)


# The third law. The second checks it too, for every file that pyjaxckpt writes.


@pytest.mark.parametrize("model", NAMINGS)
@pytest.mark.parametrize("form", ["flax", "orbax", "mapping"])
def test_load_into_from_another_library_gives_what_load_does(form, model, stored):
    got = load_into(stored(model, form), template_for(model, form))
    assert_same(got, load(stored(model, "checkpoint")))


@pytest.mark.parametrize("model", MODELS)
def test_load_into_an_abstract_template_gives_what_load_does(model, stored):
    def abstract(leaf):
        if isinstance(leaf, jax.Array):
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)
        return leaf

    template = template_for(model, "checkpoint")
    if model in NAMINGS:
        template = jax.tree.map(abstract, template)
    else:
        # JAX cannot sort the keys of some parts.
        template["h"] = jax.tree.map(abstract, template["h"])
    path = stored(model, "checkpoint")
    assert_same(load_into(path, template), load(path))


@pytest.mark.parametrize("form", ["checkpoint", "text_form"])
def test_load_into_upgrades_as_load_does(form):
    def upgrade(old):
        return {"w": old["w"], "scale": old["scale"] ** 0.5}

    weight = np.ones(2, "float32")
    path = FORMATS[form]({"part": Before(weight, variance=4.0)}, Path.cwd())
    fields = {"kernel": "w", "variance": "scale"}
    ckpt.formerly("law_classes:Before", fields=fields, upgrade=upgrade)(After)

    expected = {"part": After(weight, scale=2.0)}
    assert_same(load("model.jaxckpt"), expected)
    assert_same(load_into(path, {"part": After(weight * 0, scale=0.0)}), expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [(3, 4), INEXACT, (jax.nn.relu, jax.nn.gelu)],
    ids=["number", "numpy scalar", "function"],
)
def test_load_into_says_when_it_keeps_other_static_data(old, new):
    ckpt.save("old.jaxckpt", Layer(np.ones(2), None, size=old))
    template = Layer(np.zeros(2), None, size=new)

    with pytest.warns(ckpt.CheckpointWarning, match="size"):
        warned = load_into("old.jaxckpt", template)
    reports = []
    reported = load_into("old.jaxckpt", template, report=reports.append)
    assert "size" in str(reports[0])
    skipped = load_into("old.jaxckpt", template, skip=["size"])

    for got in (warned, reported, skipped):
        assert got.a.tolist() == [1.0, 1.0]
        assert got.size == new
