"""SPEC.md's small grammars, against what `strtod`, base64 decoders and regular expressions take."""

from collections.abc import Callable
from typing import Any

from .cases import Cases, invalid, valid
from .container import small
from .files import File
from .programs import file_with_program
from .text import edited
from .values import array, closure, dict_of, function, list_of, name, node, op, real, var

_LARGE = "20000000000000"  # 2^53


def cases() -> Cases:
    yield from _floats()
    yield from _hex_digits()
    yield from _base64()
    yield from _names()
    yield from _equal_keys()


def _each(make: Callable[[str], Any], **spellings: str) -> dict[str, Any]:
    return {case: make(spelling) for case, spelling in spellings.items()}


def _floats() -> Cases:
    yield from valid(
        "floats",
        "V2",
        exponents_past_32_bits=list_of(real("0e4294967296"), real("-1e-4294967296")),
        last_digit_breaks_a_tie=real("9007199254740993." + "0" * 40 + "1"),
        near_the_least_double=list_of(real("2.4703282292062327e-324"), real("2.5e-324")),
    )
    yield from invalid(
        "V2",
        **_each(
            real,
            capital_inf="Inf",
            inf_and_newline="inf\n",
            capital_nan="NaN:7ff8000000000000",
            signed_nan="-nan:7ff8000000000000",
            nan_and_newline="nan:7ff8000000000000\n",
            nan_with_a_short_exponent="nan:7fe8000000000000",
            bits_of_minus_infinity="nan:fff0000000000000",
            hexadecimal_float="0x1p3",
            type_suffix="1f",
            decimal_comma="1,5",
            lone_minus="-",
            minus_and_leading_zero="-01",
            exponent_without_digits="1e",
            trailing_space="1 ",
            trailing_nul="1\0",
            on_a_second_line="\n1",
            arabic_digit_after_the_point="1.\u0661",
            just_over="1.7976931348623159e308",
            exponent_wraps_32_bits="1e4294967296",
        ),
        metric_bare_nan=File(step={"number": 0, "metrics": {"loss": "NaN"}}),
        in_a_real_part=node("complex", real="+1", imag="0"),
    )


def _hex_digits() -> Cases:
    yield from invalid(
        "V3",
        **_each(
            lambda text: node("int", hex=text),
            capital_x=f"0X{_LARGE}",
            no_prefix=_LARGE,
            sign_after_the_prefix=f"0x-{_LARGE}",
            underscore=f"0x2_{_LARGE}",
            leading_space=f" 0x{_LARGE}",
            later_digit_in_upper_case=f"0x{_LARGE}A",
            arabic_digit=f"0x{_LARGE}\u0661",
        ),
    )
    block_hash = "arrays.0.shards.0.blocks.0.xxh3"
    yield from invalid(
        "M3",
        hash_with_a_sign=small().set(block_hash, "+" + "0" * 15),
        long_hash=small().set(block_hash, "0" * 17),
        upper_case_part_id=File(parts=1).set("parts.id", "A" * 32),
        part_id_and_newline=File(parts=1).set("parts.id", "a" * 32 + "\n"),
        upper_case_dtype=array(dtype="UINT8"),
        dtype_and_nul=array(dtype="uint8\0"),
    )
    yield from invalid(
        "G1",
        upper_case_fingerprint=closure(fingerprint="A" * 16),
        fingerprint_and_newline=closure(fingerprint="a" * 16 + "\n"),
    )
    yield from invalid(
        "W3",
        hex_with_spaces=edited({"arrays.0.hex": "01 02 03 04"}),
        hex_with_a_sign=edited({"arrays.0.hex": "+1020304"}),
    )


def _base64() -> Cases:
    alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
    # MIME breaks a line after 76 characters.
    yield from valid("bytes", "V4", longer_than_a_line=node("bytes", base64=alphabet * 2))
    yield from invalid(
        "V4",
        **_each(
            lambda text: node("bytes", base64=text),
            line_breaks_keep_the_length="AAAA\r\nAAAA\r\n",
            spaces_keep_the_length="AA  AA  ",
            half_the_padding="AA=",
            three_pads="A===",
            only_padding="====",
            unused_bits_before_one_pad="AAB=",
            highest_unused_bit="AI==",
        ),
    )
    yield from invalid(
        "R1",
        module_in_the_url_alphabet=file_with_program(module="-_8="),
        module_with_line_breaks=file_with_program(module="AAAA\r\nAAAA\r\n"),
    )
    yield from invalid(
        "O1",
        **_each(
            lambda text: File(source={"modules": [["a", ""]], "values": [text]}),
            value_in_the_url_alphabet="-_8=",
            value_with_line_breaks="AAAA\r\nAAAA\r\n",
        ),
    )


def _modules(*names: str) -> File:
    return File(source={"modules": [[each, ""] for each in names]})


def _names() -> Cases:
    yield from valid(
        "names",
        "N1 N2",
        unicode_spaces_and_controls=name("\x80\x85:\u2028\u3000\ufeff"),
        words_are_not_identifiers=name("1.!:TABLE[key].~\"'"),
        suffix_past_64_bits=name(f"a:B#{2**64}"),
        compared_as_strings=list_of(*map(name, ("a:\u00e9", "a:e\u0301", "A:\u00e9"))),
    )
    yield from invalid(
        "N1",
        **_each(
            name,
            nul="a:b\0",
            escape_character="a\x1b:b",
            on_a_second_line="\na:b",
            nothing_after_the_colon="a:",
            trailing_dot="a:b.",
            empty_suffix="a:b#",
            suffix_with_a_leading_zero="a:b#01",
            suffix_with_a_sign="a:b#+1",
            suffix_with_an_arabic_digit="a:b#1\u0661",
            suffix_and_newline="a:b#1\n",
            suffix_on_the_module="a#1:b",
            two_suffixes="a:b#1#2",
        ),
    )
    yield from valid(
        "source",
        "O2 O3",
        nearly_forbidden_names=_modules("a", "A", "__init__x", "x__init__", "__INIT__", "if.b9"),
    )
    yield from invalid(
        "O2",
        **_each(
            _modules,
            later_letter_not_ascii="a\u00e9",
            arabic_digit="a\u0661",
            between_the_alphabets="a^",
            trailing_dot="a.",
            init_first="__init__.a",
        ),
    )
    yield from invalid("X10", upper_case=function(op("method", var("x"), name="SUM")))


def _equal_keys() -> Cases:
    def keys(*each: Any) -> Any:
        return dict_of(*((key, index) for index, key in enumerate(each)))

    yield from valid(
        "keys",
        "G5",
        one_float_spelt_twice=keys(real("1"), real("1.0"), real("0.0"), real("-0.0")),
        strings_that_nearly_agree=keys("a", "A", "a\0b", "a\0c", "\u00e9", "e\u0301"),
        false_zero_and_empty=keys(False, 0, "", None),
        one_number_under_each_tag=keys(array("[key#0]"), 0, 1, node("marker"), real("1"), "1"),
        array_and_node_of_one_index=keys(node("marker"), array("[key#1]"), array("[key#2]")),
        name_and_string=keys(name("a:b"), "a:b"),
    )
    twice = array("[key#0]")
    yield from invalid(
        "G5",
        array=keys(twice, twice),
        name=keys(name("a:b"), name("a:b")),
        string_like_a_nan=keys("nan:7ff8000000000000", "nan:7ff8000000000000"),
    )
