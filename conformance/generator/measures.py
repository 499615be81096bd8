"""SPEC.md: what Limits counts towards a depth or a size, and which nodes are mutable."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .limits import of_size
from .objects import pytree
from .values import (
    Node,
    array,
    cycle,
    dict_of,
    doubled,
    instance,
    list_of,
    nested,
    node,
)

_LIST = '{"kind":"list","items":[{"node":#}]},'
_FACTORY = '{"kind":"default_dict","items":[],"factory":{"node":#}},'


def cases() -> Cases:
    yield from _depths()
    yield from _sizes()
    yield from _mutable_nodes()


def _chain(link: str, links: int, last: Node) -> File:
    return File(last).replace(b'"nodes":[', b'"nodes":[@1@').expanding((link, links))


def _depths() -> Cases:
    yield from valid(
        "limits",
        "Z7",
        open_node_has_no_depth=_chain(_LIST, 999, list_of({"node": 0})),
        array_has_no_depth=_chain(_LIST, 999, list_of(array(".".join("0" * 1000)))),
    )
    yield from invalid(
        "Z7",
        by_a_node_without_values=_chain(_LIST, 1000, node("bytes", base64="")),
        through_factories=_chain(_FACTORY, 1000, list_of()),
    )
    yield from valid(
        "limits",
        "Z1",
        brackets_in_a_string=File(metadata={"m": '"' + "[" * 65}),
        lists_side_by_side=File(metadata={"m": [[]] * 65}),
    )
    empty_inside = nested(lambda inner: [inner], [], 63)
    yield from invalid("Z1", by_an_empty_list=File(metadata={"m": empty_inside}))
    unsigned = File(node("int", hex="0x@1@")).expanding(("f", 2**18 + 1))
    yield from invalid("Z10", without_a_sign=unsigned)


def _sizes() -> Cases:
    two_short = doubled(24)
    loop = list_of()
    loop["items"] = [two_short, loop]
    no_values = (node("code_points", points=[0xD800]), node("bytes", base64="A" * 16), array("3"))
    yield from valid(
        "limits",
        "Z8 Z9",
        mapped_value_is_no_key=dict_of(a=two_short),
        open_node_has_no_size=loop,
        contents_have_no_size=list_of(of_size(2**25 - 4), *no_values),
    )
    yield from invalid(
        "Z8",
        by_a_key_and_a_factory=node("default_dict", items=[("a", two_short)], factory=None),
        by_the_sign_of_an_integer=list_of(of_size(2**25 - 3), node("int", hex=hex(-(2**112)))),
    )
    one_over = of_size(2**22 + 1)
    yield from invalid(
        "Z9", in_a_frozenset=node("frozenset", items=[one_over]), in_a_pytree=pytree((one_over, 1))
    )


def _mutable_nodes() -> Cases:
    def holding_itself(base: Any) -> Node:
        return cycle(instance(base=base), member="attributes")

    own_factory = node("default_dict", items=[])
    own_factory["factory"] = own_factory
    yield from valid(
        "cycles",
        "Y1",
        ordered_dict=cycle(node("ordered_dict"), lambda outer: ("a", outer)),
        default_dict=own_factory,
        object_with_a_list_base=holding_itself(list_of()),
        object_with_a_set_base=holding_itself(node("set", items=[])),
        object_with_an_ordered_base=holding_itself(node("ordered_dict", items=[])),
    )
    yield from invalid(
        "Y1",
        object_with_a_frozenset_base=holding_itself(node("frozenset", items=[])),
        object_with_a_skipped_base=holding_itself(node("skipped")),
        object_with_an_object_base=holding_itself(instance()),
    )
