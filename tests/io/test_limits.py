"""Past a limit comes a quick refusal, under a cap on memory and time. Also its own worker."""

import contextlib
import fractions
import functools
import io
import json
import os
import resource
import sys
import tracemalloc
import typing
from pathlib import Path

import jax
import numpy as np
import pytest
from support import bombs, scenarios
from support.bombs import array_file, chain, codec, file_of, holding, nested_text, with_text

import pyjaxckpt as ckpt
from fuzz.seeds import Layer
from pyjaxckpt._cli.main import main
from pyjaxckpt._format import container, limits

pytestmark = pytest.mark.core

MIB = 1 << 20
CAP_BYTES, CAP_CPU_SECONDS = 1024 * MIB, 30
IN_METADATA = file_of(chain(1), metadata={"a": "HERE"})
AS_BODY = file_of([bombs.function("HERE")])
LAYER = f"{Layer.__module__}:Layer"
NEGATION = '{"op":"neg","args":[', '{"op":"tuple"}', "]}"


def with_shape(name, **fields):
    """A codec whose shape has hundreds of axes, each of a million bits."""
    nodes = [codec("dtype", description="uint8"), holding("tuple", *[3] * 500), bombs.HUGE_INT]
    return file_of([codec(name, **fields), *nodes])


def of_a_layer(root, *more):
    """JAX would read past the end of a registered dataclass's children."""
    return file_of([root, {"kind": "tuple", "items": ["a"]}, *more], names=[LAYER])


def with_long_paths():
    links = [{"kind": "dict", "items": [["k" * 2000, {"node": i + 1}]]} for i in range(900)]
    return file_of([*links, {"kind": "marker"}])


# Every reader refuses these, with this code.
INVALID = {
    "huge_shape": (lambda: array_file([2**40, 2**40]), "limit"),
    "shape_without_bytes": (lambda: array_file([2**40]), "array"),
    "block_without_bytes": (lambda: array_file([60 * MIB], size=60 * MIB), "layout"),
    "huge_block": (lambda: array_file([2**40], size=2**40), "limit"),
    "high_rank": (lambda: array_file([1] * 100_000), "limit"),
    "compression_bomb": (lambda: bombs.zeros_file(64 * MIB, 64 * MIB, 1000), "limit"),
    "nested_metadata": (lambda: with_text(IN_METADATA, nested_text("[", "", "]", 64)), "limit"),
    "nested_lists": (lambda: with_text(IN_METADATA, nested_text("[", "", "]")), "limit"),
    "nested_objects": (lambda: with_text(IN_METADATA, nested_text('{"a":', "1", "}")), "limit"),
    "long_number": (lambda: with_text(IN_METADATA, b"9" * 5_000_000), "json"),
    "very_nested_expression": (lambda: with_text(AS_BODY, nested_text(*NEGATION)), "limit"),
}
# All that read the graph refuse these.
INVALID_GRAPHS = {
    "nested_expression": lambda: with_text(AS_BODY, nested_text(*NEGATION, 64)),
    "long_chain": lambda: file_of(chain(30_000)),
    "long_cycle": lambda: file_of([*chain(30_000)[:-1], holding("list", 0)]),
    "doubling_lists": lambda: file_of(chain(200, width=2)),
    "doubling_key": lambda: file_of([holding("set", 1), *chain(24, "tuple", 2, first=1)]),
    "doubling_key_on_a_cycle": lambda: bombs.tuples_behind_functions(60, 2),
    "deep_key_on_a_cycle": lambda: bombs.tuples_behind_functions(400, 1, runs=5),
    "huge_integer": lambda: file_of([{"kind": "int", "hex": "0x" + "f" * (2**18 + 1)}]),
    "copies_of_bytes": bombs.copies_of_shared_bytes,
    "copies_of_text": bombs.copies_of_shared_text,
    "copies_of_a_treedef": bombs.copies_of_a_treedef,
}
# These get further. `load` gives this code, or None if it works.
COSTLY = {
    "frame_larger_than_its_block": (lambda: bombs.zeros_file(MIB, 1200 * MIB, 1), "encoding"),
    "frame_with_no_size": (
        lambda: bombs.zeros_file(MIB, 64 * MIB, 1, write_content_size=False),
        "encoding",
    ),
    "colliding_keys": (bombs.colliding_set, "limit"),
    "huge_extents_of_an_array": (
        lambda: with_shape("ndarray", dtype={"node": 1}, shape={"node": 2}, data=0, scalar=False),
        "rebuild",
    ),
    "huge_extents_of_a_mesh": (
        lambda: with_shape(
            "mesh", names={"node": 2}, sizes={"node": 2}, types={"node": 1}, devices=None
        ),
        "rebuild",
    ),
    "huge_fraction": (
        lambda: file_of([codec("fraction", numerator={"node": 1}, denominator=3), bombs.HUGE_INT]),
        "rebuild",
    ),
    "tangle_in_an_error": (
        lambda: file_of([codec("ref", value={"node": 1}), *bombs.tangle(1)]),
        "rebuild",
    ),
    "tangle": (lambda: file_of(bombs.tangle(0)), None),
    "overlapping_fields": (bombs.overlapping_fields, None),
    "dataclass_with_no_children": (
        lambda: of_a_layer({"kind": "pytree", "class": LAYER, "items": [], "aux": {"node": 1}}),
        "rebuild",
    ),
    "treedef_with_no_children": (
        lambda: of_a_layer(
            codec(
                "treedef",
                type={"name": LAYER},
                aux={"node": 1},
                children={"node": 2},
                fields={"node": 3},
            ),
            holding("tuple"),
            {"kind": "tuple", "items": ["weight", "name"]},
        ),
        "rebuild",
    ),
    "deepest_chain": (lambda: file_of(chain(limits.DEPTH)), None),
    "widest_doubling": (lambda: file_of(chain(24, width=2)), None),
    "long_paths": (with_long_paths, None),
}


def code_of(read, path, **options):
    try:
        read(path, **options)
    except ckpt.CheckpointError as error:
        assert len(str(error)) < 10_000
        return error.code
    return None


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = main(list(map(str, arguments)))
    assert len(out.getvalue()) < 20 * MIB
    return status


def check_invalid(path, make, code):
    path.write_bytes(make())
    codes = [code_of(read, path) for read in (ckpt.load, ckpt.info, ckpt.verify)]
    assert codes == [code] * 3, codes
    assert code_of(ckpt.load_arrays, path, select="0") == code
    assert command("show", path) and command("diff", path, path) and command("verify", path)


def check_costly(path, make, code):
    path.write_bytes(make())
    assert (found := code_of(ckpt.load, path)) == code, found
    code_of(ckpt.load_arrays, path, select="0")
    code_of(lambda path: (repr(found := ckpt.info(path)), found._repr_html_()), path)
    other = path.with_suffix(".other")  # the same, but for the last leaf
    other.write_bytes(bombs.edited(path.read_bytes(), b'"items":[0]', b'"items":[1]'))
    for arguments in (("show", path), ("diff", path, other), ("verify", path)):
        command(*arguments)


def check_huge_manifest(path):
    with path.open("wb") as file:  # sparse, so it takes no room
        file.write(container.PREAMBLE)
        file.seek(4096 * MIB, os.SEEK_CUR)
        file.write((4096 * MIB).to_bytes(8, "little") + bytes(8) + container.END_MAGIC)
    assert [code_of(read, path) for read in (ckpt.load, ckpt.info, ckpt.verify)] == ["limit"] * 3


CHECKS = {
    **{n: functools.partial(check_invalid, make=m, code=c) for n, (m, c) in INVALID.items()},
    **{
        n: functools.partial(check_invalid, make=m, code="limit") for n, m in INVALID_GRAPHS.items()
    },
    **{n: functools.partial(check_costly, make=m, code=c) for n, (m, c) in COSTLY.items()},
    "huge_manifest": check_huge_manifest,
}


def run_capped(name, folder):
    """In a fork, which is safe because no file here starts a JAX backend."""
    if pid := os.fork():
        if status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            print("\nscenario:", json.dumps([name, f"it ended with status {status}"]), flush=True)
        return
    resource.setrlimit(resource.RLIMIT_CPU, (CAP_CPU_SECONDS, CAP_CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # elsewhere, this is not enforced
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (held + CAP_BYTES, held + CAP_BYTES))
    CHECKS[name].__name__ = name
    scenarios.run([CHECKS[name]], folder / name)
    (folder / name).unlink(missing_ok=True)
    os._exit(0)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    return scenarios.finish([scenarios.start(__file__, tmp_path_factory.mktemp("limits"))])[0]


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.slow
def test_under_a_cap(outcome, name):
    outcome.check(name)


def nested(depth, width=1, kind=list):
    return functools.reduce(lambda inner, _: kind([inner] * width), range(depth), 0)


P = typing.ParamSpec("P")


class Callback(typing.Generic[P]):
    pass


TOO_MUCH = {
    "depth": lambda: nested(limits.DEPTH + 1),
    "far too deep": lambda: nested(20_000),
    "unfolded size": lambda: nested(25, width=2),
    "unfolded keys": lambda: {nested(22, 2, tuple)},
    "rank": lambda: np.zeros([1] * (limits.RANK + 1)),
    "empty and huge": lambda: np.zeros((0, 2**53), "uint8"),
    "integer": lambda: 16**limits.INTEGER_DIGITS,
    "colliding keys": lambda: {(2**61 - 1) * i for i in range(1000)},
    "range": lambda: range(2**20_000),
    "fraction": lambda: fractions.Fraction(1, 2**20_000),
    "seed sequence": lambda: np.random.SeedSequence(1, pool_size=1000),
    "items of no size": lambda: np.zeros(3, np.dtype([])),
    "axis name": lambda: jax.sharding.PartitionSpec(frozenset("a")),
    "type argument": lambda: Callback[[int, str]],
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_save_refuses_what_load_would(tmp_path, name):
    with pytest.raises(ckpt.UnsupportedError, match="cannot save"):
        ckpt.save(tmp_path / "a", TOO_MUCH[name]())
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested(limits.DEPTH),
        lambda: nested(24, width=2),
        lambda: np.zeros([1] * limits.RANK),
        lambda: 16**limits.INTEGER_DIGITS - 1,
    ],
    ids=["depth", "unfolded size", "rank", "integer"],
)
def test_a_tree_at_a_limit_is_kept(make):
    data = ckpt.dumps(make())
    assert ckpt.dumps(ckpt.loads(data)) == data


@pytest.mark.parametrize(("limit", "value"), [("NODES", 50), ("MANIFEST_BYTES", 2000)])
def test_save_and_load_share_the_limits_that_are_slow_to_reach(monkeypatch, limit, value):
    tree = [[number] for number in range(100)]
    data = ckpt.dumps(tree)
    monkeypatch.setattr(limits, limit, value)
    assert code_of(ckpt.dumps, tree) == code_of(ckpt.loads, data) == "limit"


def test_zeros_are_never_compressed_into_a_bomb(monkeypatch):
    monkeypatch.setattr(limits, "FREE_DECODED_BYTES", MIB)
    data = ckpt.dumps(np.zeros(32 * MIB, "uint8"), compress=True)
    assert len(data) < 3 * MIB and not ckpt.loads(data).any()


def test_metadata_has_one_limit_both_ways():
    data = ckpt.dumps(0, metadata={"a": nested(limits.NESTING - 1)})
    assert ckpt.info(io.BytesIO(data)).metadata == {"a": nested(limits.NESTING - 1)}
    assert code_of(ckpt.dumps, 0, metadata={"a": nested(limits.NESTING)}) == "limit"


if __name__ == "__main__":
    ckpt.save(warm := Path(sys.argv[1], "warm"), [0])  # so that no fork has imports to do
    check_costly(warm, warm.read_bytes, None)
    for name in CHECKS:
        run_capped(name, warm.parent)


def test_a_tree_past_a_limit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr("pyjaxckpt._format.limits.NODES", 1000)
    monkeypatch.setattr("pyjaxckpt._format.limits.MANIFEST_BYTES", 1 << 20)
    ckpt.dumps([[]])  # so that imports are not counted
    wide, deep = [[] for _ in range(50_000)], [[[] for _ in range(100)] for _ in range(500)]
    for tree in (wide, deep, ["a" * 100_000] * 1000):
        tracemalloc.start()
        with pytest.raises(ckpt.UnsupportedError) as caught:
            ckpt.dumps(tree)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (caught.value.code, peak < 6 << 20) == ("limit", True)
