"""SPEC.md: Values, and the core of Graph and of Sharing and cycles."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import DROP, File
from .values import Node, array, cycle, dict_of, list_of, node, real, tuple_of

NAN = real("nan:7ff8000000000000")


def cases() -> Cases:
    yield from _values()
    yield from _containers()
    yield from _cycles()


def _reals(*texts: str) -> Node:
    return list_of(*map(real, texts))


def _each(make: Any, **named: Any) -> dict[str, Any]:
    return {name: make(given) for name, given in named.items()}


def _values() -> Cases:
    yield from valid(
        "values",
        "V1",
        booleans=list_of(True, False, 1, 0, None),
        integer_root=-7,
        integer_bounds=list_of(2**53 - 1, 1 - 2**53, 2**31, 2**32),
        empty_string="",
        string_with_nul="a\0b",
        string_not_ascii="\u00e9 e\u0301 \u2028 \ufeff \uffff \U0010ffff",
        strings_like_numbers=list_of("1", "null", "inf"),
    )
    yield from valid(
        "floats",
        "V2",
        root=real("0.1"),
        whole=list_of(real("3"), 3),
        zeros=_reals("0", "-0", "0.0", "-0.0", "-0e5"),
        infinities=_reals("inf", "-inf"),
        nan=NAN,
        nan_payloads=_reals("nan:fff8000000000000", "nan:7ff0000000000001", "nan:7ff8dead0000beef"),
        exponents=_reals("1e-08", "1E5", "1.5e+300", "1e0001"),
        extremes=_reals("5e-324", "2.2250738585072014e-308", "1.7976931348623158e308"),
        seventeen_digits=_reals("0.30000000000000004", "9007199254740993"),
        underflow=_reals("1e-400", "-1e-400"),
        complex=node("complex", real="-0.0", imag="nan:7ff8000000000001"),
    )
    yield from valid(
        "integers",
        "V3",
        **_each(
            lambda number: node("int", hex=hex(number)),
            smallest=2**53,
            no_double=2**53 + 1,
            negative=-(2**53),
            past_64_bits=2**64 + 1,
            past_any_double=-(7**400),
        ),
    )
    yield from valid(
        "bytes",
        "V4",
        **_each(lambda t: node("bytes", base64=t), empty="", one="/w==", two="+/8=", three="AAEC"),
    )
    yield from valid(
        "code-points",
        "V5",
        lone_surrogate=node("code_points", points=[0, 0xDFFF, 0x10FFFF]),
        pair_stays_apart=node("code_points", points=[0xD83D, 0xDE00]),
    )
    yield from invalid(
        "V1",
        list=list_of([1]),
        fraction=0.5,
        whole_with_a_fraction=list_of(1.0),
        exponent=File(100).replace(b"100", b"1e2"),
        too_large=2**53,
        too_small=-(2**53),
        empty_object=list_of({}),
        two_members=File(list_of(array("0"))).set("graph.root.array", 0),
        unknown_member={"int": 1},
        float_as_a_number=real(0.5),
        negative_index=list_of({"node": -1}),
        index_as_a_string=list_of({"node": "0"}),
        null_beside_a_member={"float": "1", "node": None},
        empty_name={"name": ""},
    )
    yield from invalid(
        "V2",
        space_before_nan=real(" nan:7ff8000000000000"),
        nan_long=real("nan:7ff80000000000000"),
        plus_inf=real("+inf"),
        inf_spelt_out=real("infinity"),
        **_each(real, empty="", bare_nan="nan", infinity="Infinity", plus="+1", leading_zero="01"),
        **_each(real, no_whole_part=".5", no_fraction="1.", hexadecimal="0x10", underscore="1_0"),
        **_each(real, space=" 1", newline="1\n", arabic_digit="\u0661", overflow="1e309"),
        nan_upper_case=real("nan:7FF8000000000000"),
        nan_short=real("nan:7ff8"),
        bits_of_infinity=real("nan:7ff0000000000000"),
        bits_of_one=real("nan:3ff0000000000000"),
        in_a_complex=node("complex", real="0", imag="-1e999"),
    )
    yield from invalid(
        "V3",
        plus=node("int", hex=f"+{hex(2**53)}"),
        **_each(
            lambda text: node("int", hex=text),
            small=hex(2**53 - 1),
            small_negative=hex(1 - 2**53),
            zero="0x0",
            leading_zero="0x020000000000000",
            upper_case="0xA0000000000000",
            decimal=str(2**60),
            newline=f"{2**60:#x}\n",
        ),
    )
    yield from invalid(
        "V4",
        **_each(
            lambda text: node("bytes", base64=text),
            no_padding="AA",
            too_much_padding="AAAA====",
            padding_inside="AA==AAAA",
            unused_bits="AB==",
            url_alphabet="-_8=",
            newline="AAAA\n",
        ),
    )
    yield from invalid(
        "V5",
        empty=node("code_points", points=[]),
        beside_the_surrogates=node("code_points", points=[0xD7FF, 0xE000]),
    )


def _containers() -> Cases:
    kinds = ("list", "tuple", "set", "frozenset")
    mappings = ("dict", "ordered_dict")
    yield from valid(
        "containers",
        "G2 G1",
        **{kind: node(kind, items=[3, "a", None]) for kind in kinds},
        **{kind: node(kind, items=[("z", 1), ("a", 2), ("m", 3)]) for kind in mappings},
        default_dict=node("default_dict", items=[("a", 1)], factory=None),
        all_empty=list_of(*(node(kind, items=[]) for kind in kinds + mappings)),
        nested=dict_of(a=list_of(tuple_of(dict_of(b=list_of())), 1)),
        markers=list_of(node("marker"), node("marker")),
        skipped=dict_of(gone=node("skipped"), none=None),
    )
    yield from valid(
        "keys",
        "G5",
        integers_keep_their_order=dict_of((2, "a"), (10, "b"), (1, "c")),
        digits_keep_their_order=dict_of(("b", 1), ("2", 2), ("1", 3)),
        of_every_type=dict_of((1, 0), ("1", 1), (True, 2), ("true", 3), (None, 4), ("null", 5)),
        integer_and_float=dict_of((1, "a"), (real("1"), "b")),
        proto=dict_of(("__proto__", 1), ("constructor", 2)),
        two_nans=dict_of((NAN, 1), (NAN, 2)),
        two_nans_in_a_set=node("set", items=[NAN, NAN]),
        nodes=dict_of((tuple_of(1, 2), "a"), (node("frozenset", items=[1]), "b")),
        equal_nodes=dict_of((tuple_of(1), "a"), (tuple_of(1), "b")),
    )
    leaves = [{"kind": "list", "items": []}, {"kind": "tuple", "items": [{"node": 0}]}]
    backwards = File(list_of(array("0"), array("1", data=b"\5\6\7\x08")))
    backwards.manifest["arrays"].reverse()
    shared, weights = list_of(1), array("a")
    yield from valid(
        "sharing",
        "G4 G3",
        root_is_the_last_node=File(tuple_of(list_of())).set(
            "graph", {"root": {"node": 1}, "nodes": leaves}
        ),
        arrays_backwards=backwards.set("graph.nodes.0.items", [{"array": 1}, {"array": 0}]),
        node=tuple_of(shared, shared, list_of(1)),
        array=dict_of(a=weights, b=weights),
        diamond=list_of(tuple_of(shared), dict_of(k=shared)),
    )
    yield from invalid(
        "G1",
        graph_is_a_list=File().set("graph", []),
        no_root=File().set("graph.root", DROP),
        no_nodes=File().set("graph.nodes", DROP),
        member_in_the_graph=File().set("graph.version", 1),
        node_is_null=File(list_of()).set("graph.nodes.0", None),
        no_kind=Node(items=[]),
        no_items=node("list"),
        items_null=node("list", items=None),
        member_in_a_node=node("list", items=[], id=0),
        member_of_another_kind=node("dict", items=[], factory=None),
        member_in_a_marker=node("marker", items=[]),
        entries_as_an_object=node("dict", items={"a": 1, "b": 2}),
        entry_of_one=dict_of(["a"]),
        entry_of_three=dict_of(["a", 1, 2]),
        no_factory=node("default_dict", items=[]),
        no_imag=node("complex", real="1"),
        point_too_large=node("code_points", points=[0xD800, 0x110000]),
    )
    yield from invalid(
        "G2", unknown=node("pickle"), upper_case=node("List", items=[]), proto=node("__proto__")
    )
    yield from invalid(
        "G3",
        root={"node": 0},
        node_one_past=list_of({"node": 1}),
        array_one_past=list_of(array("0"), {"array": 1}),
        node_2_32=list_of({"node": 2**32}),
        in_a_key=dict_of(({"node": 1}, 1)),
        in_a_factory=node("default_dict", items=[], factory={"array": 0}),
    )
    yield from invalid(
        "G4",
        node=File(list_of()).set("graph.root", None),
        array=File(array()).set("graph.root", None),
        cycle=File(cycle(list_of())).set("graph.root", None),
    )
    pair = tuple_of(1, 2)
    yield from invalid(
        "G5",
        string=dict_of(("a", 1), ("b", 2), ("a", 1)),
        escaped=File(dict_of(a=1, z=2)).replace(b'"z"', b'"\\u0061"'),
        minus_zero=File(dict_of((0, "a"), (7, "b"))).replace(b"[7,", b"[-0,"),
        null=node("ordered_dict", items=[(None, 1), (None, 2)]),
        float=node("default_dict", items=[(real("inf"), 1), (real("inf"), 2)], factory=None),
        node=dict_of((pair, 1), (pair, 2)),
        set=node("set", items=[1, 1]),
        frozenset=node("frozenset", items=[True, 1, True]),
    )


def _cycles() -> Cases:
    mapping = dict_of()
    mapping["items"] = [("self", mapping)]
    yield from valid(
        "cycles",
        "Y1 Y2",
        list=cycle(list_of()),
        dict=mapping,
        list_through_a_tuple=cycle(list_of(), tuple_of),
        tuple_through_a_list=cycle(tuple_of(), list_of),
        below_a_frozenset=node("frozenset", items=[cycle(list_of())]),
    )
    knot = tuple_of()
    inner = tuple_of(knot)
    knot["items"] = [list_of(inner), inner]
    yield from invalid(
        "Y1",
        tuple=cycle(tuple_of()),
        two_tuples=list_of(cycle(tuple_of(), tuple_of)),
        beside_a_mutable_cycle=knot,
    )
    late = list_of()
    middle = tuple_of(late)
    late["items"] = [middle, node("frozenset", items=[middle])]
    yield from invalid(
        "Y2", frozenset=cycle(node("frozenset"), list_of), closed_by_a_node_already_left=late
    )
    finished = tuple_of()
    yield from valid(
        "cycles",
        "Y1 Y2",
        set_through_a_tuple=cycle(node("set"), tuple_of),
        sharing_is_no_cycle=list_of(finished, list_of(node("frozenset", items=[finished]))),
    )
