"""SPEC.md: Errors and their order. A case named `before-...` also has a fault of a later stage."""

from .cases import Cases, invalid
from .container import patched, small
from .files import File
from .text import edited
from .values import array, dict_of, name, nested

_FUTURE = ["x-future"]
_DANGLING = {"node": 9}


def cases() -> Cases:
    yield from _containers()
    yield from _texts()
    yield from _arrays_alone()


def _containers() -> Cases:
    def misplaced() -> File:
        return File(array(), place=lambda _: 16)

    too_deep = File(metadata={"m": nested(lambda inner: [inner], 0, 64)})
    repeated = File().listing(storage=_FUTURE).replace(b'"arrays"', b'"arrays":[],"arrays"')
    yield from invalid("C2", before_c3=small().body(11, b"\r\2"))
    yield from invalid("C3", before_c7=patched(12, b"\2"))
    yield from invalid("J2", before_f1=repeated)
    yield from invalid("J3", before_m2=File().set("extra", "?").replace(b"?", rb"\ud800"))
    yield from invalid("J4", before_m2=File().set("extra", "?").replace(b'"?"', b"1e999"))
    yield from invalid("F1", before_arrays=File(array(weak=True)).listing(storage=_FUTURE))
    yield from invalid("F3", before_arrays=File(array(weak=True)).listing(storage=["zstd"] * 2))
    yield from invalid("M2", before_f2=File().listing(graph=_FUTURE).set("extra", 1))
    yield from invalid(
        "M3",
        before_an_earlier_array=File(dict_of(a=array("a", weak=True), b=array("b", dtype="u1"))),
        before_the_graph=File(_DANGLING, libraries={"a": 1}),
    )
    yield from invalid(
        "L1",
        before_f2=misplaced().listing(graph=_FUTURE),
        before_the_graph=misplaced().set("graph.root", _DANGLING),
        before_bytes=misplaced().body(16, b"?"),
    )
    yield from invalid("Z1", before_the_graph=too_deep.set("graph.root", _DANGLING))
    metric = {"number": 0, "metrics": {"loss": "+1"}}
    yield from invalid("V2", before_f2=File(step=metric).listing(graph=_FUTURE))
    yield from invalid("G4", before_the_padding=small().set("graph.root", None).body(16, b"?"))
    yield from invalid("P1", before_bytes=File(array("wrong")).body(64, b"?"))


def _texts() -> Cases:
    yield from invalid("J2", before_w2=File().as_text(b'{"jaxckpt":2,"a":1,"a":1}'))
    yield from invalid(
        "W3",
        before_w4=edited({"arrays.0.hex": "01", "arrays.0.weak": 0}),
        before_the_graph=edited({"graph.root": _DANGLING, "extra": 1}),
    )


def _arrays_alone() -> Cases:
    """A reader that wants only arrays leaves out the stages of the graph."""
    unknown = small().set("graph.nodes.0.kind", "x")
    unlisted = File(dict_of(w=array("w"), f=name("a:b"))).listing()
    yield from invalid("G2", beside_readable_arrays=unknown.with_readable_arrays())
    yield from invalid("F5", beside_readable_arrays=unlisted.with_readable_arrays())
