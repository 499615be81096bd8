"""The text that is being put together for one module, or for a part of one function."""

import __future__

import ast
import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from .._objects.code.own_code import Scope, module_of
from .._objects.reflect import private_names, source, syntax
from . import imports
from .remarks import KEPT_ASIDE, PART_OF
from .statements import Statement, indented, qualname_of, statements_in

FIRST = -1.0
LAST = float("inf")


@dataclasses.dataclass(eq=False)
class Piece:
    """Some lines of text. They stand at their position, or earlier if another piece needs them."""

    position: float
    text: str = ""
    needs: list["Piece"] = dataclasses.field(default_factory=list)


class Block:
    def __init__(
        self, scope: Scope, statements: list[Statement], values: Mapping[str, Any]
    ) -> None:
        self.scope = scope
        self.statements = statements  # all that were written, in the order in which they ran
        self.values = values  # of its variables, as far as they are known
        self.pieces: dict[Any, Piece] = {}
        self.bindings: dict[str, Piece] = {}  # the piece that gives each variable its last value
        self.name = module_of(scope)
        self.key: Any = self.name  # the same in each pass
        self._aliases: dict[Statement, list[ast.alias]] = {}  # those of an import that are used
        self._positions = {statement: number for number, statement in enumerate(statements)}
        self._binders: dict[str, list[Statement]] = {}
        for statement in statements:
            for name in statement.binds:
                self._binders.setdefault(name, []).append(statement)

    @property
    def flags(self) -> int:
        return source.FUTURE_FLAGS if self.scope.get("annotations") is __future__.annotations else 0

    def position_of(self, statement: Statement | None) -> float:
        return LAST if statement is None else self._positions.get(statement, LAST)

    def binders(self, name: str) -> list[Statement]:
        return self._binders.get(name, [])

    def add_text(self, text: str, position: float) -> Piece:
        return self.pieces.setdefault(text, Piece(position, text))

    def add_import(self, statement: Statement, alias: ast.alias) -> Piece:
        used = self._aliases.setdefault(statement, [])
        used.append(alias)
        piece = self.pieces.setdefault(statement, Piece(self.position_of(statement)))
        piece.text = imports.text_of(statement, used)
        return piece

    def texts(self) -> list[str]:
        ordered: dict[Piece, None] = {}
        begun: set[Piece] = set()

        def place(piece: Piece) -> None:
            if piece not in begun and piece in own:
                begun.add(piece)
                for needed in sorted(piece.needs, key=lambda one: one.position):
                    place(needed)
                ordered[piece] = None

        own = set(self.pieces.values())
        for piece in sorted(self.pieces.values(), key=lambda one: one.position):
            place(piece)
        return [piece.text for piece in ordered]


class ModuleBlock(Block):
    def __init__(self, scope: Scope) -> None:
        texts = filter(None, map(source.parse, source.texts_of_module(scope)))
        # A cell that was run twice counts where it was run last.
        every = [statement for parsed in texts for statement in statements_in(parsed)]
        super().__init__(scope, list(dict.fromkeys(reversed(every)))[::-1], scope)
        self._sites: dict[str, Statement] = {}  # the text of each nested function, in its shell

    def add_site(self, statement: Statement, declarations: list[str], cells: Iterable[str]) -> None:
        """Add a nested function, whose text is there to be found by its name and is never run."""
        in_function = any(not isinstance(node, ast.ClassDef) for node in statement.enclosing)
        text = statement.text
        if isinstance(statement.node, ast.Lambda):
            text = f"({text})" if in_function else f"[({text}) for {', '.join(cells) or '_'} in ()]"
        text = "\n".join([*declarations, text]) if in_function else text
        if statement.enclosing:
            outermost = statement.enclosing[0].name
            text = f"{shell(statement.enclosing, text, is_called=False)}\ndel {outermost}"
        self._sites[text] = statement

    def _is_included(self, site: Statement) -> bool:
        return any(isinstance(key, Statement) and key.holds(site.node) for key in self.pieces)

    def text(self) -> str:
        header = ["from __future__ import annotations"] if self.flags else []
        package = private_names.original(self.scope.get("__package__") or "")
        if package and private_names.original(self.name) == "__main__":
            # It was run with `python -m`, and may have relative imports.
            header.append(f"__package__ = {package!r}")
        sites = [text for text, site in self._sites.items() if not self._is_included(site)]
        for block, piece in self.pieces.items():
            if isinstance(block, FunctionBlock):
                piece.text = block.text()
        texts = self.texts()
        # Before any definition that has the name of a shell.
        count = len(list(itertools.takewhile(_is_import, texts)))
        texts = [*header, *texts[:count], *sites, *texts[count:]]
        return joined(texts, "\n\n\n") + "\n" if texts else ""


class FunctionBlock(Block):
    """The part of a function that makes a class, with the variables that the class uses."""

    values: dict[str, Any]

    def __init__(self, module: ModuleBlock, statement: Statement, values: dict[str, Any]) -> None:
        chain = statement.enclosing
        ends = [
            end for end in range(1, len(chain) + 1) if not isinstance(chain[end - 1], ast.ClassDef)
        ]
        inner = (s for end in ends for s in statements_in(statement.parsed, chain[:end]))
        super().__init__(module.scope, sorted(inner, key=lambda s: s.node.lineno), values)
        self.module = module
        self.variables = set().union(*(syntax.local_variables(chain[end - 1]) for end in ends))
        self.name = f"{module.name}:{qualname_of(statement).rpartition('.')[0]}"
        self.key = module.name, *map(id, values.values())
        self._enclosing = chain
        self.piece = module.pieces[self] = Piece(LAST)

    def text(self) -> str:
        outermost = self._enclosing[0].name
        text = shell(self._enclosing, joined(self.texts(), "\n\n"), is_called=True)
        if outermost in self.module.bindings:
            return (
                f"{KEPT_ASIDE} = globals().get({outermost!r})\n{text}\n{outermost} = {KEPT_ASIDE}"
            )
        return f"{text}\ndel {outermost}"


def shell(enclosing: Iterable[Any], text: str, *, is_called: bool) -> str:
    """Put a text inside empty copies of its functions and classes, which give it its name."""
    call = ""
    for node in reversed(list(enclosing)):
        if isinstance(node, ast.ClassDef):
            text = f"class {node.name}:  {PART_OF}\n{indented(text)}"
            call = f"{node.name}.{call}"
        else:
            text += f"\n{call}" if call and is_called else ""
            text = f"def {node.name}():  {PART_OF}\n{indented(text)}"
            call = f"{node.name}()"
    return f"{text}\n{call}" if is_called else text


def _is_import(text: str) -> bool:
    return text.startswith(("import ", "from "))


def joined(texts: list[str], gap: str) -> str:
    """With blank lines around what has several lines, and one after the imports."""
    result = texts[0]
    for before, text in zip(texts, texts[1:]):  # noqa: RUF007
        are_imports = [_is_import(before), _is_import(text)]
        is_long = "\n" in before or "\n" in text
        result += gap if is_long else "\n\n" if are_imports == [True, False] else "\n"
        result += text
    return result
