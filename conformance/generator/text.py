"""SPEC.md: Text form, and Examples."""

import copy
import math
import re
from typing import Any

from .arrays import WIDTHS
from .cases import SPEC, Cases, invalid, valid
from .files import DROP, File, compact, put
from .values import (
    array,
    const,
    dict_of,
    fields,
    function,
    jax,
    key,
    list_of,
    name,
    node,
    op,
    pack,
    real,
    tuple_of,
    var,
)

# Bits of exponent, bits of mantissa, bias, and the bits of the largest finite element.
_FLOATS = {
    "float4_e2m1fn": (2, 1, 1, 0x07),
    "float6_e2m3fn": (2, 3, 1, 0x1F),
    "float6_e3m2fn": (3, 2, 3, 0x1F),
    "float8_e3m4": (3, 4, 3, 0x6F),
    "float8_e4m3": (4, 3, 7, 0x77),
    "float8_e4m3b11fnuz": (4, 3, 11, 0x7F),
    "float8_e4m3fn": (4, 3, 7, 0x7E),
    "float8_e4m3fnuz": (4, 3, 8, 0x7F),
    "float8_e5m2": (5, 2, 15, 0x7B),
    "float8_e5m2fnuz": (5, 2, 16, 0x7F),
    "float8_e5m3fnu": (5, 3, 15, 0xFE),
    "float8_e8m0fnu": (8, 0, 127, 0xFE),
    "float16": (5, 10, 15, 0x7BFF),
    "bfloat16": (8, 7, 127, 0x7F7F),
    "float32": (8, 23, 127, 0x7F7FFFFF),
    "float64": (11, 52, 1023, 0x7FEFFFFFFFFFFFFF),
}


def edited(changes: dict[str, Any], root: Any = None) -> File:
    """The input is the tree's own text form, with changes."""
    file = File(root or array())
    text = copy.deepcopy(file.value)
    for where, value in changes.items():
        put(text, where, value)
    return file.as_text(text)


def listed(dtype: str, values: list[Any], data: bytes = b"") -> File:
    root = array("", dtype, data, [len(values)])
    return edited({"arrays.0.hex": DROP, "arrays.0.values": values}, root)


def _in_encoding(encoding: str, mark: str = "", root: str = "\u00e9\U0001f600") -> File:
    file = File(root)
    return file.as_text((mark + compact(file.value).decode()).encode(encoding))


def cases() -> Cases:
    yield from _examples()
    yield from _features()
    yield from _every_element_type()
    yield from _numbers_of_the_table()
    yield from valid(
        "text",
        "W3 W1 W2 W4",
        upper_case_hex=edited({"arrays.0.hex": "ABCDEF01"}, array(data=b"\xab\xcd\xef\1")),
        path_left_out=edited({"arrays.0.path": DROP}, list_of(array("0"))),
        path_out_of_date=edited({"arrays.0.path": "old"}, list_of(array("0"))),
        byte_order_mark=_in_encoding("utf-8-sig"),
        utf16=_in_encoding("utf-16-be"),
        utf32=_in_encoding("utf-32-le"),
        utf16_little_endian=_in_encoding("utf-16-le"),
        utf32_big_endian=_in_encoding("utf-32-be"),
        **{
            f"utf{bits}_{order}_with_a_mark": _in_encoding(f"utf-{bits}-{order}", "\ufeff")
            for bits in (16, 32)
            for order in ("le", "be")
        },
        utf32_edges=_in_encoding("utf-32-be", root="\ud7ff\ue000\ufeff\U0010ffff"),
        one_path_twice=edited({"arrays.1.path": "0"}, list_of(array("0"), array("1"))),
    )
    yield from valid(
        "text",
        "W5",
        booleans=listed("bool", [True, False], b"\1\0"),
        integer_bounds=listed("int16", [-32768, 32767, 2.0], pack("int16", [-32768, 32767, 2])),
        negative_int4=listed("int4", [-8, -1, 7], b"\x08\x0f\x07"),
        uint64=listed("uint64", [2**64 - 1], b"\xff" * 8),
        float32=listed("float32", [0.1, 16777216, 3], pack("float32", [0.1, 16777216, 3])),
        bfloat16=listed("bfloat16", [0.1, -2], bytes.fromhex("cd3d00c0")),
        no_values=listed("complex64", []),
    )
    yield from invalid("W1", a_list=File().as_text(b"[1]"), no_version=edited({"jaxckpt": DROP}))
    yield from invalid("W2", two=edited({"jaxckpt": 2}), zero=edited({"jaxckpt": 0}))
    yield from invalid(
        "W3",
        version_string=edited({"jaxckpt": "1"}),
        features=edited({"features": {}}),
        shards=edited({"arrays.0.shards": []}),
        hex_and_values=edited({"arrays.0.values": [1, 2, 3, 4]}),
        neither=edited({"arrays.0.hex": DROP}),
        not_hex=edited({"arrays.0.hex": "010203zz"}),
        hex_and_newline=edited({"arrays.0.hex": "0102030\n"}),
        nested_values=listed("uint8", [[1]]),
        string_in_values=listed("float32", ["nan"]),
    )
    yield from invalid(
        "W4",
        hex_short=edited({"arrays.0.hex": "010203"}),
        hex_odd=edited({"arrays.0.hex": "010203040"}),
        values_long=edited({"arrays.0.hex": DROP, "arrays.0.values": [1, 2, 3, 4, 5]}),
    )
    yield from invalid(
        "W5",
        number_for_bool=listed("bool", [1]),
        boolean_for_an_integer=listed("int8", [True]),
        fraction=listed("int32", [1.5]),
        above_the_range=listed("int4", [8]),
        negative_unsigned=listed("uint8", [-1]),
        too_precise=listed("float32", [16777217]),
        overflows=listed("float16", [1e5]),
        complex=listed("complex64", [1]),
    )
    yield from invalid("J2", in_a_text=File().as_text(b'{"jaxckpt":1,' + compact(File().value)[1:]))
    yield from invalid("G3", in_a_text=edited({"graph.root": {"node": 0}}, "root"))
    yield from invalid(
        "J1",
        utf16_cut_short=File().as_text("{}".encode("utf-16-be") + b"\0"),
        surrogate_in_utf16=File().as_text('"\ud800"'.encode("utf-16-be", "surrogatepass")),
        pair_in_utf32=File().as_text('"\ud800\udfff"'.encode("utf-32-be", "surrogatepass")),
        beyond_unicode=File().as_text(b'\0\0\0"\0\x11\0\0\0\0\0"'),
    )
    yield from invalid("W1", a_number=File().as_text(b"123"))
    yield from invalid("W2", past_2_53=edited({"jaxckpt": 2**60}))
    yield from invalid(
        "W3",
        version_fraction=edited({"jaxckpt": 2.0}),
        no_arrays=edited({"arrays": DROP}, "root"),
        path_number=edited({"arrays.0.path": 0}),
        hex_with_a_prefix=edited({"arrays.0.hex": "0x010203"}),
        neither_in_the_second=edited({"arrays.1.hex": DROP}, list_of(array("0"), array("1"))),
    )
    yield from invalid("A4", in_a_text=edited({"arrays.0.weak": True}))
    yield from invalid("S4", in_a_text=edited({"arrays.0.sharding": 0}, jax("", [1])))
    yield from invalid("N2", in_a_text=edited({"names": DROP}, name("a:b")))
    yield from invalid("W2", before_w3=edited({"jaxckpt": 2, "future": 1}))


def _features() -> Cases:
    def listing(features: list[Any], changes: dict[str, Any], root: Any = None) -> File:
        known = [feature for feature in features if feature == "objects"]
        return edited({"features": features, **changes}, root).needing("text_features", *known)

    yield from valid(
        "text",
        "W6 W3",
        no_features=listing([], {}),
        feature_used=listing(["objects"], {}, name("a:b")),
        feature_not_listed=listing([], {}, name("a:b")),
        feature_unused_and_twice=listing(["objects", "objects"], {}),
    )
    yield from invalid(
        "W6",
        unknown=listing(["future"], {}),
        storage_feature=listing(["zstd"], {}),
        before_w3=listing(["objects", "future"], {"graph.future": 1}),
    )
    yield from invalid("W3", feature_number=listing(["future", 1], {}))
    yield from invalid("W2", before_w6=listing(["future"], {"jaxckpt": 2}))


def _every_element_type() -> Cases:
    """The least and the greatest element of each real type, and the numbers just past them."""
    for dtype, width in WIDTHS.items():
        if "int" in dtype:
            bits = int(dtype.partition("int")[2])
            low = 0 if dtype[0] == "u" else -(2 ** (bits - 1))
            high = low + 2**bits - 1
            data = b"".join((n % 2**bits).to_bytes(width, "little") for n in (low, high))
            yield from valid("elements", "W5", **{dtype: listed(dtype, [low, high], data)})
            past = {f"below_{dtype}": low - 1, f"above_{dtype}": high + 1}
            yield from invalid("W5", **{case: listed(dtype, [0, n]) for case, n in past.items()})
        elif "complex" in dtype:
            yield from invalid("W5", **{f"zero_as_{dtype}": listed(dtype, [0])})
    for dtype, (exponent, mantissa, bias, largest) in _FLOATS.items():
        patterns = [1 if mantissa else 0, bias << mantissa, largest]
        numbers = [_magnitude(pattern, mantissa, bias) for pattern in patterns]
        if not dtype.endswith("fnu"):
            patterns.append(largest | 1 << exponent + mantissa)
            numbers.append(-numbers[-1])
        data = b"".join(pattern.to_bytes(WIDTHS[dtype], "little") for pattern in patterns)
        yield from valid("elements", "W5", **{dtype: listed(dtype, numbers, data)})
        if dtype != "float64":
            # The next step, or where the largest element would round to that, the one after.
            above = _magnitude(largest + (2 if dtype == "float6_e2m3fn" else 1), mantissa, bias)
            yield from invalid("W5", **{f"above_{dtype}": listed(dtype, [above])})


def _magnitude(pattern: int, mantissa: int, bias: int) -> float:
    exponent, fraction = divmod(pattern, 2**mantissa)
    if exponent or not mantissa:
        return math.ldexp(1 + fraction / 2**mantissa, exponent - bias)
    return math.ldexp(fraction / 2**mantissa, 1 - bias)


def _numbers_of_the_table() -> Cases:
    def spelt(dtype: str, number: str, digits: str = "") -> File:
        file = File(array("", dtype, bytes.fromhex(digits), [1]))
        old, new = f'"hex":"{digits}"', f'"values":[{number}]'
        return file.as_text(compact(file.value).replace(old.encode(), new.encode()))

    yield from valid(
        "text",
        "W5",
        large_integer=spelt("int64", "1000000000000000000", "000064a7b3b6e00d"),
        integer_with_an_exponent=spelt("int16", "1e3", "e803"),
        whole_as_a_double=spelt("int8", "1.0000000000000000001", "01"),
        digits_tie_to_even=spelt("float6_e2m3fn", "0.12", "01"),
        digits_tie_upwards=spelt("float6_e2m3fn", "0.38", "03"),
        element_ties_upwards=spelt("float16", "4110", "046c"),
        element_ties_downwards=spelt("float16", "4130", "086c"),
        negative_zero=spelt("float16", "-0.0", "0080"),
        integer_minus_zero=spelt("float16", "-0", "0000"),
        zero=spelt("float16", "0.0", "0000"),
        negative_zero_where_there_is_none=spelt("float8_e4m3fnuz", "-0.0", "00"),
        digits_just_past_a_tie=spelt("float8_e8m0fnu", "300", "87"),
        digits_round_up=spelt("float8_e4m3fn", "0.16", "22"),
        zero_without_a_sign=spelt("float8_e5m3fnu", "0", "00"),
        next_power_of_two=spelt("float6_e2m3fn", "8", "1f"),
        rounded_largest=spelt("float16", "65500", "ff7b"),
        past_a_type_without_infinity=spelt("float6_e3m2fn", "30", "1f"),
    )
    yield from invalid(
        "W5",
        large_with_an_exponent=spelt("int64", "1e18"),
        rounds_to_infinity=spelt("float16", "66000"),
        digits_tie_to_odd=spelt("float6_e2m3fn", "0.13"),
        rounds_to_zero=spelt("float32", "1e-50"),
        zero_where_there_is_none=spelt("float8_e8m0fnu", "0"),
        negative_without_a_sign=spelt("float8_e5m3fnu", "-1"),
    )


def _examples() -> Cases:
    (listing,) = re.findall(r"^```hex\n(.*?)^```", SPEC, re.M | re.S)
    texts = [each.encode() for each in re.findall(r"^```json\n(.*?)^```", SPEC, re.M | re.S)]
    plain = dict_of(w=array("w", "int16", pack("int16", [1, -2]), [2]), step=3)
    tenth = jax('["a/b"].0', [0.1], [])
    loop = list_of()
    loop["items"] = [tenth, loop]
    seed = key()
    seed.update(path="[f0.5]", hex=pack("uint32", [0, 42]).hex())
    keys = dict_of(
        ("a/b", loop),
        (tuple_of(1, "x"), array('[(1,"x")]', "bfloat16", b"\xc0\x7f", [1], "jax")),
        (real("0.5"), seed),
        (node("complex", real="0.0", imag="1.0"), array("[#3]", "bool", b"\1", [], "scalar")),
        ("again", tenth),
    )
    squared = op("pow", op("call", var("relu"), var("x")), const(2))
    relu = function(squared, captures=fields(relu=name("jax.nn:relu")))
    whole = File(plain).then(lambda _: bytes.fromhex(re.sub("#.*", "", listing)))
    yield from valid("examples", "C7", whole_file=whole)
    sizes = {"in_features": 2, "out_features": 1, "use_bias": False}
    held = fields(weight=jax("weight", [3, 4], [1, 2]), bias=None, **sizes)
    linear = node("object", "equinox.nn:Linear", fields=held, children=["weight", "bias"])
    trees = {"paths": keys, "text": plain, "object": linear, "function": relu}
    files = {case: File(tree) for case, tree in trees.items()}
    modules = [["paper", "def double(x):\n    return 2 * x\n"]]
    files["source"] = File(name("paper:double"), source={"modules": modules})
    for (case, file), text in zip(files.items(), texts, strict=True):
        claims = ["text_features"] if b'"features"' in text else []
        yield from valid("examples", "W3", **{case: file.as_text(text).needing(*claims)})
