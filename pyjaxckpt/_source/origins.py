"""Find the statements that made a live value, and those that complete it."""

import ast
import builtins
import contextvars
import sys
import threading
import typing
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

from .._format.graph.source import VALUE_GETTER
from .._objects.code.own_code import Scope, is_own_class, is_own_module, module_of
from .._objects.code.summaries import summarise
from .._objects.kinds.equality import STATELESS
from .._objects.libraries import library_of
from .._objects.libraries.library import words
from .._objects.reflect import contents, lookup, nested_functions, source, syntax
from .._objects.reflect.classes import ClassLayouts
from .._objects.reflect.lookup import ABSENT
from .._runtime.cpython.reads import Read
from .blocks import Block, ModuleBlock
from .remarks import AS_SAVED
from .statements import Statement, all_statements, callee_of, literal_of, qualname_of

# Calling into these only makes a value, so a statement that does is safe to run again.
_MAKERS = words(
    "beartype collections contextvars functools jaxtyping operator threading typing _thread"
)
_BUILT_IN_MAKERS = words("dict enumerate frozenset list object range set sorted tuple zip")
_CONTAINER_MAKERS = [(name,) for name in (*_BUILT_IN_MAKERS, "collections", "defaultdict", "deque")]
_IDENTITIES = (object, typing.TypeVar, typing.NewType, threading.local, contextvars.ContextVar)
_ADDING = ("def", "register", "append", "extend", "update")


def functions_of(value: Any) -> list[Any]:
    """The user's functions that are a part of a class or a function, behind any decorators."""
    layouts = ClassLayouts()
    found = []
    pending = [value]
    for holder in pending:
        if not lookup.is_class(holder):
            found += summarise(holder, lookup.plain_name, layouts).functions
            continue
        members = list(vars(holder).values())
        inner = (m for m in members if lookup.is_class(m))
        pending += [m for m in inner if m.__qualname__.startswith(f"{holder.__qualname__}.")]
        pending += [m for m in members if hasattr(type(m), "__get__") and not lookup.is_class(m)]
    return found


def definitions_in_tables(value: Any) -> list[Any]:
    """The user's classes and functions in a registry, or in those that a class has."""
    if lookup.is_class(value):
        tables = [v for k, v in vars(value).items() if type(v) in (dict, list) and k[:2] != "__"]
    else:
        tables = [value] if type(value) in (dict, list) or is_own_class(type(value)) else []
    found = summarise(tables, lookup.plain_name, ClassLayouts()).referred
    return [definition for definition in found if definition not in (value, type(value))]


def maker_of(block: Block, name: str, value: Any, may_compute: bool) -> Statement | None:
    """The author's statement that gives a variable the value that it has, if one is seen to."""
    for statement in reversed(block.binders(name)):
        if _defines(statement, value, block.scope) or _has_literal(statement, value):
            return statement
        right_side = statement.assigned_value
        if right_side is None or statement.is_in_loop or not may_compute:
            continue
        alias = syntax.dotted(right_side)
        if alias and _value_of(alias, block) is not value:
            continue  # it is in a branch that was not taken
        if callee_of(right_side) == (VALUE_GETTER,) or statement.text.endswith(AS_SAVED):
            return None
        is_safe = _only_makes_a_value(statement, block.scope)
        if _has_only_identity(value) and (is_safe or isinstance(block, ModuleBlock)):
            return statement
        if (is_safe and is_code(value)) or _makes_registry(right_side, value):
            return statement
    return None


def _makes_registry(call: ast.expr, value: Any) -> bool:
    """Whether it makes an object of the user's own, which decorators then fill with definitions."""
    if not (isinstance(call, ast.Call) and is_own_class(type(value))):
        return False
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    is_constructor = callee_of(call)[-1:] == (type(value).__name__,)
    is_empty = all(map(literal_of, arguments)) and not contents.holds_arrays(value, ClassLayouts())
    return is_constructor and is_empty and bool(definitions_in_tables(value))


def _value_of(words: tuple[str, ...], block: Block) -> Any:
    value = ChainMap[str, Any](dict(block.values), block.scope, vars(builtins)).get(
        words[0], ABSENT
    )
    for word in words[1:]:
        value = getattr(value, word, ABSENT)
    return value


def earlier_binder(block: Block, name: str, reader: Statement | None) -> Statement | None:
    """The statement that gave a definition a value which the variable no longer shows."""
    binders = block.binders(name)
    before = [one for one in binders if block.position_of(one) < block.position_of(reader)]
    if name not in block.values:
        before = before or binders  # a function reads it when it is called
    elif before and before[-1].text == binders[-1].text and reader is not binders[-1]:
        return None
    if not before:
        return None
    last = before[-1]
    is_definition = isinstance(last.node, (*syntax.DEFINITIONS, ast.Import, ast.ImportFrom))
    is_safe = last.assigned_value and not last.is_in_loop and _only_makes_a_value(last, block.scope)
    return last if is_definition or is_safe else None


def makes_object(statement: Statement, value: Any, scope: Scope) -> bool:
    """For a value that cannot be data: whether a call makes it, as for a primitive or a wrapper."""
    if not isinstance(statement.assigned_value, ast.Call):
        return False
    is_function = bool(functions_of(value)) and not contents.holds_arrays(value, ClassLayouts())
    is_container = callee_of(statement.assigned_value)[:1] in _CONTAINER_MAKERS
    return not is_container and (is_function or _only_makes_a_value(statement, scope))


def statement_of_class(cls: type, module: ModuleBlock) -> Statement | None:
    """For a class that was made in a function, or whose name has gone to another."""
    texts = dict.fromkeys(statement.parsed for statement in module.statements)
    every = (statement for parsed in texts for statement in all_statements(parsed))
    classes = (statement for statement in every if isinstance(statement.node, ast.ClassDef))
    named = (statement for statement in classes if qualname_of(statement) == cls.__qualname__)
    fitting = [statement for statement in named if _defines(statement, cls, module.scope)]
    if not fitting or any(isinstance(node, ast.ClassDef) for node in fitting[0].enclosing[-1:]):
        return None
    return max(reversed(fitting), key=lambda statement: _is_from_same_lines(statement, cls))


def statement_of_function(code: CodeType, scope: Scope) -> Statement | None:
    """A nested function's `def`, or the outermost lambda that it is a part of."""
    parsed = source.written_in(code, scope)
    written = parsed.definition_of(code) if parsed else None
    if not (parsed and written):
        return None
    *_, holder = (statement for statement in all_statements(parsed) if statement.holds(written))
    if holder.node is written:
        return holder
    lambdas = (node for node in ast.walk(holder.node) if isinstance(node, ast.Lambda))
    candidates = (Statement(node, parsed, holder.enclosing) for node in lambdas)
    return next(statement for statement in candidates if statement.holds(written))


def _defines(statement: Statement, value: Any, scope: Scope) -> bool:
    """Whether a `def` or a `class` statement is the one that made a value."""
    node = statement.node
    if not isinstance(node, syntax.DEFINITIONS):
        return type(node).__name__ == "TypeAlias" and type(value).__name__ == "TypeAliasType"
    functions = [f for f in functions_of(value) if f.__globals__ is scope]
    if isinstance(node, ast.ClassDef) and is_own_class(value):
        written = [
            f for f in functions if f.__code__.co_qualname.startswith(f"{value.__qualname__}.")
        ]
        fields = (s.target for s in node.body if isinstance(s, ast.AnnAssign))
        declared = {field.id for field in fields if isinstance(field, ast.Name)}
        layout = ClassLayouts()[value]
        inherited = {
            name for base in value.__mro__[1:] for name in ClassLayouts()[base].field_names
        }
        # linen gives each module two fields of its own.
        is_complete = set(layout.field_names) - inherited - {"parent", "name"} <= declared
        is_named = value.__name__ == node.name and lookup.home_of(value) == module_of(scope)
        return is_named and is_complete and all(_is_written_in(statement, f) for f in written)
    written = [f for f in functions if f.__code__.co_name == node.name]
    if not written:  # a decorator may have made anything of it
        return bool(node.decorator_list) and type(value) not in contents.SCALARS
    return any(_is_written_in(statement, function) for function in written)


def _is_written_in(statement: Statement, function: Any) -> bool:
    if function.__code__.co_name.startswith("__annotate"):
        return True
    return any(map(statement.holds, statement.parsed.definitions_like(function.__code__)))


def _is_from_same_lines(statement: Statement, value: Any) -> bool:
    """Whether a class was made by these very lines, and not by others that differ in a constant."""
    for function in functions_of(value):
        parsed = source.written_in(function.__code__, function.__globals__)
        if parsed and parsed.text.strip() == statement.parsed.text.strip():
            written = statement.parsed.definition_of(function.__code__)
            if written and statement.holds(written):
                return True
    return False


def _has_literal(statement: Statement, value: Any) -> bool:
    literal = literal_of(statement.assigned_value)
    return bool(literal) and type(value) is type(literal[0]) and _spelt(value) == _spelt(literal[0])


def _spelt(value: Any) -> list[str]:
    summary = summarise(value, lookup.plain_name, ClassLayouts())
    return [*summary.portable, *map(str, summary.functions)]


def _has_only_identity(value: Any) -> bool:
    """Whether no data can stand for a value, so that only its statement can make it again."""
    return lookup.is_class(value) or type(value) in (*_IDENTITIES, *STATELESS)


def is_code(value: Any) -> bool:
    """Whether a value is better read as text: a function, a type, or a table of them."""
    layouts = ClassLayouts()
    is_table = type(value) in (dict, list, tuple)
    items = contents.held_by(value, layouts) if is_table else [value]
    is_type = lookup.package_of(type(value).__module__) in ("typing", "types")
    has_code = (is_type and hasattr(value, "__args__")) or any(map(callable, items))
    return has_code and not is_own_class(type(value)) and not contents.holds_arrays(value, layouts)


def _only_makes_a_value(statement: Statement, values: Mapping[str, Any]) -> bool:
    """Whether running it again is sure to be quick, and to change nothing else."""
    calls = (node for node in syntax.in_same_scope(statement.node) if isinstance(node, ast.Call))
    return all(_is_maker(callee_of(call), values) for call in calls)


def _is_maker(callee: tuple[str, ...], values: Mapping[str, Any]) -> bool:
    if not callee or callee[0] not in values:
        return bool(callee) and callee[0] in _BUILT_IN_MAKERS
    package = _package_of(values[callee[0]])
    return bool(library_of(package)) or package in _MAKERS


def _package_of(value: Any) -> str:
    return lookup.package_of(
        module_of(vars(value)) if lookup.is_module(value) else lookup.home_of(value)
    )


def companions(block: Block, statement: Statement, name: str) -> Iterator[Statement]:
    """The later statements that complete what this one defines, until its name goes to another."""
    for later in block.statements:
        if block.position_of(later) <= block.position_of(statement):
            continue
        if not later.is_in_loop and _completes(later, name, block.scope):
            yield later
        elif name in later.binds and Read(name) not in later.uses(0).reads:
            return


def registrations_elsewhere(cls: type, name: str, home: Scope) -> Iterator[tuple[Scope, Statement]]:
    """The calls that register a class in the other modules that have imported it."""
    for module in list(sys.modules.values()):
        scope = lookup.own_dict(module)
        if scope.get(name) is cls and scope is not home and is_own_module(module):
            for statement in ModuleBlock(scope).statements:
                is_call = (
                    isinstance(statement.node, (ast.Expr, ast.For)) and not statement.is_in_loop
                )
                if is_call and _completes(statement, name, scope):
                    yield scope, statement


def _completes(statement: Statement, name: str, values: Mapping[str, Any]) -> bool:
    """Whether a statement registers what a name holds, or gives it a rule, a member or an item."""
    node = statement.node
    match node:
        case ast.Expr(ast.Call() as call):
            return _adds_to(call, name) or (_registers(call, values) and _mentions(call, name))
        case ast.FunctionDef(decorator_list=decorators) | ast.ClassDef(decorator_list=decorators):
            return any(_adds_to(decorator, name) for decorator in decorators)
        case ast.Assign([ast.Attribute(holder)]):
            return syntax.dotted(holder) == (name,)
        case ast.Assign([ast.Subscript(holder, key)]):
            return name in (*syntax.dotted(holder)[:1], *syntax.dotted(key))
        case ast.For(iter=items, body=body):
            calls = [getattr(inner, "value", inner) for inner in body]
            return _mentions(items, name) and all(_registers(call, values) for call in calls)
    return False


def _adds_to(node: ast.AST, name: str) -> bool:
    callee = callee_of(node)
    return len(callee) == 2 and callee[0] == name and callee[1].startswith(_ADDING)


def _registers(node: ast.AST, values: Mapping[str, Any]) -> bool:
    callee = callee_of(node)
    if not callee or "register" not in callee[-1].lower():
        return False
    return _package_of(values.get(callee[0])) not in sys.stdlib_module_names  # as `atexit` is


def _mentions(node: ast.AST, name: str) -> bool:
    return any(isinstance(n, ast.Name) and n.id == name for n in syntax.in_same_scope(node))


def variables_around(statement: Statement, value: Any) -> dict[str, Any]:
    """What a nested class or function shows of the variables of the function that made it."""
    functions = functions_of(value)
    found: dict[str, Any] = {}
    if isinstance(statement.node, ast.ClassDef) and lookup.is_class(value):
        found |= _copied_by_class(statement.node, value)
    for function in functions:
        written = source.definition_of(function.__code__, function.__globals__)
        if written and statement.holds(written):
            defaults = dict(source.defaults_of(function))
            expressions = source.written_defaults(written).items()
            found |= _variables([(node, defaults.get(name, ABSENT)) for name, node in expressions])
            found |= dict(nested_functions.cells_of(function))
    return found


def _copied_by_class(node: ast.ClassDef, cls: type) -> dict[str, Any]:
    pairs: list[tuple[Any, Any]] = list(
        zip(node.bases, vars(cls).get("__orig_bases__", cls.__bases__))
    )
    members = {**vars(cls), **vars(cls).get("_field_defaults", {})}
    for statement in node.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                keywords = value.keywords if isinstance(value, ast.Call) else []
                default = next((k.value for k in keywords if k.arg == "default"), value)
                pairs.append((default, members.get(name, ABSENT)))
    return _variables(pairs)


def _variables(pairs: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    return {n.id: value for n, value in pairs if isinstance(n, ast.Name) and value is not ABSENT}
