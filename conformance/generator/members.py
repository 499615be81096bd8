"""SPEC.md's tables, member by member: each with another type, and each required one left out."""

from collections.abc import Callable
from typing import Any

from .blocks import box
from .cases import Cases, invalid
from .files import DROP, File
from .values import Json, Node, array, function, list_of, var

_VALUE = None  # stands for a member that takes any value
_CLASS = {"class": "a:B"}

# For each record: the members that it requires, and those that it may have.
_NODES: dict[str, tuple[Json, Json]] = {
    "int": ({"hex": hex(2**53)}, {}),
    "complex": ({"real": "0", "imag": "0"}, {}),
    "bytes": ({"base64": ""}, {}),
    "code_points": ({"points": [0xD800]}, {}),
    **{kind: ({"items": []}, {}) for kind in ("tuple", "set", "frozenset", "dict", "ordered_dict")},
    "default_dict": ({"items": [], "factory": _VALUE}, {}),
    "namedtuple": (_CLASS | {"fields": []}, {"attributes": []}),
    "object": (
        _CLASS,
        {"base": _VALUE, "subclass": _VALUE, "aliased": False, "singleton": "A"}
        | {name: [] for name in ("fields", "attributes", "unset", "from_class", "keys")},
    ),
    "enum": (_CLASS | {"members": []}, {"bits": 0}),
    "pytree": (_CLASS | {"items": [], "aux": _VALUE}, {}),
    "custom": (_CLASS | {"version": 0, "state": _VALUE}, {}),
    "codec": ({"codec": "ref", "fields": [["value", 0]]}, {}),
    "lambda": (
        {"parameters": [], "body": {"op": "list"}},
        {"captures": [], "defaults": []},
    ),
    "closure": (
        {"site": "a:f"},
        {"alone": False}
        | {name: [] for name in ("cells", "defaults", "attributes", "unset", "imports")},
    ),
}
_SLOT = {"name": "", "dtype": "uint32", "shape": [2]}
_PROGRAM = {"name": "f", "jax": "0", "platforms": ["cpu"], "result": {"root": 0}, "module": ""}
_AXIS = {"name": "x", "size": 1, "type": "auto"}
_SHARDING = {"platform": "cpu", "devices": [0]}


def _of_another_type(sample: Any) -> Any:
    """What a lenient parser is the likeliest to let by."""
    return {bool: 0, int: "1", str: 1, list: {}, dict: [], type(_VALUE): []}[type(sample)]


def _faults(
    record: str, make: Callable[[Json], Any], required: Json, optional: Json, rules: str = "G1 G1"
) -> Cases:
    """`make` puts a record in a file. `rules` are those for a missing member and a wrong type."""
    missing, mistyped = rules.split()
    for member in required:
        rest = {name: value for name, value in required.items() if name != member}
        yield from invalid(missing, **{f"{record}_lacks_{member}": make(rest)})
    for member, sample in (required | optional).items():
        wrong = required | {member: _of_another_type(sample)}
        yield from invalid(mistyped, **{f"{record}_mistyped_{member}": make(wrong)})


def _node_maker(kind: str) -> Callable[[Json], Node]:
    # A fingerprint keeps G13, whatever becomes of `alone`.
    constant = {"fingerprint": "0" * 16} if kind == "closure" else {}
    return lambda members: list_of(Node(kind=kind, **constant, **members))


def _with_program(program: Json) -> File:
    return File(programs=[_PROGRAM]).set("graph.programs.0", program)


def _boxed(record: Any) -> File:
    file = File(array().stored_as(box([0], [4], b"\1\2\3\4")))
    return file.set("arrays.0.shards.0.box", record)


def cases() -> Cases:
    for kind, (required, optional) in _NODES.items():
        yield from _faults(kind, _node_maker(kind), required, optional)
    yield from _faults(
        "parameter",
        lambda record: Node(kind="lambda", parameters=[record], body={"op": "list"}),
        {"name": "x", "kind": "positional"},
        {},
    )
    yield from _faults("expression", function, {"op": "list"}, {"args": [], "names": []})
    yield from invalid(
        "G1",
        programs_not_a_list=File().listing(graph=["programs"]).set("graph.programs", {}),
        binds_an_empty_name=function({"op": "lambda", "args": [var("x")], "names": [""]}),
    )

    lists: Json = {name: [] for name in ("weights", "parameters", "inputs", "outputs")}
    yield from _faults("program", _with_program, _PROGRAM, lists, "R1 R1")
    yield from _faults(
        "slot",
        lambda slot: _with_program(_PROGRAM | {"inputs": [slot]}),
        _SLOT,
        {"prng": "rbg"},
        "R1 R1",
    )
    yield from _faults(
        "result",
        lambda result: _with_program(_PROGRAM | {"result": result}),
        {"root": _VALUE},
        {"nodes": [], "names": []},
        "R1 R1",
    )

    yield from _faults("box", _boxed, {"start": [0], "shape": [4]}, {}, "M1 M3")
    yield from _faults(
        "sharding",
        lambda record: File(shardings=[record]),
        _SHARDING,
        {"memory": "device", "mesh": [], "spec": []},
        "M1 M3",
    )
    yield from _faults(
        "axis", lambda axis: File(shardings=[_SHARDING | {"mesh": [axis]}]), _AXIS, {}, "M1 M3"
    )
    yield from invalid("M1", parts_lack_sizes=File(parts=1).set("parts.sizes", DROP))
    yield from invalid(
        "M3",
        path_number=File(list_of(array("0"))).set("arrays.0.path", 0),
        committed_zero=array(committed=0),
        big_endian_zero=array(big_endian=0),
        metrics_list=File(step={"number": 0, "metrics": []}),
        graph_features_object=File().set("features", {"graph": {}}),
        metadata_fraction=File(metadata=1.5),
    )
    hashed = File(array())
    block = hashed.manifest["arrays"][0]["shards"][0]["blocks"][0]
    block["xxh3"] = [block["xxh3"]]
    yield from invalid(
        "M3",
        hash_in_a_list=hashed,
        features_list=File().set("features", []),
        second_library_number=File(libraries={"a": "1", "b": 2}),
    )
    yield from invalid(
        "G1",
        entry_is_a_string=Node(kind="dict", items=["ab"]),
        point_negative=Node(kind="code_points", points=[0xD800, -1]),
        point_is_a_string=Node(kind="code_points", points=[0xD800, "1"]),
    )
    yield from invalid("V1", array_index_as_a_string=File(array()).set("graph.root.array", "0"))
