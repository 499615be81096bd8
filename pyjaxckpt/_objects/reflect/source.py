"""The syntax tree of a live function, checked against its code."""

import __future__

import ast
import functools
import inspect
import itertools
import linecache
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any, TypeAlias

import xxhash

from ..._runtime import source_texts
from ..._runtime.cpython.bytecode import instructions_text, nested_codes, span_of_definition
from . import syntax

Definition: TypeAlias = ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef

_FILENAME = "<pyjaxckpt source>"
# The import has shown the warnings of a source already.
_IGNORE_OURS = ("ignore", None, Warning, re.compile(re.escape(_FILENAME)), 0)
_RUNNING_MAGIC = re.compile(r"get_ipython\(\)\.run_cell_magic(\('(?:time|capture)', .*\))")
FUTURE_FLAGS = __future__.annotations.compiler_flag


def compiled(source: Any, flags: int = 0) -> Any:
    """Compile a text or a syntax tree, to compare it or to read its instructions."""
    # `catch_warnings` would swap the filters of every thread. This entry matches only us.
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_OURS)
    try:
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return compile(source, _FILENAME, "exec", flags, dont_inherit=True)
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(_IGNORE_OURS)


class Parsed:
    """A file or a cell. Nothing in it is run."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree: ast.Module = compiled(text, ast.PyCF_ONLY_AST)
        self._codes = {0: compiled(self.tree)}  # by the flags of `__future__`
        self._found: dict[CodeType, Definition | None] = {}

    def code(self, flags: int = 0) -> CodeType:
        if flags not in self._codes:
            self._codes[flags] = compiled(self.tree, flags)
        return self._codes[flags]  # type: ignore[no-any-return]

    @functools.cached_property
    def _definitions(self) -> dict[tuple[str, int], list[Definition]]:
        """By name and first line, as a code object gives them."""
        found: dict[tuple[str, int], list[Definition]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, Definition):
                key = getattr(node, "name", "<lambda>"), first_line_of(node)
                found.setdefault(key, []).append(node)
        return found

    def definition_of(self, code: CodeType) -> Definition | None:
        if code not in self._found:
            self._found[code] = next(self.definitions_like(code), None)
        return self._found[code]

    def definitions_like(self, code: CodeType) -> Iterator[Definition]:
        """Each definition that compiles to this code. One on the same lines comes first."""
        lines = [line for name, line in self._definitions if name == code.co_name]
        flags = code.co_flags & FUTURE_FLAGS
        if lines:
            yield from self._search(self.code(flags), code)
        # IPython compiles each statement alone, which changes how imported names are called.
        for statement in self.tree.body if lines else ():
            if any(
                first_line_of(statement) <= line <= (statement.end_lineno or 0) for line in lines
            ):
                yield from self._search(compiled(ast.Module([statement], []), flags), code)

    def _search(self, top: CodeType, code: CodeType) -> Iterator[Definition]:
        twins = [
            (parent, twin)
            for parent in (top, *nested_codes(top))
            for twin in parent.co_consts
            if isinstance(twin, CodeType) and twin.co_qualname == code.co_qualname
        ]
        for parent, twin in sorted(twins, key=lambda pair: pair[1] != code):
            if instructions_text(twin) == instructions_text(code):
                written = self._definitions.get((twin.co_name, twin.co_firstlineno), [])
                span = span_of_definition(parent, twin) if len(written) > 1 else None
                yield from (node for node in written if len(written) == 1 or _span(node) == span)


def first_line_of(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))  # type: ignore[no-any-return]


def _span(node: Definition) -> tuple[int | None, ...]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Parsed | None:
    try:
        return Parsed(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _texts_of_file(filename: str, module_globals: dict[str, Any]) -> Iterator[str]:
    """The text as it was imported, as Python last read it, and then as it is now."""
    yield source_texts.as_imported(filename) or ""
    yield "".join(linecache.getlines(filename, module_globals))
    linecache.checkcache(filename)
    yield "".join(linecache.getlines(filename, module_globals))


def texts_of_module(module_globals: dict[str, Any]) -> list[str]:
    """What a module has run: its file, or a notebook's cells in their order."""
    cells = module_globals.get("_ih")
    if type(cells) is list and "get_ipython" in module_globals:
        return [_without_timing(cell) for cell in cells]
    filename = module_globals.get("__file__")
    texts = _texts_of_file(filename, module_globals) if isinstance(filename, str) else ()
    return list(itertools.islice(filter(None, texts), 1))


def _without_timing(cell: str) -> str:
    """The code in a cell that begins with `%%time` or `%%capture`, which IPython keeps quoted."""
    magic = _RUNNING_MAGIC.fullmatch(cell.strip())
    return ast.literal_eval(magic[1])[-1] if magic else cell  # type: ignore[no-any-return]


def written_in(code: CodeType, module_globals: dict[str, Any]) -> Parsed | None:
    """The text that holds a function. None if it has none, or the function has been edited."""
    own = _texts_of_file(code.co_filename, module_globals)
    cells = texts_of_module(module_globals) if "_ih" in module_globals else []
    for text in itertools.chain(own, reversed(cells)):
        parsed = parse(text) if text else None
        if parsed and parsed.definition_of(code):
            return parsed
    return None


def definition_of(code: CodeType, module_globals: dict[str, Any]) -> Definition | None:
    parsed = written_in(code, module_globals)
    return parsed.definition_of(code) if parsed else None


def module_code(module_globals: dict[str, Any]) -> CodeType | None:
    """A whole module's code, for functions that no global leads to, such as lambdas in a table."""
    filename = module_globals.get("__file__")
    if not isinstance(filename, str):
        return None
    parsed = parse("".join(texts_of_module(module_globals)[-1:]))
    return relocated(parsed.code(), filename) if parsed else None


def relocated(code: CodeType, filename: str) -> CodeType:
    inner = (relocated(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(inner))


def fingerprint(code: CodeType, module_globals: dict[str, Any]) -> str:
    """A hash of the syntax that is the same on every Python. Empty if there is no source."""
    definition = definition_of(code, module_globals)
    if definition is None:
        return ""
    # Defaults are stored as values, so how they were computed does not matter.
    parts = [parameters_of(code), syntax.canonical(_without_docstring(definition.body))]
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


def _without_docstring(body: Any) -> Any:
    first = body[0] if isinstance(body, list) else None
    has_one = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    return body[1:] if has_one else body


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
