"""The statements of a module or a function, with their text and the variables that they use."""

import ast
import copy
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from .._objects.reflect import source, syntax
from .._objects.reflect.source import Parsed
from .._runtime.cpython.reads import Read, Uses, uses_of

_LOOPS = (ast.For, ast.AsyncFor, ast.While)


@dataclasses.dataclass(frozen=True, eq=False)
class Statement:
    node: Any  # a statement, or a lambda
    parsed: Parsed
    enclosing: tuple[Any, ...] = ()  # the functions and classes that it is written in
    is_in_loop: bool = False

    @functools.cached_property
    def binds(self) -> set[str]:
        is_declaration = isinstance(self.node, ast.AnnAssign) and self.node.value is None
        return set() if is_declaration else syntax.names_bound_by(self.node)

    @property
    def assigned_value(self) -> ast.expr | None:
        """The right side, if it assigns to one variable and nothing else."""
        match self.node:
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, value):
                return value  # type: ignore[no-any-return]
        return None

    @functools.cached_property
    def text(self) -> str:
        """As its author wrote it, without indentation and without what shares its line."""
        node = self.node
        lines = self.parsed.text.split("\n")[self._first_line - 1 : node.end_lineno]
        margin = lines[0][: len(lines[0]) - len(lines[0].lstrip())]
        if not isinstance(node, (*syntax.DEFINITIONS, *_LOOPS)):
            rest = lines[-1].encode()[node.end_col_offset :].decode()
            comment = rest if rest.lstrip().startswith("#") and isinstance(node, ast.stmt) else ""
            lines[-1] = lines[-1].encode()[: node.end_col_offset].decode() + comment
            lines[0] = lines[0].encode()[node.col_offset :].decode()
        inside = _lines_inside_strings(node)
        numbered = enumerate(lines, self._first_line)
        return "\n".join(t if n in inside else t.removeprefix(margin) for n, t in numbered).rstrip()

    @property
    def _first_line(self) -> int:
        lines = self.parsed.text.split("\n")
        line = source.first_line_of(self.node)
        # The expression of a decorator may begin on a later line than its sign.
        while getattr(self.node, "decorator_list", ()) and not lines[line - 1].lstrip().startswith(
            "@"
        ):
            line -= 1
        return line

    def uses(self, flags: int) -> Uses:
        """What it reads and imports. Annotations that are kept as text are read late, if at all."""
        evaluated, run = (uses_of(self.code(one)) for one in (0, flags))
        late = (
            read._replace(is_deferred=True) for read in evaluated.reads if read not in run.reads
        )
        assigned = (
            Read(name, (), True) for name in sorted(run.assigned) if self._is_nonlocal(name)
        )
        return run._replace(reads=(*run.reads, *late, *assigned))

    def _is_nonlocal(self, name: str) -> bool:
        return any(isinstance(n, ast.Nonlocal) and name in n.names for n in ast.walk(self.node))

    def code(self, flags: int) -> CodeType:
        return _compiled_alone(self, flags)

    def holds(self, definition: source.Definition) -> bool:
        return any(node is definition for node in ast.walk(self.node))


@functools.lru_cache(maxsize=4096)
def _compiled_alone(statement: Statement, flags: int) -> CodeType:
    """The variables of the functions around it are then read as globals are."""
    node = ast.Expr(statement.node) if isinstance(statement.node, ast.Lambda) else statement.node
    if statement.enclosing:
        node = _WithoutNonlocals().visit(copy.deepcopy(node))
    module = ast.fix_missing_locations(ast.Module([node], []))
    return source.compiled(module, flags)  # type: ignore[no-any-return]


class _WithoutNonlocals(ast.NodeTransformer):
    def visit_Nonlocal(self, node: ast.Nonlocal) -> ast.Global:
        return ast.copy_location(ast.Global(node.names), node)


def _lines_inside_strings(tree: ast.AST) -> set[int]:
    """The lines whose indentation is part of a value. That of a docstring does not matter."""
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    strings = [
        node
        for node in ast.walk(tree)
        if isinstance(node, (ast.Constant, ast.JoinedStr)) and id(node) not in docstrings
    ]
    return {line for node in strings for line in range(node.lineno + 1, (node.end_lineno or 0) + 1)}


def indented(text: str, margin: str = "    ") -> str:
    inside = _lines_inside_strings(source.compiled(text, ast.PyCF_ONLY_AST))
    numbered = enumerate(text.split("\n"), 1)
    return "\n".join(line if n in inside or not line else margin + line for n, line in numbered)


@functools.lru_cache(maxsize=1024)
def statements_in(parsed: Parsed, enclosing: tuple[Any, ...] = ()) -> list[Statement]:
    """Those of a text, or of a function or class in it, also from under `if`, `try` and `with`."""
    body = enclosing[-1].body if enclosing else parsed.tree.body
    return [Statement(node, parsed, enclosing, is_in_loop) for node, is_in_loop in _flattened(body)]


def _flattened(body: Iterable[ast.AST], is_in_loop: bool = False) -> Iterator[tuple[Any, bool]]:
    for node in body:
        inner = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr)]
        is_compound = hasattr(node, "body") or isinstance(node, ast.Match)
        if isinstance(node, _LOOPS):
            yield node, is_in_loop
            yield from _flattened(inner, True)
        elif is_compound and not isinstance(node, syntax.DEFINITIONS):
            yield from _flattened(inner, is_in_loop)
        elif isinstance(node, ast.stmt):
            yield node, is_in_loop


def all_statements(parsed: Parsed) -> Iterator[Statement]:
    """At any depth, each before those that are inside it."""
    pending = list(statements_in(parsed))
    for statement in pending:
        yield statement
        if isinstance(statement.node, syntax.DEFINITIONS):
            pending += statements_in(parsed, (*statement.enclosing, statement.node))


def qualname_of(statement: Statement) -> str:
    """The `__qualname__` of what a definition makes."""
    outer = (
        n.name if isinstance(n, ast.ClassDef) else f"{n.name}.<locals>" for n in statement.enclosing
    )
    return ".".join([*outer, statement.node.name])


def literal_of(node: ast.expr | None) -> tuple[Any, ...]:
    """The value of a literal, in a tuple that is empty for any other expression."""
    try:
        return (ast.literal_eval(node),) if node else ()
    except (ValueError, TypeError):
        return ()


def callee_of(node: ast.AST) -> tuple[str, ...]:
    """The words of the name that a call or a decorator begins with."""
    while isinstance(node, ast.Call):
        node = node.func
    return syntax.dotted(node)
