"""SPEC.md: the edges of each row in the tables of steps and literals, and of routes."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .objects import custom, enum, namedtuple, pytree
from .paths import keyed
from .values import (
    Node,
    array,
    closure,
    dict_of,
    fields,
    function,
    instance,
    list_of,
    node,
    real,
    tuple_of,
    var,
)


def cases() -> Cases:
    yield from _literals()
    yield from _steps()
    yield from _routes()


def _without_steps(*keys: Any) -> Node:
    return keyed(*((key, f"[#{index}]") for index, key in enumerate(keys)))


def _literals() -> Cases:
    # Case folding makes letters of the first two, and the range A-z of the next two.
    nearly = ("\u017f", "\u212a", "a^", "a`")
    yield from valid(
        "steps",
        "P1",
        nearly_letters=keyed(*((each, f'["{each}"]') for each in nearly)),
        identifier_on_one_line=keyed(("\na", r'["\na"]'), ("a\0", r'["a\u0000"]')),
        controls_without_a_short_escape=keyed(("\1\7\x0e\x10", r'["\u0001\u0007\u000e\u0010"]')),
        key_is_unescaped_first=File(keyed(("a", "a"))).replace(b'[["a"', b'[["\\u0061"'),
        identifiers_in_a_tuple=keyed((tuple_of("a", 'b"\n', False), r'[("a","b\"\n",false)]')),
        minus_zero_in_a_tuple=File(keyed((tuple_of(0), "[(0)]"))).replace(b"[0]", b"[-0]"),
        whole_floats=keyed((real("3"), "[f3]"), (real("-0"), "[f-0]"), (real("1e+02"), "[f1e+02]")),
        combining_marks_count=_without_steps(tuple_of("e\u0301" * 128 + "e")),
        tuples_of_keys_without_a_literal=_without_steps(
            tuple_of(1, node("int", hex=hex(2**53))), tuple_of(node("code_points", points=[0xD800]))
        ),
        not_tuples=_without_steps(node("frozenset", items=[1]), namedtuple(fields=fields(x=1))),
        skipped_is_not_null=_without_steps(node("skipped")),
        enum_with_bits_spelt_out=keyed((enum("A", bits=0), "[.A]")),
        enums_without_an_identifier=_without_steps(enum(), enum("A\n"), enum("\u00e9")),
    )


def _steps() -> Cases:
    thrice = {"cells": "a", "defaults": "[@1]", "attributes": "[@2]"}
    named_base = [("[base]", array('["[base]"]'))]
    yield from valid(
        "steps",
        "P1",
        same_step_thrice=closure(
            unset=["u"],
            imports=[("m", "numpy")],
            **{member: fields(a=array(path)) for member, path in thrice.items()},
        ),
        earlier_step_of_a_scalar=instance(fields=fields(a=1, b=array("[@1]")), keys=[("b", "a")]),
        position_of_the_base=instance(
            fields=fields(a=1), attributes=fields(b=2), base=array("[@2]"), keys=[("[base]", "a")]
        ),
        position_counts_every_key=dict_of((tuple_of(), 1), (tuple_of(), array("[@4]")), ("c", 2)),
        key_frees_a_name=instance(fields=fields(a=1, b=array("a")), keys=[("a", "c"), ("b", "a")]),
        digits_in_keys=instance(fields=fields(a=array('["0"]')), keys=[("a", "0")]),
        key_named_factory=node(
            "default_dict",
            items=[("[factory]", array('["[factory]"]'))],
            factory=array("[factory]"),
        ),
        key_named_base=dict_of(*named_base),
        cell_named_base=closure(cells=named_base),
        capture_named_base=function(var("x"), captures=named_base),
        empty_field_name=instance(attributes=[("", array('[""]'))]),
        pytree_keys=pytree((0, array("0")), (node("marker"), array("[#1]"))),
        two_empty_steps=dict_of(a=custom(custom(dict_of((-1, array("a[-1]")), b=array("a.b"))))),
        empty_step_at_the_root=custom(list_of(array("0"))),
    )


def _routes() -> Cases:
    def holding(value: Node, *counts: int, **members: Any) -> Node:
        return instance(fields=fields(x=value), children=[("x", counts)], **members)

    def with_factory() -> Node:
        return node("default_dict", items=[("a", 1)], factory=None)

    ordered = node("ordered_dict", items=[("a", 1)])
    yield from valid(
        "treedefs",
        "T1 G10 G8",
        into_an_ordered_dict=holding(ordered, 0, through="x"),
        into_a_default_dict=holding(with_factory(), 0, through="x"),
        through_a_tuple=holding(tuple_of(1), 0, through="x"),
        aliased_default_dict=instance(base=with_factory(), aliased=True),
    )
    yield from valid("objects", "G6", from_class_of_no_field=instance(from_class=["x"]))
    yield from invalid(
        "T1",
        past_the_entries=holding(dict_of(a=1), 1),
        to_the_factory=holding(with_factory(), 1),
        into_a_key=holding(dict_of((tuple_of(1), 2)), 0, 0),
        count_is_not_a_key=holding(dict_of((5, 1)), 5),
        into_a_namedtuple=holding(namedtuple(fields=fields(a=1)), 0),
        count_of_2_32=holding(list_of(1), 2**32),
        by_its_key=instance(fields=fields(x=1), keys=[("x", "k")], children=["k"]),
    )
