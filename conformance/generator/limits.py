"""SPEC.md: Limits. Where a file can be small, there is a case on each side of the limit."""

from typing import Any

from .arrays import placed, sharding
from .blocks import encoded, shard, zeros
from .cases import Cases, invalid, valid
from .files import File
from .values import (
    Array,
    Node,
    array,
    codec,
    dict_of,
    doubled,
    fields,
    function,
    list_of,
    nested,
    node,
    op,
    tuple_of,
    var,
)

_BLOCK = 64 << 20


def _metadata(depth: int) -> File:
    return File(metadata={"m": nested(lambda inner: [inner], 0, depth - 1)})


def _mesh(axes: int) -> File:
    return placed(sharding(**{f"a{n}": 1 for n in range(axes)}))


def _digits(count: int) -> File:
    return File(node("int", hex="-0x@1@")).expanding(("f", count))


def _negated(depth: int) -> File:
    return File(function(nested(lambda inner: op("neg", inner), var("x"), depth - 1)))


def _markers(file: File, index: int) -> File:
    """The last node is a list. Its items become @1@, which are nodes that follow it as @2@."""
    return file.set(f"graph.nodes.{index}.items", ["?"]).replace(b'"?"]}', b"@1@null]}@2@")


def _tuples_that_point_back(count: int) -> Node:
    """The walk meets each tuple through a function of the one before, which it holds twice."""
    tuples = [tuple_of() for _ in range(count)]
    for index, each in enumerate(tuples):
        following = fields(next=tuples[index + 1]) if index + 1 < count else []
        link = function(var("x"), **({"captures": following} if following else {}))
        each["items"] = [*tuples[max(index - 1, 0) : index] * 2, link]
    return tuples[0]


def _copies(count: int) -> File:
    data = node("bytes", base64="@1@")
    copies = (codec("bytearray", data=data) for _ in range(count))
    return File(list_of(*copies)).expanding(("A", 2**20))


def of_size(size: int) -> Node:
    """A tuple of that size, made of few nodes."""
    chain = [tuple_of()]
    while 2 ** (len(chain) + 1) - 1 <= size:
        chain.append(tuple_of(chain[-1], chain[-1]))
    items = []
    for level in reversed(range(len(chain))):
        times, size = divmod(size, 2 ** (level + 1) - 1)
        items += [chain[level]] * times
    return tuple_of(*items)


def _ndarrays(count: int, field: Node) -> Node:
    """Codecs that use one list four times each."""
    names = ("dtype", "shape", "data", "scalar")
    return list_of(*(codec("ndarray", **dict.fromkeys(names, field)) for _ in range(count)))


def _copy_limits() -> Cases:
    def mebibytes(count: int, wrap: Any, *more: Any) -> File:
        data = node("bytes", base64="@1@")
        return File(wrap(list_of(*[data] * count, *more))).expanding(("A", 2**20))

    def path(text: Node) -> Node:
        return codec("path", flavour=None, text=text)

    def treedef(size: int) -> Node:
        return codec("treedef", type=None, aux=of_size(size - 4), children=None, fields=None)

    points = list_of(*[node("code_points", points=[0xD800, "?"])] * 64)
    yield from valid(
        "limits",
        "Z14",
        copies=mebibytes(256, path, 7),
        copies_count_code_points=File(_ndarrays(64, list_of("@1@"))).expanding(
            ("\U0001f600", 2**20)
        ),
        other_codecs_copy_nothing=mebibytes(257, lambda items: codec("ref", value=items)),
        treedef=treedef(2**25),
    )
    yield from invalid(
        "Z14",
        by_one_character=mebibytes(256, path, "x"),
        code_points=File(_ndarrays(17, points)).replace(b',"?"', b"@1@").expanding((",0", 2**16)),
        two_treedefs=codec("treedef", type=treedef(2**24 - 1), aux=0, children=0, fields=0),
    )


def _damaged(*sizes: int) -> Array:
    """Blocks that store one byte each, and fail their hashes."""
    blocks = (encoded(b"?", size) | {"xxh3": "0" * 16} for size in sizes)
    return array(shape=[sum(sizes)]).stored_as(shard(*blocks))


def _paths_of(total: int) -> File:
    """255 nodes below a long key, and an array whose path makes up the total."""
    key_length = 2**20 - 4
    below = list_of(*(node("marker") for _ in range(255)))
    rest = "a" * (total - 256 * key_length - sum(len(f".{index}") for index in range(255)))
    return File(dict_of(("@1@", below), (rest, array(rest)))).expanding(("k", key_length))


def _limits_of_large_values() -> Cases:
    """The value at such a limit is too large for a case, so the file has a later fault instead."""
    yield from invalid("A12 Z4", in_a_block_of_64_mib=File(_damaged(_BLOCK)).for_a_full_check())
    at_the_limit = _damaged(*[_BLOCK] * 4, 5 * 256)
    yield from invalid("A12 Z5", at_the_most_expansion=File(at_the_limit).for_a_full_check())
    yield from invalid("A12 Z12", with_the_longest_paths=_paths_of(2**28).body(64, b"?"))
    yield from invalid("Z12", one_over=_paths_of(2**28 + 1))
    blocks = [zeros(_BLOCK) for _ in range(4)]
    stored = sum(block["stored"] for block in blocks)
    candidates = (zeros(256 * total + 1) for total in range(stored, 2 * stored))
    last = next(each for each in candidates if each["size"] == 256 * (stored + each["stored"]) + 1)
    one_over = array(shape=[4 * _BLOCK + last["size"]]).stored_as(shard(*blocks, last))
    yield from invalid("Z5", one_over=one_over)


def _last_tuple_in_a_set(count: int) -> Node:
    """The set's item is small in the walk, and has the size 2 ** (count + 1) - 3 under Z13."""
    first = last = _tuples_that_point_back(count)
    while "captures" in last["items"][-1]:
        last = last["items"][-1]["captures"][0][1]
    return list_of(first, node("set", items=[last]))


def cases() -> Cases:
    yield from _copy_limits()
    yield from _limits_of_large_values()
    yield from valid("limits", "Z13", keys_of_a_mutable_node=_last_tuple_in_a_set(21))
    yield from invalid("Z13", keys_of_a_mutable_node=_last_tuple_in_a_set(22))
    yield from valid(
        "limits",
        "Z8",
        integer_rounds_down=list_of(of_size(2**25 - 3), node("int", hex=hex(2**112))),
    )
    link = ('{"kind":"list","items":[{"node":#}]},', 50_000)
    deep = File(node("marker")).replace(b'"nodes":[', b'"nodes":[@1@').expanding(link)
    yield from invalid("Z7", past_any_stack=deep)
    objects = nested(lambda inner: {"m": inner}, {}, 64)
    endless = File(metadata={"m": "?"}).replace(b'"?"', b"@1@0@2@")
    yield from invalid(
        "Z1",
        objects=File(metadata=objects),
        objects_past_any_stack=endless.expanding(('{"m":', 200_000), ("}", 200_000)),
    )
    half, quarter = doubled(24), doubled(20)
    yield from valid("limits", "Z1", metadata_depth=_metadata(64))
    yield from invalid(
        "Z1",
        one_over=_metadata(65),
        past_any_stack=File(metadata={"m": "?"})
        .replace(b'"?"', b"@1@@2@")
        .expanding(("[", 200_000), ("]", 200_000)),
    )
    yield from valid("limits", "Z2", rank=array(shape=[1] * 31 + [4]), mesh_axes=_mesh(32))
    yield from invalid("Z2", rank=array(shape=[1] * 32 + [4]), mesh_axes=_mesh(33))
    yield from valid("limits", "Z3", extents=array(data=b"", shape=[0, 2**53 - 1]))
    yield from invalid(
        "Z3",
        element_size=array("", "int16", b"", [0, 2**52]),
        product_wraps_64_bits=array(data=b"", shape=[2**32, 2**32, 0]),
    )
    yield from invalid("Z4", one_over=array(shape=[_BLOCK + 1]).stored_as(shard(zeros(_BLOCK + 1))))
    bomb = array(shape=[5 * _BLOCK]).stored_as(shard(*(zeros(_BLOCK) for _ in range(5))))
    yield from invalid("Z5", zeros=bomb)
    many = (('{"node":#},', 2**22), (',{"kind":"marker"}', 2**22))
    yield from invalid("Z6", one_over=_markers(File(list_of()), 0).expanding(*many, large=True))
    yield from valid("limits", "Z7", depth=nested(list_of, None, 1000))
    chain = nested(list_of, None, 999)
    yield from invalid(
        "Z7", one_over=nested(list_of, None, 1001), by_a_shared_node=list_of(chain, list_of(chain))
    )
    yield from valid("limits", "Z8", size=list_of(half, 0))
    yield from invalid(
        "Z8",
        one_over=list_of(half, 0, 0),
        by_an_integer=list_of(half, node("int", hex=hex(2**53))),
        past_64_bits=doubled(70),
    )
    yield from valid("limits", "Z9", keys=dict_of((tuple_of(doubled(21), 0), 1)))
    yield from invalid(
        "Z9",
        one_over=dict_of((tuple_of(doubled(21), 0, 0), 1)),
        at_each_use=list_of(*(node("set", items=[quarter]) for _ in range(3))),
    )
    yield from valid("limits", "Z10", digits=_digits(2**18))
    yield from invalid("Z10", one_over=_digits(2**18 + 1))
    yield from valid("limits", "Z11", expression_depth=_negated(64))
    yield from invalid("Z11", one_over=_negated(65))
    below = list_of(*(node("marker") for _ in range(256)))
    yield from invalid("Z12", long_key=File(dict_of(("@1@", below))).expanding(("k", 2**20)))
    yield from valid("limits", "Z13", behind_functions=_tuples_that_point_back(23))
    yield from invalid("Z13", behind_functions=_tuples_that_point_back(25))
    inner = codec("treedef", type=None, aux=doubled(23), children=tuple_of(), fields=None)
    outer = codec("treedef", type=None, aux=None, children=tuple_of(inner), fields=None)
    yield from invalid("Z14", one_over=_copies(257), treedefs=outer)
