"""The syntax tree of a live function, checked against its code, and the tree's fingerprint."""

import __future__

import ast
import functools
import inspect
import linecache
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any, TypeAlias

import xxhash

from ..._runtime.cpython.bytecode import nested_codes, span_of_definition

Definition: TypeAlias = ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef

_FILENAME = "<pyjaxckpt source>"
# The import has shown the warnings of a source already.
_IGNORE_OURS = ("ignore", None, Warning, re.compile(re.escape(_FILENAME)), 0)
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_NOT_BEHAVIOUR = frozenset(
    """annotation ctx decorator_list kind returns type_comment type_params""".split()  # noqa: SIM905
)


class _Source:
    """A file or a cell. It is compiled only to be compared, and nothing in it is run."""

    def __init__(self, text: str, flags: int) -> None:
        self._flags = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._tree = self._translate(text, ast.PyCF_ONLY_AST)
        self.code: CodeType = self._translate(self._tree)
        self._definitions = {
            (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset): node
            for node in ast.walk(self._tree)
            if isinstance(node, Definition)
        }
        self._found: dict[CodeType, Definition | None] = {}

    def _translate(self, source: Any, flags: int = 0) -> Any:
        # `catch_warnings` would swap the filters of every thread. This entry matches only us.
        filters: Any = warnings.filters
        filters.insert(0, _IGNORE_OURS)
        try:
            return compile(source, _FILENAME, "exec", self._flags | flags, dont_inherit=True)
        finally:
            with suppress(ValueError):  # another thread has reset the filters
                filters.remove(_IGNORE_OURS)

    def definition_of(self, code: CodeType) -> Definition | None:
        if code not in self._found:
            self._found[code] = self._find(code)
        return self._found[code]

    def _find(self, code: CodeType) -> Definition | None:
        found = self._search(self.code, code)
        # IPython compiles each statement alone, which changes how imported names are called.
        for statement in () if found else self._tree.body:
            first = min(n.lineno for n in (statement, *getattr(statement, "decorator_list", ())))
            if not found and first <= code.co_firstlineno <= statement.end_lineno:
                found = self._search(self._translate(ast.Module([statement], [])), code)
        return found

    def _search(self, top: CodeType, code: CodeType) -> Definition | None:
        for parent in (top, *nested_codes(top)):
            for twin in parent.co_consts:
                if isinstance(twin, CodeType) and twin == code:
                    return self._definitions.get(span_of_definition(parent, twin))
        return None


@functools.lru_cache(maxsize=16)
def _parse(text: str, flags: int) -> _Source | None:
    try:
        return _Source(text, flags)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _versions(filename: str, module_globals: dict[str, Any]) -> Iterator[str]:
    """The text as Python last read it, and then as it is now."""
    yield "".join(linecache.getlines(filename, module_globals))
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename, module_globals))


def definition_of(code: CodeType, module_globals: dict[str, Any]) -> Definition | None:
    """A function's syntax tree. None if it has no source, or the source has changed since."""
    for text in _versions(code.co_filename, module_globals):
        source = _parse(text, code.co_flags & _FUTURE_FLAGS)
        found = source.definition_of(code) if source else None
        if found:
            return found
    return None


def module_code(module_globals: dict[str, Any]) -> CodeType | None:
    """A whole module's code, for functions that no global leads to, such as lambdas in a table."""
    filename = module_globals.get("__file__")
    if not isinstance(filename, str):
        return None
    linecache.checkcache(filename)
    source = _parse("".join(linecache.getlines(filename, module_globals)), 0)
    return source and _relocated(source.code, filename)  # type: ignore[return-value]


def _relocated(code: CodeType, filename: str) -> CodeType:
    inner = (_relocated(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(inner))


def fingerprint(code: CodeType, module_globals: dict[str, Any]) -> str:
    """A hash of the syntax that is the same on every Python. Empty if there is no source."""
    definition = definition_of(code, module_globals)
    if definition is None:
        return ""
    # Defaults are stored as values, so how they were computed does not matter.
    parts = [parameters_of(code), _canonical(_without_docstring(definition.body))]
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


def _without_docstring(body: Any) -> Any:
    first = body[0] if isinstance(body, list) else None
    has_one = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    return body[1:] if has_one else body


def _canonical(node: Any) -> Any:
    """The syntax without what differs between Pythons: empty fields, and the split of f-strings."""
    if isinstance(node, list):
        return [_canonical(item) for item in node]
    if isinstance(node, ast.Constant):
        return ["Constant", hex(node.value) if type(node.value) is int else ascii(node.value)]
    if isinstance(node, ast.JoinedStr):
        pieces: list[Any] = [""]
        for value in node.values:
            if isinstance(value, ast.Constant):
                pieces[-1] += value.value
            else:
                pieces += [_canonical(value), ""]
        return pieces
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _NOT_BEHAVIOUR]
    return [type(node).__name__, *([n, _canonical(v)] for n, v in fields if v not in (None, []))]


def parameters_of(code: CodeType) -> list[tuple[str, str]]:
    """Names and kinds, in the order of the definition."""
    names = list(code.co_varnames)
    positional = code.co_argcount
    end = positional + code.co_kwonlyargcount
    stars = iter(names[end:])
    return [
        *((name, "positional_only") for name in names[: code.co_posonlyargcount]),
        *((name, "positional") for name in names[code.co_posonlyargcount : positional]),
        *([(next(stars), "rest")] if code.co_flags & inspect.CO_VARARGS else []),
        *((name, "keyword_only") for name in names[positional:end]),
        *([(next(stars), "rest_keywords")] if code.co_flags & inspect.CO_VARKEYWORDS else []),
    ]


def defaults_of(function: Any) -> list[tuple[str, Any]]:
    code = function.__code__
    values = function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    positional = list(zip(reversed(names), reversed(values)))[::-1]
    return positional + list((function.__kwdefaults__ or {}).items())


def written_defaults(definition: Definition) -> dict[str, ast.expr]:
    arguments = definition.args
    positional = zip(reversed(arguments.posonlyargs + arguments.args), reversed(arguments.defaults))
    pairs = [*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults)]
    return {argument.arg: default for argument, default in pairs if default is not None}
