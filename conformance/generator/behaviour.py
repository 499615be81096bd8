"""SPEC.md: the feature `extended_behaviour`, and the hints about views and plain classes."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .programs import OUTPUT, file_with_program, slot
from .values import Node, array, codec, cycle, dict_of, list_of, name, node, tuple_of

THING = name("app:Thing")


def cases() -> Cases:
    yield from _codecs()
    yield from _programs()
    yield from _hints()


def _reduction(state: Any = None) -> Node:
    steps = {"keywords": dict_of(), "state": state, "items": list_of(), "pairs": dict_of()}
    return codec("reduction", **{"class": THING}, maker="own restore", args=tuple_of(1), **steps)


def _partial(args: Any) -> Node:
    rest = {"args": args, "keywords": dict_of(), "attributes": tuple_of()}
    return codec("partial_subclass", **{"class": THING}, func=name("jax.nn:relu"), **rest)


def _made(base: Any) -> Node:
    return codec("made_subclass", base=base, name="tool:Thing", members=dict_of(size=1))


def _codecs() -> Cases:
    nothing = tuple_of(*(tuple_of() for _ in range(4)))
    module = codec("module", name="jax.numpy")
    every = [
        _reduction(dict_of(w=array("state.w"))),
        codec("iterator", type="items", source=list_of(array("source.0")), position=1),
        codec("member", holder=dict_of(a=1), name="get"),
        module,
        _partial(tuple_of(1)),
        codec("array_annotation", dtype="Float", array_type=None, shape="n ..."),
        _made(THING),
        codec("jaxpr_with_contexts", body=nothing, constants=0, consts=None, jax="0.10.2"),
    ]
    yield from valid("codecs", "K2 K1", **{each["codec"]: each for each in every})
    yield from invalid("K2", member_without_name=codec("member", holder="a"))
    yield from invalid(
        "F5",
        extended_behaviour=File(module).listing(graph=["codecs", "extended_codecs"]),
        extended_behaviour_without_codecs=File(module).listing(graph=["extended_behaviour"]),
    )
    yield from valid(
        "cycles",
        "Y1 Y2",
        member=cycle(list_of(), lambda outer: codec("member", holder=outer, name="append")),
        partial_subclass=cycle(list_of(), _partial),
    )
    yield from invalid(
        "Y2",
        reduction=cycle(list_of(), _reduction),
        iterator=cycle(
            list_of(), lambda of: codec("iterator", type="items", source=of, position=0)
        ),
    )

    def instance_of(subclass: Node) -> Node:
        return node("object", **{"class": "app:Thing"}, subclass=subclass)

    yield from valid("extended", "G18", made_subclass=instance_of(_made(THING)))
    other = list_of(THING, instance_of(_made(name("app:Other"))))
    yield from invalid("G18", made_from_another_class=other)


def _programs() -> Cases:
    weak = {"outputs": [slot(weak=True)], "result": {"root": OUTPUT}}
    yield from valid(
        "programs",
        "R1 F5",
        checks=file_with_program(checks=["negative", "", "negative"]),
        weak_output=file_with_program(**weak),
    )
    yield from invalid(
        "R1",
        check_that_is_a_number=file_with_program(checks=[1]),
        weak_that_is_a_number=file_with_program(inputs=[slot("x", weak=1)]),
    )
    yield from invalid(
        "F5",
        checks=file_with_program(checks=["negative"]).listing(graph=["programs"]),
        weak_output=file_with_program(**weak).listing(graph=["programs"]),
    )


def _hints() -> Cases:
    tree = dict_of(all=array("all"), part=array("part", data=b"\2\3", shape=(2,)))
    yield from valid(
        "libraries",
        "M2",
        views=File(tree, libraries={"@views": '[["part","all","C",1,[1],true]]'}),
        hints_of_no_form=File(tree, libraries={"@views": "[", "@classes": "1"}),
    )
