"""SPEC.md: how programs and a source stand beside the tree, and what they share with it."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .programs import file_with_program, slot
from .values import Json, codec, cycle, dict_of, instance, list_of, name

_SOURCE = {"modules": [["a", ""]]}


def _result_of(only_node: Json, **members: Any) -> File:
    return file_with_program(result={"root": {"node": 0}, "nodes": [only_node]} | members)


def _made(base: Any, members: Any = None) -> Any:
    return codec("made_subclass", base=base, name="Made", members=members or dict_of())


def cases() -> Cases:
    yield from _results()
    yield from _sources()
    yield from _behaviour()


def _results() -> Cases:
    named = file_with_program(result={"root": name("a:b"), "names": ["a:b"]})
    yield from invalid("N2 R6", name_of_a_result=named.set("names", ["a:b"]))
    yield from invalid("V2 R6", in_a_result=file_with_program(result={"root": {"float": "+1"}}))
    yield from invalid("Y1 R6", in_a_result=_result_of({"kind": "tuple", "items": [{"node": 0}]}))
    yield from invalid("G5 R6", in_a_result=_result_of({"kind": "set", "items": [1, 1]}))
    large = _result_of({"kind": "int", "hex": "0x@1@"}).expanding(("f", 2**18 + 1))
    yield from invalid("Z10 R6", in_a_result=large)
    weight = file_with_program(weights=[["w", 0]]).set("graph.root", None)
    yield from invalid("G4", array_that_is_only_a_weight=weight)
    high = file_with_program(outputs=[slot("", *[1] * 33)], result={"root": {"array": 0}})
    yield from invalid("Z16", rank_of_an_output=high)


def _sources() -> Cases:
    yield from valid(
        "source",
        "O1",
        no_values=File(source=_SOURCE).set("graph.source.values", []),
        equal_values=File(source=_SOURCE | {"values": ["AAAA", "", "AAAA"]}),
        modules_keep_their_order=File(source={"modules": [["b.c", "\ufeff\r\n"], ["a", " "]]}),
    )
    yield from invalid(
        "O1",
        without_modules=File(source={"values": []}),
        modules_as_an_object=File(source={"modules": {"a": ""}}),
        module_of_three=File(source={"modules": [["a", "", ""]]}),
    )
    in_a_result = file_with_program(result={"root": None, "source": _SOURCE})
    yield from invalid("R1", source_in_a_result=in_a_result)


def _behaviour() -> Cases:
    thing = name("app:Thing")
    defaults = file_with_program(inputs=[slot("x")])
    defaults.set("graph.programs.0.checks", []).set("graph.programs.0.inputs.0.weak", False)
    yield from valid(
        "features",
        "F2 F5",
        behaviour_defaults_spelt_out=defaults.listing(graph=["programs", "extended_behaviour"]),
    )
    module = {"kind": "codec", "codec": "module", "fields": [["name", "jax.numpy"]]}
    yield from invalid(
        "F5",
        weak_input=file_with_program(inputs=[slot("x", weak=True)]).listing(graph=["programs"]),
        behaviour_in_a_result=_result_of(module).listing(graph=["programs", "codecs"]),
    )
    mixed = _made(codec("subscripted_class", base=_made(thing), argument=1))
    yield from valid("extended", "G18", mixed_derivations=instance(subclass=mixed))
    yield from invalid("K2", behaviour_out_of_order=codec("member", name="get", holder="a"))
    yield from invalid("Y2", made_subclass=cycle(list_of(), lambda outer: _made(thing, outer)))
