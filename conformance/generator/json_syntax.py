"""SPEC.md: JSON, in the details of RFC 8259 and UTF-8 where common parsers differ."""

import re

from .cases import Cases, invalid, valid
from .container import metadata, small
from .files import File, compact
from .values import array, dict_of, list_of

# Some library's `isspace` or `trim` takes each of these.
_NOT_WHITE_SPACE = {
    "form_feed": "\f",
    "vertical_tab": "\v",
    "unit_separator": "\x1f",
    "next_line": "\x85",
    "no_break_space": "\xa0",
    "line_separator": "\u2028",
}


def cases() -> Cases:
    yield from _white_space()
    yield from _structure()
    yield from _numbers()
    yield from _strings()
    yield from _member_names()


def _between(before: str, after: str) -> File:
    return File().spelt(lambda manifest: before.encode() + compact(manifest) + after.encode())


def _text_between(before: str, after: str) -> File:
    return File().as_text(before.encode() + compact(File().value) + after.encode())


def _root(spelling: bytes, value: object = None) -> File:
    """Readers often parse the graph by other means than the metadata."""
    return File(value).set("graph.root", "?").replace(b'"?"', spelling)


def _in_metadata(**spellings: bytes) -> dict[str, File]:
    return {case: metadata(spelling) for case, spelling in spellings.items()}


def _white_space() -> Cases:
    def spaced(document: object) -> bytes:
        return re.sub(rb"[][{}:,]", b" \t\r\n\\g<0>\r \n\t", compact(document))

    tree = dict_of(w=array("w"), empty=list_of())
    yield from valid("json", "J1", space_around_every_token=File(tree).spelt(spaced))
    yield from valid("text", "J1", spaced=File(tree).as_text(spaced(File(tree).value)))
    for case, character in _NOT_WHITE_SPACE.items():
        placed = {
            f"{case}_first": _between(character, ""),
            f"{case}_last": _between("", character),
            f"{case}_between_tokens": _root(character.encode() + b"1"),
        }
        yield from invalid("J1", **placed)
    yield from invalid(
        "J1",
        nul_first=_between("\0", ""),
        nul_between_tokens=_root(b"1\0"),
        byte_order_mark_last=_between("", "\ufeff"),
        only_white_space=File().spelt(lambda _: b" \n"),
        form_feed_before_a_text=_text_between("\f", ""),
        form_feed_after_a_text=_text_between("", "\f"),
        two_byte_order_marks=_text_between("\ufeff\ufeff", ""),
    )


def _structure() -> Cases:
    yield from invalid(
        "J1",
        # Go's `Decoder.More` is false before a closing bracket.
        closing_brace_last=_between("", "}"),
        word_on_a_second_line=_between("", "\nx"),
        line_comment_last=_between("", "// end"),
        two_texts=_text_between("", "\n{}"),
        **_in_metadata(
            trailing_comma_in_an_object=b'{"a":1,}',
            leading_comma=b"[,1]",
            no_comma=b"[1 2]",
            no_colon=b'{"a" 1}',
            bare_member_name=b"{a:1}",
            number_as_a_member_name=b"{1:1}",
            brackets_do_not_match=b"[1}",
            capital_true=b"True",
        ),
    )


def _numbers() -> Cases:
    yield from valid(
        "json",
        "J1 J4",
        signed_exponents=metadata(b"[1E+2,1e-02,0e0,-0.5E01]", [100, 0.01, 0, -5]),
        exponents_past_32_bits=metadata(b"[0e4294967296,1e-4294967296]", [0, 0]),
        integer_past_64_bits=metadata(b"18446744073709551616", 2.0**64),
        rounds_to_the_largest_double=metadata(b"1.7976931348623158e308", 1.7976931348623157e308),
        minus_zero_as_an_index=File(list_of(array("0")))
        .replace(b'"node":0', b'"node":-0')
        .replace(b'"array":0', b'"array":-0'),
        minus_zero_as_an_extent=File(array(data=b"", shape=[0])).replace(b"[0]", b"[-0]"),
        largest_count=File(step={"number": 2**53 - 1}),
    )
    yield from invalid(
        "J1",
        leading_zero_in_the_graph=_root(b"00"),
        **_in_metadata(
            lone_minus=b"-",
            no_whole_part=b".5",
            minus_and_no_whole_part=b"-.5",
            minus_and_leading_zero=b"-01",
            point_before_the_exponent=b"1.e2",
            exponent_without_digits=b"1e+",
            hexadecimal=b"0x10",
            underscore=b"1_0",
            arabic_digit="1\u0661".encode(),
        ),
    )
    yield from invalid("J4", exponent_wraps_32_bits=metadata(b"1e4294967296"))
    yield from invalid(
        "V1",
        minus_zero_with_a_fraction=_root(b"-0.0"),
        capital_exponent=_root(b"1E0"),
        wraps_64_bits=2**64 + 1,
        least_of_64_bits=-(2**63),  # its own absolute value, in two's complement
        index_with_a_fraction=File(list_of()).set("graph.root.node", 0.0),
    )
    yield from invalid("M3", count_of_2_53=File(step={"number": 2**53}))


def _strings() -> Cases:
    edges = "\x7f\x80\u07ff\u0800\ud7ff\ue000\ufffd\ufffe\U00010000"
    yield from valid(
        "json",
        "J1 J3",
        edges_of_utf8=File(edges, metadata={edges: edges}),
        edges_escaped=File(edges).spelt(lambda manifest: compact(manifest, ensure_ascii=True)),
        escape_in_either_case=_root(rb'"\u00E9\u00e9\uABcd1"', "\u00e9\u00e9\uabcd1"),
        last_surrogate_pair=_root(rb'"\udbff\udfff"', "\U0010ffff"),
        string_ends_in_a_backslash=list_of("\\", '\\"', "]}"),
        comments_in_strings=list_of("/*", "*/", "//"),
        string_keeps_its_spaces="\ufeff \r\n ",
    )
    yield from invalid(
        "J1",
        tab_in_the_graph=_root(b'"\t"'),
        **_in_metadata(
            nul_in_a_string=b'"\0"',
            last_control_in_a_string=b'"\x1f"',
            control_in_a_member_name=b'{"\1":1}',
            escaped_apostrophe=b'"\\\'"',
            escaped_v=rb'"\v"',
            escaped_zero=rb'"\0"',
            capital_u=rb'"\U0041"',
            short_escape=rb'"\u41"',
            signed_escape=rb'"\u+041"',
            overlong_nul=b'"\xc0\x80"',
            overlong_in_3_bytes=b'"\xe0\x9f\xbf"',
            overlong_in_4_bytes=b'"\xf0\x8f\xbf\xbf"',
            pair_in_utf8=b'"\xed\xa0\xbd\xed\xb8\x80"',
            utf8_beyond_unicode=b'"\xf4\x90\x80\x80"',
            lone_continuation_byte=b'"\x80"',
            utf8_cut_short=b'"\xe2\x82"',
        ),
    )
    yield from invalid(
        "J3",
        **_in_metadata(
            two_highs=rb'"\ud800\ud800"',
            high_and_another_escape=rb'"\ud800\u0041"',
            low_after_an_escaped_backslash=rb'"\\ud800\udc00"',
        ),
    )


def _member_names() -> Cases:
    yield from valid(
        "json",
        "J2",
        names_differ_by_case=File(metadata={"a": 1, "A": 2}),
        names_differ_after_a_nul=File(metadata={"a\0b": 1, "a\0c": 2, "a": 3}),
    )
    yield from invalid(
        "J2",
        in_libraries=File(libraries={"a": "1"}).replace(b'"a"', b'"a":"1","a"'),
        in_metrics=File(step={"number": 0, "metrics": {"a": "1"}}).replace(b'"a"', b'"a":"1","a"'),
        **_in_metadata(
            first_is_null=b'{"a":null,"a":1}',
            empty_name=b'{"":1,"":1}',
            apart_and_in_a_list=b'[{"a":1,"b":{},"a":1}]',
            escaped_as_a_pair='{"\U0001f600":1,"\\ud83d\\ude00":1}'.encode(),
        ),
    )
    # Go's `encoding/json` matches members in any case, and C stops at a NUL.
    yield from invalid(
        "M2",
        capital_member=File().set("Metadata", {}),
        capital_member_of_an_array=small().set("arrays.0.Weak", False),
        member_and_nul=File().set("metadata\0", {}),
    )
    yield from invalid("G1", capital_member=File(list_of()).replace(b'"items"', b'"Items"'))
    yield from invalid("V1", capital_member={"Float": "1"})
