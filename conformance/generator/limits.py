"""SPEC.md: Limits. Where a file can be small, there is a case on each side of the limit."""

from .arrays import placed, sharding
from .blocks import shard, zeros
from .cases import Cases, invalid, valid
from .files import File
from .values import (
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


def cases() -> Cases:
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
