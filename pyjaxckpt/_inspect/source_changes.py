"""Compare stored source with today's files, which are found and read but never imported."""

import ast
import difflib
import importlib.machinery
import os
import sys
import tokenize
from collections.abc import Iterator

from .._errors import MismatchError
from .._objects.reflect import source, syntax
from .._source import vetting
from .._source.remarks import AS_SAVED, IN_THE_TREE, KEPT_ASIDE, PART_OF
from .._source.statements import Statement, all_statements, callee_of, qualname_of, statements_in


def file_of(module: str) -> str | None:
    """Where a module would be imported from, by a program in the current folder."""
    folders = [os.getcwd(), *sys.path]
    *packages, last = module.split(".")
    for package in packages:
        folders = [os.path.join(folder, package) for folder in folders]
    spec = importlib.machinery.PathFinder.find_spec(last, folders)
    return spec.origin if spec and spec.origin and spec.origin.endswith(".py") else None


def differences(module: str, text: str, file: str) -> Iterator[str]:
    """The lines of a unified diff, for each stored statement that today's file does not have."""
    vetting.parsed(module, text)
    stored = source.parse(text)
    with tokenize.open(file) as stream:
        today = source.parse(stream.read())
    if stored is None or today is None:
        raise MismatchError(f"{file if stored else module} is not valid on this Python.")
    known: dict[str, list[Statement]] = {}
    for statement in all_statements(today):
        for key in _keys(statement):
            known.setdefault(key, []).append(statement)
    for statement in _written_by_author(statements_in(stored)):
        for key in _keys(statement):
            candidates = known.get(key, [])
            if not any(_is_same(statement, other) for other in candidates):
                now = candidates[-1].text.split("\n") if candidates else []
                place = f"{file}:{candidates[-1].node.lineno}" if candidates else f"{file} lacks it"
                old = statement.text.split("\n")
                yield from difflib.unified_diff(old, now, f"{module}, as saved", place, lineterm="")
                break


def _written_by_author(statements: list[Statement]) -> Iterator[Statement]:
    for statement in statements:
        first_line = statement.text.partition("\n")[0]
        if first_line.endswith(PART_OF):
            inner = statements_in(statement.parsed, (*statement.enclosing, statement.node))
            yield from _written_by_author(inner)
        elif not (first_line.endswith((AS_SAVED, IN_THE_TREE, KEPT_ASIDE)) or statement.is_in_loop):
            yield statement


def _keys(statement: Statement) -> list[str]:
    """What tells a statement's counterpart: the names that it defines, or else all of it."""
    node = statement.node
    if isinstance(node, syntax.DEFINITIONS):
        return [qualname_of(statement)]
    if isinstance(node, ast.Import):
        return [alias.asname for alias in node.names if alias.asname]
    if isinstance(node, ast.ImportFrom):
        return [] if node.module == "__future__" else sorted(statement.binds)
    if statement.assigned_value is not None:
        return sorted(statement.binds - {KEPT_ASIDE, "__package__"})
    is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    # The call of a shell, which the author did not write, is the only one with no argument.
    return [".".join(callee_of(node.value))] if is_call and node.value.args else []


def _is_same(stored: Statement, today: Statement) -> bool:
    if not isinstance(stored.node, (ast.Import, ast.ImportFrom)):
        return stored.text == today.text
    # A stored import has only the names that are used.
    return not _imports(stored.node).isdisjoint(_imports(today.node))


def _imports(node: ast.stmt) -> set[tuple[object, ...]]:
    origin = getattr(node, "module", None), getattr(node, "level", 0)
    aliases = node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else []
    return {(origin, alias.name, alias.asname) for alias in aliases}
