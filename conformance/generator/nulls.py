"""SPEC.md: `null` never means absent, though many decoders read it so into an optional member."""

from collections.abc import Callable

from .arrays import sharding
from .cases import Cases, invalid
from .files import File
from .objects import enum
from .programs import file_with_program, slot
from .values import array, closure, function, instance, op


def _nulls(rule: str, record: str, make: Callable[[], File], where: str, members: str) -> Cases:
    for member in members.split():
        file = make().set(f"{where}.{member}".lstrip("."), None)
        yield from invalid(rule, **{f"{record}_with_null_{member}": file})


def cases() -> Cases:
    def one_array() -> File:
        return File(array())

    def one_input() -> File:
        return file_with_program(inputs=[slot("x")])

    def one_lambda() -> File:
        return File(function(op("list")))

    shard, node, program = "arrays.0.shards.0", "graph.nodes.0", "graph.programs.0"
    yield from _nulls("M3", "manifest", File, "", "arrays names shardings libraries step parts")
    yield from _nulls("M3", "features", File, "features", "storage graph")
    yield from _nulls("M3", "step", lambda: File(step={"number": 0}), "step", "number metrics")
    yield from _nulls("M3", "libraries", lambda: File(libraries={}), "libraries", "jax")
    yield from _nulls("M3", "array", one_array, "arrays.0", "weak prng")
    yield from _nulls("M3", "shard", one_array, shard, "box part")
    yield from _nulls("M3", "block", one_array, f"{shard}.blocks.0", "encoding stored")
    yield from _nulls(
        "M3", "sharding", lambda: File(shardings=[sharding()]), "shardings.0", "memory mesh spec"
    )
    yield from _nulls("G1", "object", lambda: File(instance()), node, "fields through aliased")
    yield from _nulls("G1", "enum", lambda: File(enum()), node, "bits")
    yield from _nulls("G1", "closure", lambda: File(closure()), node, "fingerprint cells")
    yield from _nulls("G1", "expression", one_lambda, f"{node}.body", "args name names")
    yield from _nulls("R1", "program", file_with_program, program, "gradient checks")
    yield from _nulls("R1", "slot", one_input, f"{program}.inputs.0", "prng weak")
    yield from _nulls(
        "O1", "source", lambda: File(source={"modules": [["a", ""]]}), "graph.source", "values"
    )
