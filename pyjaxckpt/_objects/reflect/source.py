"""The syntax tree of a live function, checked against its code, and the tree's fingerprint."""

import __future__

import ast
import dis
import functools
import inspect
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, TypeAlias

import xxhash

Definition: TypeAlias = ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef

_FUTURE_FLAGS = __future__.annotations.compiler_flag
_NOT_BEHAVIOUR = frozenset(
    """annotation ctx decorator_list kind returns type_comment type_params""".split()  # noqa: SIM905
)


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_codes(constant)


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

    def _translate(self, source: Any, flags: int = 0) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has shown them already
            return compile(source, "<source>", "exec", self._flags | flags, dont_inherit=True)

    def definition_of(self, code: CodeType) -> Definition | None:
        if found := self._search(self.code, code):
            return found
        # IPython compiles each statement alone, which changes how imported names are called.
        for statement in self._tree.body:
            first = min(n.lineno for n in (statement, *getattr(statement, "decorator_list", ())))
            if first <= code.co_firstlineno <= statement.end_lineno and (
                found := self._search(self._translate(ast.Module([statement], [])), code)
            ):
                return found
        return None

    def _search(self, top: CodeType, code: CodeType) -> Definition | None:
        for parent in (top, *nested_codes(top)):
            for twin in parent.co_consts:
                if isinstance(twin, CodeType) and twin == code:
                    # The instruction that loads a function's code spans its definition.
                    spans = {i.positions for i in dis.get_instructions(parent) if i.argval is twin}
                    return self._definitions.get(spans.pop()) if len(spans) == 1 else None  # type: ignore[arg-type]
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
    """None if there is no source, or if the source is no longer what this code came from."""
    for text in _versions(code.co_filename, module_globals):
        source = _parse(text, code.co_flags & _FUTURE_FLAGS)
        if source and (found := source.definition_of(code)):
            return found
    return None


def module_code(module_globals: dict[str, Any]) -> CodeType | None:
    """For functions that no global leads to, such as a lambda in a table."""
    if not isinstance(filename := module_globals.get("__file__"), str):
        return None
    linecache.checkcache(filename)
    source = _parse("".join(linecache.getlines(filename, module_globals)), 0)
    return source and _relocated(source.code, filename)  # type: ignore[return-value]


def _relocated(code: CodeType, filename: str) -> CodeType:
    inner = (_relocated(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_filename=filename, co_consts=tuple(inner))


def fingerprint(code: CodeType, module_globals: dict[str, Any]) -> str:
    """The same on every Python, and wherever the function sits. Empty without source."""
    if (definition := definition_of(code, module_globals)) is None:
        return ""
    # Defaults are stored as values, so how they were computed does not matter.
    parts = [parameters_of(code), _canonical(_without_docstring(definition.body))]
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


def _without_docstring(body: Any) -> Any:
    first = body[0] if isinstance(body, list) else None
    has_one = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    return body[1:] if has_one else body


def _canonical(node: Any) -> Any:
    """Newer Pythons add empty fields, and split the text of f-strings differently."""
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
    names, positional = list(code.co_varnames), code.co_argcount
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
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[: code.co_argcount]
    positional = list(zip(reversed(names), reversed(values)))[::-1]
    return positional + list((function.__kwdefaults__ or {}).items())


def written_defaults(definition: Definition) -> dict[str, ast.expr]:
    arguments = definition.args
    positional = zip(reversed(arguments.posonlyargs + arguments.args), reversed(arguments.defaults))
    pairs = [*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults)]
    return {argument.arg: default for argument, default in pairs if default is not None}
