"""SPEC.md: Element types, Arrays and Shardings."""

from typing import Any

from .blocks import box, encoded, frame, raw, runs, shard, zstd
from .cases import Cases, invalid, valid
from .files import DROP, File
from .values import Array, Json, array, jax, key, list_of, pack

_ONE_BYTE = """bool int1 int2 int4 int8 uint1 uint2 uint4 uint8 float4_e2m1fn float6_e2m3fn
    float6_e3m2fn float8_e3m4 float8_e4m3 float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz
    float8_e5m2 float8_e5m2fnuz float8_e5m3fnu float8_e8m0fnu"""
WIDTHS = {
    **dict.fromkeys(_ONE_BYTE.split(), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32", "complex32", "bcomplex32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
    "complex128": 16,
}
BLOCK = "arrays.0.shards.0.blocks.0"


def cases() -> Cases:
    yield from _element_types()
    yield from _headers()
    yield from _grids()
    yield from _blocks()
    yield from _shardings()


def _element_types() -> Cases:
    for dtype, width in WIDTHS.items():
        # Zero, the sign bit alone, all ones, the largest signed integer, and no symmetry.
        top = 1 << 8 * width - 1
        numbers = (0, top, 2 * top - 1, top - 1)
        data = b"".join(n.to_bytes(width, "little") for n in numbers) + bytes(range(1, width + 1))
        yield from valid("dtypes", "A10 A9", **{dtype: array("", dtype, data, [5])})
    yield from valid(
        "dtypes",
        "A12",
        signalling_nan=array("", "float32", pack("uint32", [0x7F800001, 0xFFA00000]), [2], "jax"),
        subnormal=array("", "float64", b"\1" + bytes(7), [1]),
        int64_past_2_53=array("", "int64", (2**53 + 1).to_bytes(8, "little"), [1]),
    )


def _headers() -> Cases:
    defaults = {"weak": False, "committed": False, "big_endian": False}
    yield from valid(
        "arrays",
        "A3 A2 A4 A5",
        jax=jax("", [1, 2, 3, 4, 5, 6], [2, 3]),
        jax_rank_0=jax("", [1.5], []),
        weak=jax("", [7], [], "int32", weak=True),
        committed=jax("", [1], committed=True),
        numpy_rank_0=array(data=b"\7", shape=[]),
        scalar=array("", "float64", pack("float64", [0.1]), [], "scalar"),
        big_endian=array("", "int16", pack("int16", [1, -2]), [2], big_endian=True),
        key=key(),
        batch_of_keys=key([3, 4], prng="rbg", committed=True),
        key_of_an_unknown_algorithm=key([1], prng="x-future"),
        defaults_spelt_out=array(**defaults),
        extents_of_one=array(shape=[1, 4, 1]),
    )
    yield from valid(
        "arrays",
        "A6 L2",
        empty=array(data=b"", shape=[0]),
        empty_with_large_extents=array("", "float32", b"", [2**31, 0, 1000]),
        empty_between_others=list_of(array("0"), array("1", data=b"", shape=[3, 0]), array("2")),
    )
    yield from valid("arrays", "A1", equal_but_distinct=list_of(array("0"), array("1")))
    yield from invalid("A1", same_path=list_of(array("0"), array("0")))
    yield from invalid(
        "A2",
        key_without_prng=File(key()).set("arrays.0.prng", DROP),
        key_of_int32=File(key()).set("arrays.0.dtype", "int32"),
        prng_on_jax=File(key()).set("arrays.0.kind", "jax"),
    )
    yield from invalid(
        "A3",
        scalar_of_rank_1=array(data=b"\1", shape=[1], kind="scalar"),
        key_of_rank_0=File(key([1])).set("arrays.0.shape", []),
    )
    yield from invalid(
        "A4",
        weak_numpy=array(weak=True),
        weak_key=key(weak=True),
        big_endian_jax=jax("", [1], big_endian=True),
        big_endian_scalar=array(data=b"\1", shape=[], kind="scalar", big_endian=True),
    )
    yield from invalid(
        "A5",
        committed_numpy=array(committed=True),
        sharded_numpy=File(array(sharding=0), shardings=[sharding()]),
    )
    yield from invalid("A6", with_a_shard=File(array(shape=[0])))


def grid(shape: list[int], *boxes: tuple[Any, ...]) -> Array:
    """Element i of the array is i. Each box is (start, shape, the elements that it holds)."""
    count = shape[0] * (shape[1] if len(shape) > 1 else 1) * (shape[2] if len(shape) > 2 else 1)
    return array(data=bytes(range(count)), shape=shape).stored_as(*(box(*each) for each in boxes))


def _grids() -> Cases:
    corners = (
        ([0, 0], [1, 2], [0, 1]),
        ([0, 2], [1, 1], [2]),
        ([1, 0], [2, 2], [3, 4, 6, 7]),
        ([1, 2], [2, 1], [5, 8]),
    )
    halves = (([0], [2], [0, 1]), ([2], [2], [2, 3]))
    wide = array("", "int16", pack("int16", [1, -2, 300, -400]), [2, 2])
    columns = (box([0, n], [2, 1], pack("int16", c)) for n, c in enumerate([[1, 300], [-2, -400]]))
    in_blocks = shard(raw(b"\0\1\3"), raw(b"\4"), box={"start": [0, 0], "shape": [2, 2]})
    yield from valid(
        "shards",
        "A8 A7",
        one_whole_box=grid([2, 2], ([0, 0], [2, 2], range(4))),
        box_of_rank_0=array(data=b"\7", shape=[]).stored_as(box([], [], b"\7")),
        halves=grid([4], *halves),
        rows=grid([3, 2], ([0, 0], [1, 2], [0, 1]), ([1, 0], [2, 2], [2, 3, 4, 5])),
        columns=wide.stored_as(*columns),
        uneven_grid=grid([3, 3], *corners),
        shuffled=grid([3, 3], *(corners[i] for i in (3, 0, 2, 1))),
        blobs_backwards=File(grid([3, 3], *corners), backwards=True),
        middle_axis=grid(
            [2, 2, 2], ([0, 1, 0], [2, 1, 2], [2, 3, 6, 7]), ([0, 0, 0], [2, 1, 2], [0, 1, 4, 5])
        ),
        starts_sort_as_numbers=grid(
            [11], ([10], [1], [10]), ([2], [8], range(2, 10)), ([0], [2], [0, 1])
        ),
        block_ends_inside_a_row=grid([2, 3]).stored_as(in_blocks, box([0, 2], [2, 1], [2, 5])),
    )
    yield from invalid(
        "A7",
        start_too_short=grid([2, 2], ([0], [2, 2], range(4))),
        shape_too_long=grid([4], ([0], [4, 1], range(4))),
    )
    bricks = (([0, 0], [1, 1], [0]), ([0, 1], [1, 1], [1]), ([1, 0], [1, 2], [2, 3]))
    diagonal = (([0, 0], [1, 1], [0]), ([1, 1], [1, 1], [3]))
    yield from invalid(
        "A8",
        no_shards=array(data=b""),
        no_shards_at_rank_0=array(data=b"", shape=[]),
        start_uncovered=grid([4], halves[1]),
        end_uncovered=grid([4], halves[0]),
        gap=grid([4], ([0], [1], [0]), halves[1]),
        overlap=grid([4], ([0], [3], [0, 1, 2]), halves[1]),
        overlap_and_gap_cancel=grid([4], halves[0], ([1], [2], [1, 2])),
        past_the_end=grid([4], halves[0], ([2], [3], [2, 3, 4])),
        whole_twice=array().stored_as(shard(raw(b"\1\2\3\4")), shard(raw(b"\1\2\3\4"))),
        cell_missing=grid([3, 3], *corners[:3]),
        diagonal_twice=grid([2, 2], *diagonal, *diagonal),
        tiles_but_no_grid=grid([2, 2], *bricks),
    )
    cube = bytes(range(3 * 4 * 5))
    cells = [
        box(
            [0, row, column],
            [3, rows, columns],
            [
                cube[20 * i + 5 * j + k]
                for i in range(3)
                for j in range(row, row + rows)
                for k in range(column, column + columns)
            ],
        )
        for row, rows in ((0, 3), (3, 1))
        for column, columns in ((0, 2), (2, 3))
    ]
    yield from valid("shards", "A8", many_runs=array(data=cube, shape=[3, 4, 5]).stored_as(*cells))
    yield from invalid("A7", start_too_long=array().stored_as(box([0, 0], [4], b"1234")))
    # The corners and the last box of each row and column are those of a grid.
    corners = [box([i, j], [1, 1], b"1") for i in (0, 1) for j in (0, 1)]
    yield from invalid(
        "A8",
        one_cell_too_wide=array(shape=[2, 2]).stored_as(box([0, 0], [1, 2], b"12"), *corners[1:]),
    )


def _blocks() -> Cases:
    def noise(size: int) -> Array:
        return array(data=bytes((i * i + 7 * i) % 251 for i in range(size)), shape=[size])

    words = array("", "int16", b"\1\2\3\4", [2])
    yield from valid(
        "blocks",
        "A12 A10 A11",
        one_per_element=array().stored_as(shard(*(raw(bytes([n])) for n in (1, 2, 3, 4)))),
        uneven=array().stored_as(shard(raw(b"\1"), raw(b"\2\3\4"))),
        raw_spelt_out=array().stored_as(shard(raw(b"\1\2\3\4", encoding="raw"))),
        hash_with_a_leading_zero=next(
            array(data=bytes([n]), shape=[1]) for n in range(256) if raw(bytes([n]))["xxh3"] < "1"
        ),
        # One for each of XXH3's longer code paths.
        **{f"of_{size}_bytes": noise(size) for size in (9, 17, 129, 241, 1025)},
    )
    yield from invalid("A9", split_element=words.stored_as(shard(raw(b"\1"), raw(b"\2\3\4"))))
    yield from invalid(
        "A10",
        too_few=array(shape=[5]),
        too_many=array(shape=[3]),
        counts_elements=array(dtype="int16"),
        two_to_a_byte=array(dtype="int4", shape=[8]),
        only_the_total_is_right=grid([4], ([0], [2], [0]), ([2], [2], [1, 2, 3])),
    )
    run = bytes(13)  # as long as its own frame
    yield from invalid(
        "A11",
        stored_on_raw=File(array()).set(f"{BLOCK}.stored", 4),
        no_stored=File(array()).set(f"{BLOCK}.encoding", "zstd").listing(storage=["zstd"]),
        stored_equals_size=array(data=run, shape=[13]).stored_as(shard(zstd(run))),
        stored_above_size=array().stored_as(shard(zstd(b"\1\2\3\4"))),
    )
    two = array().stored_as(shard(raw(b"\1\2"), raw(b"\3\4")))
    packed = array(data=bytes(64), shape=[64]).stored_as(shard(zstd(bytes(64))))
    broken = array(shape=[64]).stored_as(shard(encoded(frame(runs(bytes(64)), 64), 64)))
    digest = raw(b"\1\2\3\4")["xxh3"]
    yield from invalid(
        "A12",
        one_bit=File(array()).body(64, b"\0"),
        last_byte=File(noise(1025)).body(64 + 1024, b"\xff"),
        second_block=File(two).body(67, b"\5"),
        blocks_swapped=File(two).body(64, b"\3\4\1\2"),
        second_array=File(list_of(array("0"), array("1"))).body(128, b"\0"),
        second_shard=File(grid([2], ([0], [1], [0]), ([1], [1], [1]))).body(128, b"\0"),
        hash_little_endian=File(array()).set(f"{BLOCK}.xxh3", bytes.fromhex(digest)[::-1].hex()),
        only_the_low_half_right=File(array()).set(f"{BLOCK}.xxh3", "0" * 8 + digest[8:]),
        hash_of_decoded_bytes=File(packed).set(f"{BLOCK}.xxh3", raw(bytes(64))["xxh3"]),
        before_decoding=File(broken).body(64, b"\0"),
    )


def sharding(devices: Any = (0,), spec: Any = None, **sizes: int) -> Json:
    mesh = [{"name": axis, "size": size, "type": "auto"} for axis, size in sizes.items()]
    record = {"platform": "cpu", "devices": list(devices)} | ({"mesh": mesh} if mesh else {})
    return record if spec is None else record | {"spec": spec}


def placed(record: Json, shape: Any = (4,)) -> File:
    return File(jax("", [1, 2, 3, 4], shape, committed=True, sharding=0), shardings=[record])


def _shardings() -> Cases:
    types = ("auto", "explicit", "manual")
    typed = [{"name": each, "size": 1, "type": each} for each in types]
    two = list_of(jax("0", [1], sharding=1), jax("1", [2], sharding=0), jax("2", [3], sharding=1))
    yield from valid(
        "shardings",
        "S3 S2 S5 S6",
        one_device=placed(sharding([3]) | {"platform": "gpu", "memory": "pinned_host"}),
        replicated=placed(sharding([1, 0], x=2)),
        two_axes=placed(sharding(range(4), [["y"], ["x"]], x=2, y=2), [2, 2]),
        two_axes_on_one=placed(sharding(range(4), [["y", "x"]], x=2, y=2)),
        leading_axis_whole=placed(sharding(range(2), [[], ["x"]], x=2), [1, 4]),
        axis_types=placed(sharding() | {"mesh": typed}),
        mesh_without_axes=placed(sharding(spec=[[]]) | {"mesh": []}),
        keys=File(key([2, 2], sharding=0), shardings=[sharding(range(2), [["x"]], x=2)]),
        shared_and_unused=File(two, shardings=[sharding([n]) for n in range(3)]),
    )
    yield from invalid(
        "S1",
        device=placed(sharding([0, 0], x=2)),
        axis=placed(sharding(x=1, y=1)).set("shardings.0.mesh.1.name", "x"),
        in_an_unused_sharding=File(shardings=[sharding([0, 0], x=2)]),
    )
    yield from invalid(
        "S2", no_mesh=placed(sharding([0, 1])), sum_of_sizes=placed(sharding(range(5), x=2, y=3))
    )
    yield from invalid(
        "S3",
        unknown_axis=placed(sharding(spec=[["y"]], x=1)),
        axis_twice=placed(sharding(spec=[["x"], ["x"]], x=1), [2, 2]),
        no_mesh=placed(sharding(spec=[[]])),
    )
    yield from invalid(
        "S4",
        no_shardings=jax("", [1], sharding=0),
        one_past=placed(sharding()).set("arrays.0.sharding", 1),
    )
    yield from invalid(
        "S5",
        longer_than_the_rank=placed(sharding(spec=[[], []], x=1)),
        splits_a_key=File(key(sharding=0), shardings=[sharding(range(2), [["x"]], x=2)]),
    )
    yield from invalid(
        "S6",
        one_axis=placed(sharding(range(3), [["x"]], x=3)),
        product=placed(sharding(range(4), [["x", "y"]], x=2, y=2), [2, 2]),
    )
    yield from invalid(
        "M1", axis_without_type=placed(sharding(x=1)).set("shardings.0.mesh.0.type", DROP)
    )
    yield from invalid("M2", in_a_sharding=placed(sharding() | {"host": 0}))
    yield from invalid(
        "M3",
        no_devices=placed(sharding([])),
        empty_platform=placed(sharding() | {"platform": ""}),
        null_in_a_spec=placed(sharding(spec=[None], x=1)),
    )
    yield from invalid("S3", in_an_unused_sharding=File(shardings=[sharding(spec=[["y"]], x=1)]))
