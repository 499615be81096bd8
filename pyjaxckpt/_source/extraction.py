"""Take from the user's modules the statements that some definitions need, and no others."""

import ast
import contextlib
import dataclasses
import importlib
import sys
from typing import Any

from .._errors import UnsupportedError
from .._format.graph.source import VALUE_GETTER
from .._objects.code import own_code
from .._objects.code.own_code import Scope, is_own_class, is_own_module, module_of
from .._objects.code.reach import (
    NestedFunction,
    imported_module,
    imported_reads,
    is_imported,
    scope_of,
    written_in,
)
from .._objects.encoding.code_record import OwnCode, own_code_of
from .._objects.encoding.encode import Encoded, encode
from .._objects.libraries import is_own
from .._objects.reflect import lookup, private_names
from .._objects.reflect.lookup import ABSENT
from .._runtime.cpython.reads import Import, Read, Step, uses_of
from . import imports, origins, refusals, values
from .blocks import FIRST, Block, FunctionBlock, ModuleBlock, Piece
from .remarks import AS_SAVED, IN_THE_TREE
from .statements import Statement, literal_of


@dataclasses.dataclass
class Knowledge:
    """What one pass learns for the next."""

    # The parts of each variable that are read. How to store it depends on all of them.
    parts: dict[Any, dict[tuple[Step, ...], None]] = dataclasses.field(default_factory=dict)
    as_data: set[str] = dataclasses.field(default_factory=set)  # their statements give other values


class Extraction:
    """One pass. Each method adds what something needs, and returns the pieces that give it."""

    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self.modules: dict[str, ModuleBlock] = {}
        self.stored: list[Encoded] = []  # the values that are data, by their numbers
        self.with_data: set[str] = (
            set()
        )  # the globals that are data, and the classes that hold some
        self.is_outdated = False  # a variable was stored before all its uses were known
        self._places: dict[int, tuple[Block, Piece]] = {}  # of each class that has no global
        self._keys: dict[str, type] = {}  # the names that such classes are kept under

    def add(self, code: OwnCode) -> list[Piece]:
        """Add all that the names of a tree or a stored value need."""
        for nested in code.nested:
            self._add_nested_function(nested)
        return [piece for pair in code.named.items() for piece in self._add_named(*pair)]

    def _add_named(self, name: str, value: Any) -> list[Piece]:
        module, _, qualname = name.partition(":")
        if "<" in qualname or "#" in qualname:
            return [self._keep_class(value, qualname)] if lookup.is_class(value) else []
        block = self._module(vars(sys.modules[module]))
        return self._need(block, Read(qualname.partition(".")[0], (), True))

    def _module(self, scope: Scope) -> ModuleBlock:
        name = module_of(scope)
        if name not in self.modules:
            self.modules[name] = ModuleBlock(scope)
        if self.modules[name].scope is not scope:
            raise refusals.two_versions(name)
        return self.modules[name]

    def _need(self, block: Block, read: Read, reader: Statement | None = None) -> list[Piece]:
        """Add what gives a variable the value that it has when `reader` reads it."""
        name = read.name
        is_local = isinstance(block, FunctionBlock)
        if isinstance(block, FunctionBlock) and name not in block.variables:
            pieces = self._need(block.module, read)
            block.piece.needs += [] if read.is_deferred else pieces
            return []
        value = block.values.get(name, ABSENT)
        earlier = None
        if not read.is_deferred or (is_local and value is ABSENT):
            earlier = origins.earlier_binder(block, name, reader)
        if earlier and imports.alias_in(earlier, name):
            return self._add_import(block, earlier, read)
        if earlier:
            return [self._add_statement(block, earlier, name)]
        if value is ABSENT and is_local and not read.is_deferred:
            raise refusals.lost_variable(name, reader)
        if value is ABSENT or own_code.is_set_by_python(name):
            return []
        return self._need_value(block, read, value)

    def _need_value(self, block: Block, read: Read, value: Any) -> list[Piece]:
        name = read.name
        for statement in block.binders(name):
            alias = imports.alias_in(statement, name)
            if alias and imports.value_of(statement, alias, block.scope) is value:
                return self._add_import(block, statement, read)
        if lookup.is_module(value):
            self._need_in_module(value, read)
            if imports.is_submodule(value, block.scope, name):
                return []
            return [block.add_text(imports.line_for(module_of(vars(value)), name), FIRST)]
        _, steps = own_code.narrow(value, read.steps)
        parts = self._knowledge.parts.setdefault((block.key, name), {})
        if steps not in parts and () not in parts and name in block.bindings:
            self.is_outdated = True
        parts[steps] = None
        if name not in block.bindings:
            self._bind(block, name, value, own_code.only_parts(value, parts))
        return [block.bindings[name]]

    def _bind(self, block: Block, name: str, value: Any, needed: Any) -> None:
        """Give a variable its author's statement, or else a line for the value that it needs."""
        is_elsewhere = self._places.get(id(value), (block,))[0] is not block
        statement = None
        if needed is value and not is_elsewhere:
            statement = origins.maker_of(block, name, value, name not in self._knowledge.as_data)
        if statement:
            self._add_statement(block, statement, name, value)
            return
        last = next(reversed(block.binders(name)), None)
        piece = Piece(block.position_of(last) if last else FIRST + 0.5)
        block.bindings[name] = block.pieces["value", name] = piece
        try:
            piece.text, needs = self._line_for(block, name, needed)
        except UnsupportedError as error:
            if error.code == refusals.CODE:
                raise
            if last is None or not origins.makes_object(last, value, block.scope):
                raise refusals.unstorable(f"{module_of(block.scope)}:{name}", error) from None
            del block.pieces["value", name]
            self._add_statement(block, last, name, value)
        else:
            (block.piece if isinstance(block, FunctionBlock) else piece).needs += needs

    def _line_for(self, block: Block, name: str, value: Any) -> tuple[str, list[Piece]]:
        """A line that gives a variable a value, with what must have been run before it."""
        literal = values.literal_for(value)
        if literal:
            return f"{name} = {literal}  {AS_SAVED}", []
        declared = lookup.plain_name(value)
        home, _, qualname = declared.partition(":")
        is_here = home == module_of(block.scope)
        is_found = callable(value) and lookup.find(declared) is value and qualname.isidentifier()
        is_itself = is_here and qualname == name and isinstance(block, ModuleBlock)
        if is_found and not is_itself and (is_own(home) or is_imported(value)):
            needs = self._add_named(declared, value) if is_own(home) else []
            if is_here:
                return f"{name} = globals()[{qualname!r}]  {AS_SAVED}", needs
            return imports.line_for(home, name, qualname), needs
        if is_own_class(value) and is_here and not is_found:
            key = f"{qualname}#{len(self._keys) + 1}"
            return f"{name} = globals()[{key!r}]  {AS_SAVED}", [self._keep_class(value, key)]
        encoded = encode(value)
        if isinstance(block, ModuleBlock) and f"{block.name}:{name}" in encoded.names:
            raise UnsupportedError("its text is missing, or was edited after it had run.")
        if values.size_of(encoded) > values.MOST_BYTES:
            raise UnsupportedError(
                f"it has over {values.MOST_BYTES >> 20} MiB. Put it in the tree."
            )
        self.stored.append(encoded)
        self.with_data.add(f"{block.name}:{name}" if isinstance(block, ModuleBlock) else block.name)
        line = f"{name} = {VALUE_GETTER}({len(self.stored) - 1})  {AS_SAVED}"
        return line, self.add(own_code_of(encoded))

    def _add_statement(
        self, block: Block, statement: Statement, name: str = "", value: Any = ABSENT
    ) -> Piece:
        """`name` is the variable that it binds, and `value` is given if the variable keeps that."""
        is_new = statement not in block.pieces
        piece = block.pieces.setdefault(
            statement, Piece(block.position_of(statement), statement.text)
        )
        if value is not ABSENT:
            block.bindings[name] = piece
        if value is not ABSENT and isinstance(block, FunctionBlock):
            block.values = origins.variables_around(statement, value) | block.values
            if is_own_class(value) and isinstance(statement.node, ast.ClassDef):
                self._places.setdefault(id(value), (block, piece))
        if not is_new:
            return piece
        uses = statement.uses(block.flags)
        for read in uses.reads:
            refusals.check_readable(read, block.scope, statement)
            pieces = self._need(block, read, statement)
            piece.needs += [] if read.is_deferred else pieces
        for imported in uses.imports:
            self._add_inner_import(block, imported, statement)
        if name:
            self._add_companions(block, statement, name, value)
        return piece

    def _add_companions(self, block: Block, statement: Statement, name: str, value: Any) -> None:
        """Add the later statements that complete a definition, such as its registration."""
        held = origins.definitions_in_tables(value)
        if literal_of(statement.assigned_value) and not origins.is_code(value):
            return
        for later in origins.companions(block, statement, name):
            self._add_statement(block, later)
        for definition in held:
            if lookup.find(lookup.plain_name(definition)) is definition:
                self._add_named(lookup.plain_name(definition), definition)
        if is_own_class(value) and isinstance(block, ModuleBlock):
            for scope, call in origins.registrations_elsewhere(value, name, block.scope):
                self._add_statement(self._module(scope), call)

    def _add_import(self, block: Block, statement: Statement, read: Read) -> list[Piece]:
        alias = imports.alias_in(statement, read.name)
        assert alias is not None
        value = imports.value_of(statement, alias, block.scope)
        origin = imports.origin_of(statement, block.scope)
        position = block.position_of(statement)
        is_plain = isinstance(statement.node, ast.Import) and not alias.asname
        pieces = [] if is_plain else [block.add_import(statement, alias)]
        if lookup.is_module(value):
            refusals.check_library_settings(value, read)
            deepest = imports.deepest_module(value, read)
            is_deeper = deepest != private_names.original(module_of(vars(value)))
            if is_plain or (is_deeper and is_own_module(value)):
                pieces.append(block.add_text(f"import {deepest}", position))
        if is_own_module(origin) and vars(origin) is not block.scope:
            self._need(self._module(vars(origin)), Read(alias.name, read.steps, True))
        else:
            self._need_in_module(value, read)
        return pieces

    def _need_in_module(self, module: Any, read: Read) -> None:
        if is_own_module(module):
            block = self._module(vars(module))
            for name in [str(read.steps[0].key)] if read.steps else written_in(block.scope):
                self._need(block, Read(name, read.steps[1:], True))

    def _add_inner_import(self, block: Block, imported: Import, statement: Statement) -> None:
        """Add what a function takes from one of the user's modules that it imports itself."""
        name = imported_module(imported, block.scope)
        if not name or not imports.is_own_package(lookup.package_of(name)):
            return
        for module in (name, *(f"{name}.{member}" for member in imported.names)):
            with contextlib.suppress(ImportError):
                self._module(vars(importlib.import_module(module)))
        for scope, read in imported_reads(imported, statement.code(0), block.scope):
            self._need(self._module(scope), read)

    def _keep_class(self, cls: type, key: str) -> Piece:
        """Add a class that no global holds, and keep it among the globals under all of its name."""
        module = self._module(scope_of(cls))
        if self._keys.setdefault(f"{module.name}:{key}", cls) is not cls:
            raise refusals.two_versions(f"{module.name}:{key}")
        if id(cls) not in self._places:
            statement = origins.statement_of_class(cls, module)
            if statement is None:
                raise refusals.no_text(lookup.plain_name(cls))
            if statement.enclosing:
                function = FunctionBlock(module, statement, {cls.__name__: cls})
                self._add_statement(function, statement, cls.__name__, cls)
            else:
                self._places[id(cls)] = module, self._add_statement(module, statement, cls.__name__)
        block, piece = self._places[id(cls)]
        keeper = block.add_text(f"globals()[{key!r}] = {cls.__name__}", piece.position + 0.5)
        keeper.needs.append(piece)
        return block.piece if isinstance(block, FunctionBlock) else keeper

    def _add_nested_function(self, nested: NestedFunction) -> None:
        """Add a function's text inside an empty copy of the function that it is written in."""
        node, code, scope = nested
        module = self._module(scope)
        statement = origins.statement_of_function(code, scope)
        if statement is None:
            raise refusals.no_text(node.site)
        uses = uses_of(code)
        annotations = [
            read for read in statement.uses(0).reads if is_imported(scope.get(read.name))
        ]
        for read in (*uses.reads, *annotations):
            refusals.check_readable(read, scope, statement)
            self._need(module, read._replace(is_deferred=True))
        modules = dict(node.imports)
        for imported in (*uses.imports, *(Import(name, 0, ()) for name in modules.values())):
            self._add_inner_import(module, imported, statement)
        declarations = [
            imports.line_for(modules[name], name)
            if name in modules
            else f"{name} = None  {IN_THE_TREE}"
            for name in code.co_freevars
            if name != "__class__"
        ]
        module.add_site(statement, declarations, code.co_freevars)
