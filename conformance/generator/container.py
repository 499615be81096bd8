"""SPEC.md: Container, JSON, Manifest, Features and Runs."""

import json
import struct
from typing import Any

import xxhash

from .blocks import box, planes, raw, shard, zstd
from .cases import Cases, invalid, valid
from .files import DROP, PART_PREAMBLE, PREAMBLE, File, compact
from .values import array, closure, codec, dict_of, function, instance, name, node, real, var


def small() -> File:
    return File(dict_of(w=array("w"), step=3))


def patched(start: int, new: bytes) -> File:
    return small().then(lambda data: data[:start] + new + data[start:][len(new) :])


def with_length(length_for: Any) -> File:
    return small().then(lambda d: d[:-24] + struct.pack("<Q", length_for(len(d))) + d[-16:])


def hashed(pieces: Any) -> File:
    """The trailer's checksum covers the wrong pieces of (preamble, manifest, length)."""

    def change(data: bytes) -> bytes:
        covered = pieces(data[:16], data[68:-24], data[-24:-16])
        return data[:-16] + struct.pack("<Q", xxhash.xxh3_64_intdigest(covered)) + data[-8:]

    return small().then(change)


def metadata(text: bytes, value: Any = None) -> File:
    """The metadata's one member is spelt as `text`, and means `value`."""
    file = File(metadata={"m": value}).set("metadata.m", "?")
    return file.replace(b'"?"', text)


def cases() -> Cases:
    yield from _container()
    yield from _json()
    yield from _manifest()
    yield from _features()


def _container() -> Cases:
    decoy = b'{"features":{},"arrays":[],"graph":{"root":1,"nodes":[]}}' + bytes(16) + b"JAXCKEND"
    yield from valid(
        "container",
        "C7 C4 C5 L2",
        smallest=None,
        one_array=small(),
        trailer_inside_a_blob=array(data=decoy, shape=[len(decoy)]),
        preamble_inside_a_blob=array(data=PREAMBLE, shape=[16]),
        # XXH3 has a different path for inputs of up to 128, up to 240, and more bytes.
        manifest_of_200_bytes=File().spelt(lambda m: compact(m).ljust(200)),
        manifest_of_2000_bytes=File().spelt(lambda m: compact(m).rjust(2000)),
    )
    yield from invalid(
        "C1",
        empty=small().then(lambda _: b""),
        one_byte=small().then(lambda data: data[:1]),
        magic_only=small().then(lambda data: data[:12]),
        fifteen_bytes=small().then(lambda data: data[:15]),
    )
    yield from invalid(
        "C2",
        high_bit_stripped=small().body(0, b"\x09"),
        lower_case=small().body(1, b"jaxckpt"),
        last_byte=small().body(11, b"\r"),
        line_ends_converted=small().then(lambda data: data.replace(b"\r\n", b"\n", 1)),
        short_and_foreign=small().then(lambda _: b"PK\3\4"),
        a_part=small().body(0, PART_PREAMBLE),
        leading_byte=small().then(lambda data: b"\0" + data),
    )
    yield from invalid(
        "C3",
        zero=small().body(12, bytes(4)),
        two=small().body(12, b"\2"),
        big_endian=small().body(12, b"\0\0\0\1"),
        high_byte_set=small().body(15, b"\x80"),
        before_c4=small().body(12, b"\2").then(lambda data: data[:16]),
    )
    yield from invalid(
        "C4",
        preamble_only=small().then(lambda data: data[:16]),
        thirty_nine_bytes=small().then(lambda data: data[:16] + bytes(15) + data[-8:]),
        cut_in_a_blob=small().then(lambda data: data[:66]),
        no_trailer=small().then(lambda data: data[:-24]),
        last_byte_missing=small().then(lambda data: data[:-1]),
        trailing_newline=small().then(lambda data: data + b"\n"),
        wrong_end_magic=patched(-1, b"X"),
    )
    yield from invalid(
        "C5",
        reaches_into_the_preamble=with_length(lambda size: size - 39),
        high_half_set=small().then(lambda data: data[:-20] + b"\1" + data[-19:]),
        all_ones=with_length(lambda _: 2**64 - 1),
    )
    spaces = 2**28 + 1 - len(compact(File().manifest))
    too_long = File().spelt(lambda manifest: compact(manifest) + b"@1@")
    yield from invalid("C6", one_byte_over=too_long.expanding((" ", spaces), large=True))
    yield from invalid(
        "C7",
        zero=patched(-16, bytes(8)),
        big_endian=small().then(lambda data: data[:-16] + data[-16:-8][::-1] + data[-8:]),
        manifest_altered=small().then(lambda data: data.replace(b'"step",3', b'"step",4')),
        before_json=small().then(lambda data: data.replace(b'"step",3', b'"step",,')),
        length_one_short=with_length(lambda size: size - 68 - 24 - 1),
        without_the_preamble=hashed(lambda _, manifest, length: manifest + length),
        without_the_length=hashed(lambda preamble, manifest, _: preamble + manifest),
    )


def _reversed_members(value: Any) -> Any:
    if isinstance(value, dict):
        return {member: _reversed_members(value[member]) for member in reversed(value)}
    return list(map(_reversed_members, value)) if isinstance(value, list) else value


def _json() -> Cases:
    yield from valid(
        "json",
        "J1 J2 J3 J4",
        indented=small().spelt(lambda m: json.dumps(m, indent="\t").replace("\n", "\r\n").encode()),
        surrounded_by_space=small().spelt(lambda m: b" \n\t\r" + compact(m) + b" \n"),
        members_reversed=small().spelt(lambda m: compact(_reversed_members(m))),
        escaped_member_names=small().replace(b'"arrays"', b'"\\u0061rrays"'),
        escaped_kind=small().replace(b'"dict"', b'"d\\u0069ct"'),
        surrogate_pair=File("\U0001f600").replace("\U0001f600".encode(), b"\\uD83D\\ude00"),
        escaped_backslash_before_u=File("\\ud800"),
        every_short_escape=File('"\\/\b\f\n\r\t').replace(b"/", b"\\/"),
        minus_zero_is_zero=File(0).replace(b'"root":0', b'"root":-0'),
        one_name_in_two_objects=File(metadata={"a": {"a": 1}, "b": {"a": 2}}),
        names_differ_by_normal_form=File(metadata={"\u00e9": 1, "e\u0301": 2}),
        largest_double=metadata(b"1.7976931348623157e308", 1.7976931348623157e308),
        exponent=metadata(b"25E-1", 2.5),
        underflow=metadata(b"1e-400", 0.0),
    )
    yield from invalid(
        "J1",
        empty=small().spelt(lambda _: b""),
        byte_order_mark=small().spelt(lambda m: b"\xef\xbb\xbf" + compact(m)),
        utf16=File().spelt(lambda m: compact(m).decode().encode("utf-16-le")),
        two_values=small().spelt(lambda m: compact(m) + b"{}"),
        trailing_nul=small().spelt(lambda m: compact(m) + b"\0"),
        unclosed=small().spelt(lambda m: compact(m)[:-1]),
        comment=metadata(b"1/* one */"),
        trailing_comma=metadata(b"[1,]"),
        nan=metadata(b"NaN"),
        infinity=metadata(b"-Infinity"),
        single_quotes=metadata(b"'a'"),
        leading_zero=metadata(b"01"),
        bare_point=metadata(b"1."),
        plus_sign=metadata(b"+1"),
        newline_in_a_string=metadata(b'"a\nb"'),
        unknown_escape=metadata(b'"\\x41"'),
        no_break_space=metadata(b"\xc2\xa01"),
        latin1=metadata(b'"\xe9"'),
        overlong_utf8=metadata(b'"\xc0\xaf"'),
        surrogate_in_utf8=metadata(b'"\xed\xa0\x80"'),
        bad_utf8_in_the_graph=small().replace(b"step", b"st\xffp"),
    )
    yield from invalid(
        "J2",
        at_the_top=small().replace(b'"features":{}', b'"features":{},"features":{}'),
        in_an_array=small().replace(b'"dtype"', b'"dtype":"int8","dtype"'),
        in_a_node=small().replace(b'"items"', b'"items":[],"items"'),
        in_a_value=small().replace(b'{"array":0}', b'{"array":0,"array":0}'),
        in_metadata=metadata(b'{"a":1,"a":2}'),
        once_escaped=metadata(b'{"a":1,"\\u0061":1}'),
    )
    yield from invalid(
        "J3",
        high=metadata(b'"\\ud800"'),
        low=metadata(b'"\\uDC00"'),
        pair_reversed=metadata(b'"\\ude00\\ud83d"'),
        in_a_member_name=metadata(b'{"\\ud800a":1}'),
        in_the_graph=small().replace(b"step", b"\\udfff"),
    )
    yield from invalid(
        "J4",
        exponent=metadata(b"1e309"),
        just_over=metadata(b"-1.7976931348623159e308"),
        integer=metadata(b"1" + b"0" * 309),
    )


def _manifest() -> Cases:
    step = {"number": 100, "metrics": {"loss": "0.25", "bad": "nan:7ff8000000000000", "": "-inf"}}
    empty = {"names": [], "shardings": [], "metadata": {}, "libraries": {}}
    yield from valid(
        "manifest",
        "M2 M1 M3",
        metadata=File(metadata={"a": [1, -2.5, None, True, "\u00e9"], "": {}, "n": 2**53 - 1}),
        metadata_like_a_graph=File(metadata={"name": "no name", "node": 7, "float": "x"}),
        metadata_proto=File(metadata={"__proto__": {"a": 1}, "constructor": 2}),
        libraries=File(libraries={"jax": "0.10.2", "other": ""}),
        step=File(step={"number": 0}),
        step_with_metrics=File(step=step),
        defaults_spelt_out=File(**empty).listing(storage=[], graph=[]),
    )
    first_shard, block = "arrays.0.shards.0", "arrays.0.shards.0.blocks.0"
    required = (
        *("features", "arrays", "graph"),
        *(f"arrays.0.{member}" for member in ("path", "kind", "dtype", "shape", "shards")),
        *(f"{first_shard}.offset", f"{first_shard}.blocks", f"{block}.size", f"{block}.xxh3"),
    )
    yield from invalid(
        "M1",
        **{f"no_{where.rpartition('.')[2]}": small().set(where, DROP) for where in required},
        a_list=small().spelt(lambda manifest: compact([manifest])),
        step_without_number=small().set("step", {}),
        box_without_start=small().set(f"{first_shard}.box", {"shape": [4]}),
        parts_without_id=File(parts=1).set("parts.id", DROP),
    )
    yield from invalid(
        "M2",
        at_the_top=small().set("jaxckpt", 1),
        in_features=small().set("features.other", []),
        in_an_array=small().set("arrays.0.order", "C"),
        in_a_shard=small().set(f"{first_shard}.size", 4),
        in_a_block=small().set(f"{block}.offset", 64),
        in_a_box=small().set(f"{first_shard}.box", {"start": [0], "shape": [4], "stop": [4]}),
        in_a_step=small().set("step", {"number": 1, "time": 2}),
        in_parts=File(parts=1).set("parts.count", 1),
        proto=small().set("__proto__", {}),
    )
    digest = raw(b"\1\2\3\4")["xxh3"]
    yield from invalid(
        "M3",
        null_metadata=small().set("metadata", None),
        metadata_list=small().set("metadata", []),
        library_number=small().set("libraries", {"jax": 1}),
        name_number=small().set("names", [1]),
        feature_number=small().set("features.storage", [1]),
        negative_step=small().set("step", {"number": -1}),
        metric_number=small().set("step", {"number": 1, "metrics": {"loss": 0.5}}),
        unknown_kind=small().set("arrays.0.kind", "torch"),
        unknown_dtype=small().set("arrays.0.dtype", "u1"),
        dtype_constructor=small().set("arrays.0.dtype", "constructor"),
        negative_extent=small().set("arrays.0.shape", [-4]),
        extent_with_a_fraction=small().set("arrays.0.shape", [4.0]),
        extent_with_an_exponent=small().replace(b"[4]", b"[4e0]"),
        extent_true=small().set("arrays.0.shape", [4, True]),
        extent_past_2_53=File(array(data=b"", shape=[0, 2**53])),
        weak_zero=small().set("arrays.0.weak", 0),
        empty_prng=small().set("arrays.0.prng", ""),
        null_sharding=small().set("arrays.0.sharding", None),
        offset_string=small().set(f"{first_shard}.offset", "64"),
        negative_part=small().set(f"{first_shard}.part", -1),
        no_blocks=small().set(f"{first_shard}.blocks", []),
        empty_block=array().stored_as(shard(raw(b"\1\2\3\4"), raw(b""))),
        stored_zero=small().set(f"{block}.stored", 0),
        unknown_encoding=small().set(f"{block}.encoding", "gzip"),
        upper_case_hash=small().set(f"{block}.xxh3", digest.upper()),
        short_hash=small().set(f"{block}.xxh3", digest[1:]),
        hash_and_newline=small().set(f"{block}.xxh3", f"{digest}\n"),
        part_id_is_a_path=File(parts=1).set("parts.id", "../" + "a" * 29),
        no_part_sizes=File(parts=1).set("parts.sizes", []),
    )
    yield from invalid("V2", metric=File(step={"number": 1, "metrics": {"loss": "1e999"}}))


def _features() -> Cases:
    storage, graph = ("zstd", "planes", "shards", "parts"), ("objects", "codecs", "functions")
    yield from valid(
        "features", "F1", **{f"unused_{each}": small().listing(storage=[each]) for each in storage}
    )
    yield from valid(
        "features", "F2", **{f"unused_{each}": small().listing(graph=[each]) for each in graph}
    )
    yield from invalid(
        "F1",
        unknown=small().listing(storage=["x-future"]),
        upper_case=small().listing(storage=["ZSTD"]),
        a_graph_feature=small().listing(storage=["objects"]),
        before_m2=small().listing(storage=["x-future"]).set("arrays.0.future", 1),
        before_m3=small().listing(storage=["x-future"]).set("arrays.0.dtype", "int3"),
    )
    yield from invalid(
        "F2",
        unknown=small().listing(graph=["x-future"]).with_readable_arrays(),
        a_storage_feature=small().listing(graph=["zstd"]),
        before_the_graph=small().listing(graph=["x-future"]).set("graph.root", {"node": 9}),
        before_bytes=small().listing(graph=["x-future"]).body(64, b"?"),
        graph_of_another_form=small()
        .listing(graph=["x-future"])
        .set("graph", [1.5])
        .with_readable_arrays(),
    )
    yield from invalid("A4", before_f2=File(array(weak=True)).listing(graph=["x-future"]))
    yield from invalid(
        "J1",
        misspelt_true=File(True).replace(b"true", b"trux"),
        misspelt_null=File(None).replace(b"null", b"nULL"),
        before_the_manifest=File().spelt(lambda _: b'{"features":1,}'),
    )
    yield from invalid(
        "F3",
        storage=small().listing(storage=["zstd", "zstd"]),
        graph=small().listing(graph=["objects", "objects"]),
    )
    run = {"data": bytes(64), "shape": [64]}
    yield from invalid(
        "F4",
        zstd=File(array(**run).stored_as(shard(zstd(bytes(64))))).listing(),
        planes=File(array(**run).stored_as(shard(planes(bytes(64), 1)))).listing(storage=["zstd"]),
        shards=File(array().stored_as(box([0], [2], b"\1\2"), box([2], [2], b"\3\4"))).listing(),
        parts=File(parts=1).listing(),
    )
    yield from invalid(
        "F5",
        name=File(name("app:thing")).listing(),
        object=File(instance()).listing(),
        codec=File(codec("slice", start=real("0.5"), stop=1, step=None)).listing(),
        lambda_=File(function(var("x"))).listing(),
        closure_without_functions=File(closure()).listing(graph=["objects"]),
        closure_without_objects=File(closure()).listing(graph=["functions"]),
    )
    # Two faults each: the earlier stage is the one to report.
    yield from invalid("M2", before_arrays=File(array(weak=True)).set("extra", 1))
    yield from invalid("A4", before_the_graph=File(array(weak=True)).set("graph.extra", 1))
    yield from invalid("G2", before_bytes=File(dict_of(w=array("w"), n=node("x"))).body(64, b"?"))
