"""SPEC.md: Paths. Every path here is written out, and not computed."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .objects import custom, enum, namedtuple, pytree
from .values import (
    Node,
    array,
    closure,
    codec,
    dict_of,
    fields,
    function,
    instance,
    list_of,
    name,
    node,
    real,
    tuple_of,
    var,
)


def keyed(*pairs: tuple[Any, str]) -> Node:
    """A dict that maps each key to an array with that path."""
    return dict_of(*((key, array(path)) for key, path in pairs))


def _bytes(base64: str) -> Node:
    return node("bytes", base64=base64)


def cases() -> Cases:
    long, most = "k" * 257, "\U0001f600" * 256
    digits = "0." + "1" * 253
    deep, inner = array("0.0"), list_of(array("a.0"))
    nan = "nan:7ff8000000000000"
    loop = list_of()
    loop["items"] = [loop, array("1")]
    sixteen = ",".join(map(str, range(16)))
    yield from valid(
        "paths",
        "P1",
        dots_and_brackets=dict_of(a=list_of(0, dict_of(("b c", dict_of(d=array('a.1["b c"].d')))))),
        identifiers=keyed(("_", "_"), ("A9", "A9"), ("null", "null"), (long, long)),
        not_identifiers=keyed(
            ("", '[""]'), ("9a", '["9a"]'), ("\u00e9", '["\u00e9"]'), ("a.b", '["a.b"]')
        ),
        identifier_and_newline=keyed(("a\n", r'["a\n"]')),
        digits_and_integers=keyed(
            ("0", '["0"]'), (0, "0"), (-1, "[-1]"), (2**53 - 1, "9007199254740991")
        ),
        constants=keyed((None, "[null]"), (True, "[true]"), (False, "[false]")),
        escapes=keyed(('"\\\b\f\n\r\t\0\x1f', r'["\"\\\b\f\n\r\t\u0000\u001f"]')),
        not_escaped=keyed(("/\x7f\u2028]", '["/\x7f\u2028]"]')),
        not_escaped_for_html=keyed(("<a>&'=+", """["<a>&'=+"]""")),
        not_escaped_outside_ascii=keyed(
            *((each, f'["{each}"]') for each in "\x80\xa0\u2029\ufeff\ufffd\U0001f600")
        ),
        not_escaped_in_a_tuple=keyed((tuple_of("<&>", "\u2028"), '[("<&>","\u2028")]')),
        lower_case_escapes=keyed(("\x0b\x1b", r'["\u000b\u001b"]')),
        not_normalised=keyed(("e\u0301", '["e\u0301"]'), ("\u00e9", '["\u00e9"]')),
        nearly_identifiers=keyed(
            *((each, f'["{each}"]') for each in ("a-b", "$a", "a\u0661", "a "))
        ),
        minus_zero_key=File(keyed((0, "0"))).replace(b"[[0,", b"[[-0,"),
        large_integers=keyed((2**32, "4294967296"), (1 - 2**53, "[-9007199254740991]")),
        two_digit_index=list_of(*range(10), array("10")),
        nan_keys=keyed((real(nan), f"[f{nan}]"), (real(nan), "[@3]")),
        bytes_in_a_tuple=keyed((tuple_of(_bytes("qw=="), -1, True), "[(xab,-1,true)]")),
        ordered_dict=node("ordered_dict", items=[("z", array("z")), ("a", array("a"))]),
        long_string=keyed((f"{long}!", f'["{long}!"]')),
        floats=keyed((real("0.5"), "[f0.5]"), (real("-inf"), "[f-inf]")),
        float_as_it_stands=keyed((real("1.50E0"), "[f1.50E0]")),
        long_floats=keyed((real(digits), f"[f{digits}]"), (real(f"0.2{digits[2:]}"), "[#1]")),
        bytes=keyed((_bytes("AP8="), "[x00ff]"), (_bytes(""), "[x]")),
        long_bytes=keyed(
            (_bytes("A" * 342 + "=="), f"[x{'00' * 256}]"), (_bytes("A" * 343 + "="), "[#1]")
        ),
        tuples=keyed(
            (tuple_of(), "[()]"),
            (tuple_of(1), "[(1)]"),
            (tuple_of("a", None, real("1.5")), '[("a",null,f1.5)]'),
        ),
        long_tuples=keyed((tuple_of(*range(16)), f"[({sixteen})]"), (tuple_of(*range(17)), "[#1]")),
        long_strings_in_tuples=keyed((tuple_of(most), f'[("{most}")]'), (tuple_of(long), "[#1]")),
        nested_tuple=keyed((tuple_of(tuple_of()), "[#0]")),
        keys_without_a_step=keyed(
            ("a", "a"),
            (node("int", hex=hex(2**60)), "[#1]"),
            (node("code_points", points=[0xD800]), "[#2]"),
            (node("marker"), "[#3]"),
        ),
        same_step_twice=keyed((tuple_of(1), "[(1)]"), (tuple_of(1), "[@3]")),
        inside_a_key=dict_of((tuple_of(array("[key#0].0")), 1)),
        keys_come_first=dict_of(("a", shared := array("[key#1]")), (shared, 1)),
        set=node("frozenset", items=[1, array("1")]),
        factory=node("default_dict", items=[], factory=array("[factory]")),
        depth_first=list_of(list_of(deep), deep),
        node_entered_once=dict_of(a=inner, b=inner),
        past_a_cycle=loop,
    )

    def layers(path: str) -> Any:
        return fields(layers=list_of(array(path)))

    both = array("z")
    yield from valid(
        "paths",
        "P1 G9 G10",
        enum_keys=keyed((enum("RED"), "[.RED]"), (tuple_of(enum("A")), "[(.A)]")),
        enum_keys_without_a_step=keyed(
            (enum("A", "B"), "[#0]"), (enum("A", bits=4), "[#1]"), (enum("a b"), "[#2]")
        ),
        long_enum_members=keyed((enum(long[2:]), f"[.{long[2:]}]"), (enum(long[1:]), "[#1]")),
        name_as_a_key=keyed((name("a:b"), "[#0]")),
        field_names=namedtuple(fields=[("0", array('["0"]')), ("[base]", array('["[base]"]'))]),
        fields_before_attributes=instance(attributes=fields(a=both), fields=fields(z=both)),
        base=dict_of(o=instance(base=list_of(array("o[base].0")))),
        keys=instance(
            fields=fields(a=array("0"), b=array('["x y"]')), keys=[("a", 0), ("b", "x y")]
        ),
        keys_collide=instance(fields=fields(a=array("b"), b=array("[@1]")), keys=[("a", "b")]),
        key_for_the_base=instance(base=array("[-1]"), keys=[("[base]", -1)]),
        through=dict_of(o=instance(fields=layers("o.0"), through="layers")),
        through_outranks_keys=instance(
            fields=layers("0"), keys=[("layers", "k")], through="layers"
        ),
        through_the_base=instance(base=dict_of(a=array("a")), through="[base]"),
        subclass_without_state=instance(
            subclass=codec(
                "subscripted_class", base=name("app:Thing"), argument=array("[class].argument")
            )
        ),
        pytree=pytree(("w", array("w")), aux=array("[aux]")),
        custom=dict_of(c=custom(array("c")), d=custom(dict_of(e=array("d.e")))),
        lambda_=function(var("x"), captures=fields(w=array("w")), defaults=fields(x=array("x"))),
        closure=closure(cells=fields(a=array("a")), defaults=fields(a=array("[@1]"))),
    )
    later, shallow = array("b"), array("1")
    yield from invalid(
        "P1",
        root=array("root"),
        another_key=keyed(("a", "b")),
        swapped=list_of(array("1"), array("0")),
        leading_dot=keyed(("a", ".a")),
        slash=dict_of(a=list_of(array("a/0"))),
        dot_before_a_bracket=dict_of(a=keyed((-1, "a.[-1]"))),
        identifier_quoted=keyed(("a", '["a"]')),
        digits_not_quoted=keyed(("0", "0")),
        needless_escape=keyed(("\u00e9", r'["\u00e9"]')),
        escaped_for_html=keyed(("<", r'["\u003c"]')),
        upper_case_escape=keyed(("\x1b", r'["\u001B"]')),
        float_respelt=keyed((real("1.50"), "[f1.5]")),
        second_use=dict_of(a=later, b=later),
        breadth_first=list_of(list_of(shallow), shallow),
        through_ignored=instance(fields=layers("layers.0"), through="layers"),
    )
