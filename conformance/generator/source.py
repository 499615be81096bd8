"""SPEC.md: the feature `source`, and the hints about code. A reader never parses a module."""

from typing import Any

from .cases import Cases, invalid, valid
from .files import File
from .values import name

VALUE = "dmFsdWU="
MOST_CODE_POINTS = 1 << 21


def _file(*modules: Any, **members: Any) -> File:
    return File(1, source={"modules": list(modules)} | members)


def _named(module: str) -> File:
    return _file([module, ""])


def _many_modules(count: int) -> File:
    return (
        _named("a").replace(b'"modules":[', b'"modules":[@1@').expanding(('["m#",""],', count - 1))
    )


def _many_values(count: int) -> File:
    file = _file(["a", ""], values=[VALUE]).replace(b'"values":[', b'"values":[@1@')
    return file.expanding(('"",', count - 1))


def _long(count: int) -> File:
    """Its length is shared between two modules, and one character has four bytes."""
    return _file(["a", "\U0001f600"], ["b", "@1@"]).expanding(("x", count - 1))


def cases() -> Cases:
    modules = [["lab.net", "from . import x\n"], ["__main__", ""], ["Lab", "A = __stored__(0)\n"]]
    yield from valid(
        "source",
        "O1 O2 O3 Z17",
        least=_named("_"),
        package_and_script=File(
            name("lab.net:Net"), source={"modules": modules, "values": [VALUE]}
        ),
        text_that_is_no_python=_file(["a", "(\x00\r\x1b\u202e"]),
        longest_name=_named("a" * 200),
        most_modules=_many_modules(4096),
        most_values=_many_values(4096),
        longest=_long(MOST_CODE_POINTS),
    )
    yield from valid(
        "source",
        "M3",
        fingerprints=File(1, libraries={"@code": "lab:RATE=0a//1b+jax no entry", "@device": "cpu"}),
    )
    yield from valid("features", "F2 F5", unused_source=File(1).listing(graph=["source"]))
    yield from invalid(
        "O1",
        no_module=_file(),
        null=_named("a").set("graph.source", None),
        text_missing=_file(["a"]),
        text_not_a_string=_file(["a", 1]),
        stored_digest=_file(["a", ""], digest="0" * 64),
        value_not_canonical=_file(["a", ""], values=["QR=="]),
    )
    yield from invalid(
        "O2",
        empty=_named(""),
        empty_word=_named("a..b"),
        path=_named("a/b"),
        digit_first=_named("a.1"),
        not_ascii=_named("\u00e9"),
        line_break=_named("a\n"),
        init=_named("a.__init__"),
    )
    yield from invalid("O3", repeated=_file(["a", ""], ["b", ""], ["a", "x"]))
    yield from invalid(
        "Z17",
        name=_named("a" * 201),
        modules=_many_modules(4097),
        values=_many_values(4097),
        text=_long(MOST_CODE_POINTS + 1),
    )
    yield from invalid("F5", source=_named("a").listing())
