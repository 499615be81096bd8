"""SPEC.md: the features `programs`, `jaxprs` and `exported`. A reader never parses a module."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import DROP, File
from .values import Json, Node, array, codec, cycle, dict_of, list_of, name, node, tuple_of

MODULE = "bW9kdWxl"
OUTPUT = {"array": 0}


def cases() -> Cases:
    yield from _programs()
    yield from _faults()
    yield from _codecs()


def slot(text: str = "", *shape: Any, **members: Any) -> Json:
    return {"name": text, "dtype": "float32", "shape": shape} | members


def _program(**members: Any) -> Json:
    least = {"name": "f", "jax": "0.10.2", "platforms": ["cpu"], "result": {"root": None}}
    return least | {"module": MODULE} | members


def file_with_program(**members: Any) -> File:
    return File(array(), programs=[_program(**members)])


def _instance_result() -> Json:
    instance = {"kind": "object", "class": "app:Output", "fields": [["y", OUTPUT]]}
    result = {"root": {"node": 0}, "nodes": [instance], "names": ["app:Output"]}
    return {"outputs": [slot("y")], "result": result}


def _many(count: int) -> File:
    numbered = '{"name":"p#","jax":"0","platforms":["cpu"],"result":{"root":null},"module":""},'
    return (
        file_with_program()
        .replace(b'"programs":[', b'"programs":[@1@')
        .expanding((numbered, count - 1))
    )


def _programs() -> Cases:
    # The generator numbers `a.0` last and a walk meets it first, so a writer must keep the indices.
    tree = dict_of(a=list_of(array("a.0")), b=array("b", data=b"\5\6\7\0"))
    predict = _program(
        platforms=["cpu", "cuda", "tpu"],
        weights=[["a.0", 1], ["b", 0]],
        parameters=["x", "key"],
        inputs=[slot("x", "batch", 3), slot("key", 2, dtype="uint32", prng="threefry2x32")],
        outputs=[slot("", "2*batch")],
        result={"root": OUTPUT},
        gradient=MODULE,
    )
    yield from valid(
        "programs",
        "R1 R2 R3 R4 R5 R6 Z16",
        least=file_with_program(),
        two_over_shared_weights=File(
            tree, programs=[predict, _program(name="g", weights=[["b", 0]])]
        ),
        instance_as_result=file_with_program(**_instance_result()),
        most=_many(1024),
        highest_rank=file_with_program(inputs=[slot("x", *[1] * 32)]),
    )
    yield from valid(
        "features",
        "F2 F5",
        unused_jaxprs=File(1).listing(graph=["jaxprs"]),
        unused_exported=File(1).listing(graph=["exported"]),
        unused_programs=File(1).listing(graph=["programs"]).set("graph.programs", []),
    )


def _faults() -> Cases:
    yield from invalid(
        "R1",
        no_module=file_with_program().set("graph.programs.0.module", DROP),
        unknown_member=file_with_program(source="model.py"),
        no_platform=file_with_program(platforms=[]),
        module_not_base64=file_with_program(module="bW9"),
        gradient_not_canonical=file_with_program(gradient="QR=="),
        negative_extent=file_with_program(inputs=[slot("x", -1)]),
        unknown_dtype=file_with_program(inputs=[slot("x", dtype="float")]),
        programs_in_a_result=file_with_program(result={"root": None, "programs": []}),
    )
    yield from invalid("R2", repeated=File(1, programs=[_program(), _program()]))
    yield from invalid(
        "R3",
        platform=file_with_program(platforms=["cpu", "cpu"]),
        parameter=file_with_program(parameters=["x", "x"]),
        weight=file_with_program(weights=[["w", 0], ["w", 0]]),
        input=file_with_program(inputs=[slot("x"), slot("x")]),
        output=file_with_program(
            outputs=[slot(), slot()],
            result={
                "root": {"node": 0},
                "nodes": [{"kind": "list", "items": [OUTPUT, {"array": 1}]}],
            },
        ),
    )
    yield from invalid("R4", past_the_end=file_with_program(weights=[["w", 1]]))
    yield from invalid(
        "R5",
        float_keys=file_with_program(inputs=[slot("key", 2, prng="rbg")]),
        in_an_output=file_with_program(outputs=[slot("", 2, prng="rbg")], result={"root": OUTPUT}),
        scalar_keys=file_with_program(inputs=[slot("key", dtype="uint32", prng="rbg")]),
    )
    yield from invalid(
        "R6",
        array_of_the_file=file_with_program(result={"root": OUTPUT}),
        unused_output=file_with_program(outputs=[slot()]),
        unlisted_name=file_with_program(result={"root": name("app:Output")}),
    )
    yield from invalid(
        "Z16", rank=file_with_program(inputs=[slot("x", *[1] * 33)]), programs=_many(1025)
    )
    yield from invalid(
        "F5",
        programs=file_with_program().listing(),
        objects_in_a_result=file_with_program(**_instance_result()).listing(graph=["programs"]),
        jaxprs=File(_jaxpr()).listing(graph=["codecs"]),
        jaxprs_without_codecs=File(_jaxpr()).listing(graph=["jaxprs"]),
        exported_without_codecs=File(_exported()).listing(graph=["exported", "objects"]),
        exported=File(_exported()).listing(graph=["codecs", "objects"]),
    )


def _jaxpr(consts: Any = None) -> Node:
    """`lambda c, x: c * x`."""
    scalar = tuple_of("float32", tuple_of(), False)
    equation = tuple_of("mul", tuple_of(0, 1), tuple_of(tuple_of("out_dtype", None)), 1)
    body = tuple_of(tuple_of(scalar, scalar), tuple_of(equation), tuple_of(2), tuple_of(scalar))
    return codec("jaxpr", body=body, constants=1, consts=consts, jax="0.10.2")


def _leaf() -> Node:
    return codec("treedef", type=None, aux=None, children=tuple_of(), fields=None)


def _exported() -> Node:
    members = {"class": name("jax.export:Exported"), "data": node("bytes", base64=MODULE)}
    return codec("exported", **members, in_tree=_leaf(), out_tree=_leaf())


def _codecs() -> Cases:
    trees = {"in_tree": _leaf(), "out_tree": _leaf()}
    residuals = tuple_of(array("residuals.0"))
    yield from valid(
        "codecs",
        "K1 K2",
        jaxpr=_jaxpr(tuple_of(array("consts.0", "float32", b"\0\0\0\x40", ()))),
        linear_map=codec("linear_map", residuals=residuals, jaxpr=_jaxpr(), **trees),
        exported=_exported(),
    )
    yield from invalid(
        "K2", jaxpr_without_version=codec("jaxpr", body=None, constants=0, consts=None)
    )
    yield from invalid("Y2", jaxpr=cycle(list_of(), _jaxpr))
