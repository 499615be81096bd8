"""SPEC.md: Layout, Encodings and Directories."""

from typing import Any

from .blocks import box, encoded, frame, planes, raw, runs, shard, zeros, zstd
from .cases import Cases, invalid, valid
from .files import DROP, MANIFEST, PART_ID, PREAMBLE, File, part_name
from .values import Array, Json, array, list_of, pack

_RUNS = b"abc" + bytes(300) + b"\xff" * 40 + b"z"
_SQUARES = b"".join(b"%d," % (i * i % 97) for i in range(300))
# _SQUARES from libzstd at level 19: Huffman literals, sequences and a content checksum.
_SQUARES_FRAME = bytes.fromhex(
    "28b52ffd6453025d0400a6d01e09b0eb8492a2851b73781b001b001b003779efa125867a66baa5c72c4b5d9cf21c"
    "36fbf1ce2437be790c01f5d564cfdd2d96d9787bed88698e7eb6c8a4cd2e99ba0d34efe111710fe70db44dbd64b3"
    "498b7c76749a23aedd6e5c668bfbdc645353c7fc6e4c72e7e3ec61cf948b4b2dc72c9dee99a19678e8dee4010300"
    "001e17ab44660b0a05270570c55b1f"
)
_WINDOW_64_MIB = (26 - 10) << 3


def cases() -> Cases:
    yield from _layout()
    yield from _encodings()
    yield from _directories()


def _pair(size: int = 4) -> Any:
    return list_of(array("0", data=b"\7" * size, shape=[size]), array("1", data=b"\7" * 4))


def _layout() -> Cases:
    yield from valid(
        "layout",
        "L1 L2 L4",
        no_padding_needed=_pair(64),
        one_byte_of_padding=_pair(63),
        most_padding=_pair(65),
        blobs_backwards=File(_pair(70), backwards=True),
    )
    yield from invalid(
        "L1",
        not_aligned=File(array(), place=lambda _: 16),
        aligned_on_32=File(_pair(), place=lambda offset: min(offset, 96)),
        aligned_from_the_preamble=File(array(), place=lambda _: 80),
        gap_before_the_first=File(array(), place=lambda _: 128),
        gap_between=File(_pair(64), place=lambda offset: offset if offset == 64 else 192),
        same_offset=File(_pair(), place=lambda _: 64),
        overlap=File(_pair(68), place=lambda offset: min(offset, 128)),
        inside_the_preamble=File(array(data=PREAMBLE, shape=[16]), place=lambda _: 0),
        past_2_32=File(array()).set("arrays.0.shards.0.offset", 2**32 + 64),
    )
    short = File(array())
    del short.bodies[-1][-1]
    yield from invalid(
        "L2",
        padding_before_the_manifest=File(array()).body(68, bytes(60)),
        one_byte_and_no_blobs=File().body(16, b"\0"),
        blob_runs_into_the_manifest=short,
        part_too_long=_split().body(66, b"\0", 1).set("parts.sizes.1", 67),
        bytes_in_a_manifest_file=_split().body(16, bytes(48)),
    )
    yield from invalid(
        "L3",
        part_without_parts=File(array().stored_as(shard(raw(b"\1\2\3\4"), part=0))),
        part_out_of_range=_split().set("arrays.0.shards.1.part", 2),
        no_part=File(array(), parts=1),
    )
    yield from invalid(
        "L4",
        after_the_preamble=File(array()).body(16, b"\1"),
        between_blobs=File(_pair()).body(127, b" "),
        in_a_part=_split().body(63, b"\1", 1),
    )


def _holding(data: bytes, *blocks: Json, dtype: str = "uint8", width: int = 1) -> Array:
    return array("", dtype, data, [len(data) // width]).stored_as(shard(*blocks))


def _framed(stored: bytes) -> Array:
    return _holding(_RUNS, encoded(stored, len(_RUNS)))


def _one_run(size: int, window: int) -> File:
    """A frame of a single Zstandard block."""
    stored = frame([(1, size, b"\0")], size, window=window)
    run = array(shape=[size]).stored_as(shard(encoded(stored, size)))
    run["hex"] = "@1@"
    return File(run).expanding(("00", size))


def _encodings() -> Cases:
    size, blocks = len(_RUNS), runs(_RUNS)
    good = frame(blocks, size)
    long = array(shape=[3 << 20]).stored_as(shard(zeros(3 << 20)))
    long["hex"] = "@1@"
    yield from valid(
        "zstd",
        "E1 E2 E3",
        raw_and_run_blocks=_framed(good),
        entropy_coded=_holding(_SQUARES, encoded(_SQUARES_FRAME, len(_SQUARES))),
        size_in_1_byte=_holding(bytes(200), zstd(bytes(200), size_bytes=1)),
        size_in_2_bytes=_framed(frame(blocks, size, 2)),
        size_in_8_bytes=_framed(frame(blocks, size, 8)),
        content_checksum=_framed(frame(blocks, size, checksum_of=_RUNS)),
        smallest_window=_framed(frame(blocks, size, window=0)),
        window_of_64_mib=_framed(frame(blocks, size, window=_WINDOW_64_MIB)),
        dictionary_id_of_zero=_framed(frame(blocks, size, dictionary=b"\0")),
        dictionary_id_in_2_bytes=_framed(frame(blocks, size, window=0, dictionary=bytes(2))),
        dictionary_id_in_4_bytes=_framed(frame(blocks, size, window=0, dictionary=bytes(4))),
        window_with_a_mantissa=_one_run(1152, window=1),
        empty_last_block=_framed(frame([*blocks, (0, 0, b"")], size)),
        one_byte_saved=_holding(bytes(14), zstd(bytes(14))),
        between_raw_blocks=_holding(b"<" + _RUNS + b">", raw(b"<"), zstd(_RUNS), raw(b">")),
        wide_elements=_holding(_RUNS, zstd(_RUNS), dtype="float32", width=4),
        block_of_3_mib=File(long).expanding(("00", 3 << 20)),
    )
    # (dtype, bytes of an element, bytes of a plane's integer)
    for dtype, item, width in (
        *(("int8", 1, 1), ("bfloat16", 2, 2), ("float32", 4, 4), ("int64", 8, 8)),
        *(("bcomplex32", 4, 2), ("complex64", 8, 4), ("complex128", 16, 8)),
    ):
        data = bytes(range(0x7C, 0x7C + 2 * item)) + b"\x81" * 62 * item
        held = _holding(data, planes(data, width), dtype=dtype, width=item)
        yield from valid("planes", "E2", **{dtype: held})
    first, second = pack("float32", [1, -2] + [0] * 40), pack("float32", [-0.5] * 30)
    mixed = (planes(first, 4), zstd(bytes(40)), raw(second[:4]), planes(second, 4))
    everything = first + bytes(40) + second[:4] + second
    yield from valid(
        "planes", "E2", each_block_apart=_holding(everything, *mixed, dtype="float32", width=4)
    )
    skippable = bytes.fromhex("502a4d18 00000000")
    yield from invalid(
        "E1",
        not_a_frame=_framed(b"\x1f\x8b" + good[2:]),
        only_the_magic=_framed(good[:4]),
        cut_short=_framed(good[:-1]),
        trailing_byte=_framed(good + b"\0"),
        then_an_empty_frame=_framed(good + frame([(0, 0, b"")], 0)),
        skippable_first=_framed(skippable + good),
        skippable_last=_framed(good + skippable),
        run_over_the_window=_one_run(1153, window=1),
        run_over_128_kib=_one_run((128 << 10) + 1, window=_WINDOW_64_MIB),
        reserved_bit=_framed(frame(blocks, size, flags=8)),
        reserved_block_type=_framed(frame([*blocks, (3, 0, b"")], size)),
        wrong_content_checksum=_framed(frame(blocks, size, checksum_of=b"other")),
        planes_not_a_frame=_holding(_RUNS, encoded(b"planes", size, "planes")),
    )
    yield from invalid(
        "E2",
        no_content_size=_framed(frame(blocks, None, window=0)),
        frame_of_one_byte_more=_framed(frame(runs(_RUNS + b"z"), size + 1)),
        frame_of_one_byte_less=_framed(frame(runs(_RUNS[:-1]), size - 1)),
        declares_2_32_more=_framed(frame(blocks, size + 2**32, 8, window=0)),
        decodes_to_more=_framed(frame(runs(_RUNS + b"z"), size)),
        decodes_to_less=_framed(frame(runs(_RUNS[:-1]), size)),
    )
    yield from invalid(
        "E3",
        dictionary=_framed(frame(blocks, size, dictionary=b"\7")),
        dictionary_in_the_last_byte=_framed(frame(blocks, size, dictionary=b"\0\0\0\1")),
        window_of_72_mib=_framed(frame(blocks, size, window=_WINDOW_64_MIB + 1)),
    )


def _split() -> File:
    halves = box([0], [2], b"\1\2", part=0), box([2], [2], b"\3\4", part=1)
    return File(array().stored_as(*halves), parts=2)


def _entries(changes: dict[str, Any], file: File | None = None) -> File:
    """A directory with entries added, dropped, or changed by a function of the others."""

    def change(entries: dict[str, bytes]) -> dict[str, bytes]:
        new = {name: how(entries) if callable(how) else how for name, how in changes.items()}
        return {name: data for name, data in (entries | new).items() if data is not DROP}

    return (file or _split()).then(change)


def _directories() -> Cases:
    def in_part(path: str, part: int) -> Array:
        data = bytes([part, 2, 3, len(path)])
        return array(path, data=data).stored_as(shard(raw(data), part=part))

    first, second = part_name(0), part_name(1)
    halves = (
        box([0], [64], zstd(bytes(64)), part=1),
        box([64], [64], planes(b"\x81" * 64, 1), part=0),
    )
    yield from valid(
        "directories",
        "D2 D1 D3 D4 L3",
        one_part=File(in_part("", 0), parts=1),
        array_across_parts=_split(),
        blobs_share_a_part=File(
            list_of(in_part("0", 1), in_part("1", 0), in_part("2", 1)), parts=2
        ),
        part_without_blobs=File(in_part("", 1), parts=2),
        no_arrays=File(parts=1),
        eleven_parts=File(in_part("", 10), parts=11),
        other_entries=_entries({"f" * 32 + "-0": b"stale", part_name(2): b"", "notes/a": b"a"}),
        files_of_a_run=_entries(
            {f"{PART_ID}-local-0-of-2.jaxckpt": File(1).content(), f"{PART_ID}-digests-0": b"?"}
        ),
        single_file_inside=File(array()).in_directory(),
        every_storage_feature=File(
            array(data=bytes(64) + b"\x81" * 64, shape=[128]).stored_as(*halves), parts=2
        ),
    )
    yield from invalid(
        "D1",
        parts_only=_entries({MANIFEST: DROP}),
        manifest_is_a_directory=_entries({MANIFEST: DROP, f"{MANIFEST}/a": b"a"}),
    )
    lone, empty = _split(), File(parts=1)
    lone.is_directory = empty.is_directory = False
    yield from invalid(
        "D2",
        missing=_entries({second: DROP}),
        missing_and_without_blobs=_entries(
            {first: DROP}, File(in_part("", 1), parts=2).for_a_full_check()
        ),
        of_another_save=_entries({second: DROP, "f" * 32 + "-1": lambda old: old[second]}),
        is_a_directory=_entries({second: DROP, f"{second}/a": b"a"}),
        lone_manifest=lone,
        lone_manifest_without_arrays=empty.for_a_full_check(),
        lone_manifest_beside_its_parts=_split().opened_at(MANIFEST),
    )
    yield from invalid(
        "D3",
        cut_short=_entries({second: lambda old: old[second][:-1]}),
        too_long=_entries({second: lambda old: old[second] + b"\0"}),
    )
    yield from invalid(
        "D4",
        magic_of_a_container=_split().body(0, PREAMBLE, 1),
        version_2=_split().body(12, b"\2", 0),
        without_blobs=File(parts=1).body(0, bytes(16), 0),
    )
    unreachable = _split().set("graph.root", None)
    yield from invalid("G4", before_the_parts=_entries({second: DROP}, unreachable))
    swapped = {first: lambda old: old[second], second: lambda old: old[first]}
    yield from invalid("A12", parts_swapped=_entries(swapped))
    yield from invalid("C4", in_a_directory=_entries({MANIFEST: lambda old: old[MANIFEST][:-1]}))
