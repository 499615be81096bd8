"""A node kind or a codec that is only half added fails here."""

import ast
import dataclasses
import re
import typing
from pathlib import Path

import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._format.graph import leaf_codecs, nodes
from pyjaxckpt._format.graph.traits import Traits
from pyjaxckpt._objects.kinds import codecs
from pyjaxckpt._objects.kinds.table import KINDS

pytestmark = pytest.mark.core

PACKAGE = Path(ckpt.__file__).parent
TRAITS = {kind.__name__: kind.kind_traits for kind in nodes.KINDS} | {
    name: record.traits for name, record in leaf_codecs.RECORDS.items()
}


def descendants(cls):
    for subclass in cls.__subclasses__():
        yield subclass
        yield from descendants(subclass)


def test_each_record_is_in_the_union_and_has_its_code():
    records = {cls for cls in descendants(nodes.Node) if not cls.__subclasses__()}
    assert records == set(nodes.KINDS) == set(KINDS)
    assert set(leaf_codecs.RECORDS) == set(codecs.BY_NAME)


def test_no_trait_can_be_left_out():
    for field in dataclasses.fields(Traits):
        given = dataclasses.asdict(nodes.List.kind_traits)
        del given[field.name]
        with pytest.raises(TypeError, match=field.name):
            Traits(**given)


@pytest.mark.parametrize("name", TRAITS)
def test_traits_have_values_that_the_package_knows(name):
    for trait, annotation in typing.get_type_hints(Traits).items():
        if typing.get_origin(annotation) is typing.Literal:
            assert getattr(TRAITS[name], trait) in typing.get_args(annotation)


@pytest.mark.parametrize("record", nodes.KINDS, ids=lambda record: record.__name__)
def test_a_kind_has_the_functions_that_its_traits_call_for(record):
    assert KINDS[record].fill or record.kind_traits.on_cycle != "mutable"
    assert bool(KINDS[record].compare) == (record.own_name is not nodes.Node.own_name)


@pytest.mark.parametrize("name", leaf_codecs.RECORDS)
def test_a_codec_names_only_its_own_fields(name):
    record = leaf_codecs.RECORDS[name]
    assert set(record.explaining) <= set(record.static) <= set(leaf_codecs.FIELDS[name])
    assert record.traits.on_cycle != "mutable"  # a codec is made in one call


def test_what_is_known_of_a_library_is_only_in_its_own_file():
    for file in [*PACKAGE.glob("_arrays/*.py"), *PACKAGE.glob("_objects/**/*.py")]:
        if file.parent.name == "libraries":
            continue
        tree = ast.parse(file.read_text())
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            words = [text for _, text in ast.iter_fields(node) if isinstance(text, str)]
            if id(node) not in docstrings:
                assert not re.search("(?i)equinox|flax|optax|diffrax", " ".join(words)), file
