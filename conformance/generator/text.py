"""SPEC.md: Text form, and Examples."""

import copy
import re
from typing import Any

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


def _in_encoding(encoding: str) -> File:
    file = File("\u00e9\U0001f600")
    return file.as_text(compact(file.value).decode().encode(encoding))


def cases() -> Cases:
    yield from _examples()
    yield from valid(
        "text",
        "W3 W1 W2 W4",
        upper_case_hex=edited({"arrays.0.hex": "ABCDEF01"}, array(data=b"\xab\xcd\xef\1")),
        path_left_out=edited({"arrays.0.path": DROP}, list_of(array("0"))),
        path_out_of_date=edited({"arrays.0.path": "old"}, list_of(array("0"))),
        byte_order_mark=_in_encoding("utf-8-sig"),
        utf16=_in_encoding("utf-16-be"),
        utf32=_in_encoding("utf-32-le"),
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
    trees = {"text": plain, "paths": keys, "function": relu}
    for (case, tree), text in zip(trees.items(), texts, strict=True):
        yield from valid("examples", "W3", **{case: File(tree).as_text(text)})
