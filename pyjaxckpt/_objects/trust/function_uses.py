"""What one function uses, from its syntax: values from outside it, and attributes of the rest."""

import ast
import builtins
import functools
import itertools
import os
import string
import sys
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..._runtime.cpython.reads import Import, Step, uses_of
from ..code.own_code import Scope, is_own_class, narrow
from ..code.reach import imported_module
from ..libraries import CHANGING_METHODS, MUTATORS, guarded_methods, is_own
from ..libraries.library import UNSAFE_KEYWORDS
from ..reflect import classes, lookup, source, syntax
from ..reflect.lookup import ABSENT
from . import array_reads
from .new_values import NewValues, name_bound_by

_REFUSED_SYNTAX: dict[type, str] = {
    **dict.fromkeys((ast.AsyncFunctionDef, ast.Await), "is asynchronous"),
    ast.ClassDef: "defines a class",
    ast.Global: "assigns to a global",
    ast.MatchClass: "matches a class pattern",
}
_READERS = (
    *(ast.Attribute, ast.BinOp, ast.Call, ast.Compare, ast.For, ast.FormattedValue, ast.Starred),
    *(ast.Subscript, ast.UnaryOp, ast.comprehension),
)
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_HANDING_ON = (max, min, typing.cast, functools.partial, functools.reduce, itertools.accumulate)
_CHANGING_ITEMS = MUTATORS | {"update"}
_TEXT_ATTRIBUTES = ("__name__", "__qualname__")


class NotOnlyComputing(Exception):
    """Completes the sentence "It needs trust, because it ..."."""


class FunctionUses(ast.NodeVisitor):
    """Reads a function, and raises NotOnlyComputing for anything that it cannot account for."""

    def __init__(self, code: types.CodeType, scope: Scope, cells: Mapping[str, Any]) -> None:
        """`cells` has the free variables whose values are not the file's."""
        # Each value from outside, with its spelling, and whether it is only called, and safely.
        self.values: list[tuple[Any, str, bool]] = []
        self.attributes: set[str] = set()  # those that it takes from any other value
        self.methods: set[str] = set()  # those of them that it calls
        self.changes_self = False
        self.changes_state = False  # of `self` after its constructor, or by calling `update`
        self.may_extend = False  # by `+=` or its like, on a value that it has not made
        definition = source.definition_of(code, scope)
        if definition is None:
            raise NotOnlyComputing("has no source to read")
        self._name = code.co_name
        self._cells = cells
        self._outer = dict(cells)
        for read in uses_of(code).reads:
            self._outer[read.name] = scope.get(read.name, vars(builtins).get(read.name, ABSENT))
            if self._outer[read.name] is ABSENT:
                raise NotOnlyComputing(f"reads {read.name}, which is not defined")
        self._nodes = list(ast.walk(definition))
        self._parents = {child: n for n in self._nodes for child in ast.iter_child_nodes(n)}
        for name, value in _imported_by(self._nodes, scope):
            if self._outer.setdefault(name, value) is not value:
                raise NotOnlyComputing(f"imports something else as {name}")
        parameters = [node.arg for node in self._nodes if isinstance(node, ast.arg)]
        bound = [node for node in self._nodes[1:] if name_bound_by(node)]
        self._local = {*parameters, *map(name_bound_by, bound)}
        collected = [node.kwarg for node in self._nodes if isinstance(node, ast.arguments)]
        given = {
            node.arg for node in self._nodes if type(node) is ast.arg and node not in collected
        }
        self._new = NewValues(self._nodes[1:], {*given, *self._outer}, self._value_of)
        is_rebound = parameters.count("self") > 1 or "self" in map(name_bound_by, bound)
        self._has_self = (
            code.co_varnames[: min(1, code.co_argcount)] == ("self",) and not is_rebound
        )
        if isinstance(definition, ast.AsyncFunctionDef):
            self.generic_visit(definition)
        for statement in syntax.body_of(definition):
            self.visit(statement)

    def generic_visit(self, node: ast.AST) -> None:
        if type(node) in _REFUSED_SYNTAX:
            raise NotOnlyComputing(_REFUSED_SYNTAX[type(node)])
        for field, value in ast.iter_fields(node):
            children = value if isinstance(value, list) else [value]
            for child in children:
                if isinstance(child, ast.AST):
                    is_type = field in ("annotation", "returns") and not self._runs_code(child)
                    if not is_type:
                        self.visit(child)

    def _runs_code(self, annotation: ast.AST) -> bool:
        parts = list(ast.walk(annotation))
        holders = [part.value for part in parts if isinstance(part, ast.Subscript)]
        is_own_holder = (
            is_own(lookup.home_of(self._value_of(holder)))
            or ast.unparse(_root_of(holder)) in self._local
            for holder in holders
        )
        return any(isinstance(part, (ast.Call, ast.NamedExpr)) for part in parts) or any(
            is_own_holder
        )

    def _value_of(self, node: ast.AST) -> Any:
        """What an expression stands for, if that is known without running it. Else ABSENT."""
        if isinstance(node, ast.Name):
            # A name that is a global in one scope and a local in another is taken for both.
            return ABSENT if node.id in self._local else self._outer.get(node.id, ABSENT)
        if isinstance(node, ast.Attribute) and not node.attr.startswith("__"):
            step = Step("attribute", node.attr)
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            step = Step("item", node.slice.value)  # type: ignore[arg-type]
        else:
            return ABSENT
        holder = self._value_of(node.value)
        if holder is ABSENT or holder is os.environ:
            return ABSENT
        if lookup.is_module(holder):
            return lookup.own_dict(holder).get(step.key, ABSENT)
        part, taken = narrow(holder, (step,))
        return part if taken else ABSENT

    def _is_from_outside(self, node: ast.AST, *, is_called_safely: bool = False) -> bool:
        """Note the value of an expression, if it is known."""
        value = self._value_of(node)
        if value is not ABSENT:
            self._note_value(node, value, is_called_safely)
        return value is not ABSENT

    def _note_value(self, node: ast.AST, value: Any, is_called_safely: bool = False) -> None:
        if _is_mutable(value) and self._is_passed_on(node, value):
            raise NotOnlyComputing(f"passes on {ast.unparse(node)}, which could then be changed")
        if value is functools.wraps and not self._decorates_a_definition(self._parents[node]):
            raise NotOnlyComputing("uses wraps on a function that it has not defined")
        if type(value) is not np.ndarray or value.dtype.hasobject:
            self.values.append((value, ast.unparse(node), is_called_safely))

    def _decorates_a_definition(self, call: ast.AST) -> bool:
        definition = self._parents.get(call)
        return isinstance(definition, ast.FunctionDef) and definition.decorator_list[-1:] == [call]

    def _is_passed_on(self, node: ast.AST, value: Any) -> bool:
        """Whether other code can get the value of an expression, or a mutable part of it."""
        if isinstance(value, np.ndarray):
            return not array_reads.only_reads(node, self._parents, self._value_of)
        parent = self._parents[node]
        user = self._parents[parent] if isinstance(parent, ast.keyword) else parent
        parts = value.values() if isinstance(value, dict) else value
        has_mutable_parts = isinstance(value, (dict, list, tuple)) and any(map(_is_mutable, parts))
        if isinstance(user, ast.Call) and node is not user.func:
            callee = self._value_of(user.func)
            if callee is len or array_reads.only_reads(node, self._parents, self._value_of):
                return False
            is_library = callee is not ABSENT and not is_own(lookup.home_of(callee))
            return has_mutable_parts or not is_library or callee in _HANDING_ON
        is_container = isinstance(value, (dict, list, set))
        if is_container and isinstance(parent, ast.Attribute) and parent.attr in _CHANGING_ITEMS:
            raise NotOnlyComputing(f"changes {ast.unparse(node)}")
        return has_mutable_parts or not isinstance(parent, _READERS)

    def visit_Name(self, node: ast.Name) -> None:
        if node.id in self._outer and isinstance(node.ctx, ast.Load):
            self._note_value(node, self._outer[node.id])

    def visit_Nonlocal(self, node: ast.Nonlocal) -> None:
        if self._cells.keys() & node.names:
            raise NotOnlyComputing("assigns to a variable of the program")

    def visit_Subscript(self, node: ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._note_change(node.value)
        elif self._is_from_outside(node):
            return
        self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.value, (ast.List, ast.Set, ast.Dict)):
            self._note_change(node.target)
        elif isinstance(node.op, ast.Mult) or not isinstance(node.value, ast.Constant):
            self.may_extend |= not self._new.is_container(node.target)
        self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._note_assignment(node.value)
        elif self._is_from_outside(node):
            return
        elif node.attr in _TEXT_ATTRIBUTES:
            return self._visit_as_text(node.value)
        elif node.attr in CHANGING_METHODS:
            self._note_assignment(node.value)
        elif node.attr in _CHANGING_ITEMS:  # a method that is taken, to be called later
            self.changes_state = True
        if node.attr in guarded_methods() and isinstance(node.ctx, ast.Load):
            raise NotOnlyComputing(f"passes on .{node.attr}, which can call any method by name")
        self._note_attribute(node.attr)
        self.visit(node.value)

    def _note_attribute(self, name: str) -> None:
        if name.startswith("__"):
            raise NotOnlyComputing(f"uses .{name}")
        self.attributes.add(name)

    def visit_Compare(self, node: ast.Compare) -> None:
        for operand in (node.left, *node.comparators):
            self._visit_as_text(operand)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> None:
        self._visit_as_text(node.value)
        if node.format_spec:
            self.visit(node.format_spec)

    def _visit_as_text(self, node: ast.expr) -> None:
        """Read an expression that is only compared or made text, and so may be a value's class."""
        match node:
            case ast.Attribute(value=value, attr="__class__"):
                self.visit(value)
            case ast.Call(args=[value], keywords=[]) if self._value_of(node.func) is type:
                self.visit(value)
            case _:
                self.visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        arguments: list[ast.AST] = [*node.args, *node.keywords]
        is_safe = not any(k.arg is None or k.arg in UNSAFE_KEYWORDS for k in node.keywords)
        if isinstance(node.func, ast.Attribute) and node.func.attr in guarded_methods():
            is_safe = is_safe or self._note_method_keyword(node.keywords)
        if self._value_of(node.func) is isinstance and len(node.args) == 2:
            arguments = [node.args[0], *self._not_classes(node.args[1])]
        if not self._is_form_of_attribute(node):
            if isinstance(node.func, ast.Attribute) and self._value_of(node.func) is ABSENT:
                self._visit_method(node.func, is_safe)
            elif not self._is_from_outside(node.func, is_called_safely=is_safe):
                self.visit(node.func)
        for argument in arguments:
            self.visit(argument)

    def _note_method_keyword(self, keywords: list[ast.keyword]) -> bool:
        """Note the literal name in `method=`, if that is the only keyword that could do harm."""
        match [k for k in keywords if k.arg is None or k.arg in UNSAFE_KEYWORDS]:
            case [ast.keyword(arg="method", value=ast.Constant(value=str(name)))]:
                self._note_attribute(name)
                return name not in guarded_methods()
        return False

    def _not_classes(self, node: ast.expr) -> list[ast.expr]:
        parts = node.elts if isinstance(node, ast.Tuple) else [node]
        values = map(self._value_of, parts)
        return [
            part
            for part, value in zip(parts, values)
            if not lookup.is_class(value) or _decides_on_instances(value)
        ]

    def _is_form_of_attribute(self, call: ast.Call) -> bool:
        """Note `getattr` or its like with a literal name, which is only a plain attribute."""
        match call.args:
            case [holder, ast.Constant(value=str(name)), *_]:
                function = self._value_of(call.func)
            case _:
                return False
        is_special = name in guarded_methods() or name in CHANGING_METHODS
        if ast.unparse(call.func) == "object.__setattr__":
            self._note_assignment(holder)
        elif (function is not getattr and function is not hasattr) or is_special:
            return False
        self._note_attribute(name)
        return True

    def _visit_method(self, method: ast.Attribute, is_called_safely: bool) -> None:
        name = method.attr
        holder = method.value
        is_inherited = ast.unparse(holder) == "super()"
        if is_inherited and name == self._name:
            return  # a method is judged with all that it overrides
        if isinstance(holder, ast.Constant) and name == "format":
            fields = string.Formatter().parse(str(holder.value))
            if not any("." in (field or "") or "{" in (spec or "") for _, field, spec, _ in fields):
                return
        if name in guarded_methods() and not is_called_safely:
            raise NotOnlyComputing(f"calls .{name} with keywords that can name any method")
        is_index_update = isinstance(holder, ast.Subscript) and name == "add"
        if name in MUTATORS and not is_index_update:
            self._note_change(holder)
        elif name in CHANGING_METHODS:
            self._note_assignment(holder)
        elif name == "update":
            self.changes_state |= not self._new.is_container(holder)
        self._note_attribute(name)
        self.methods.add(name)
        if not is_inherited:
            self.visit(holder)

    def _note_change(self, changed: ast.expr) -> None:
        """Allow a change to the items of a new value, or of anything that `self` holds."""
        if not self._new.is_container(changed):
            self._note_change_to_self(_root_of(changed), changed)
            # Even in a constructor, what `self` holds may be its class's.
            self.changes_state |= not isinstance(changed, ast.Name)

    def _note_assignment(self, holder: ast.expr) -> None:
        """Allow an attribute to be set on a new object or on `self`, and on nothing they hold."""
        if not self._new.is_object(holder):
            self._note_change_to_self(holder, holder)

    def _note_change_to_self(self, root: ast.expr, changed: ast.expr) -> None:
        if not (isinstance(root, ast.Name) and root.id == "self" and self._has_self):
            raise NotOnlyComputing(f"changes {ast.unparse(changed)}")
        self.changes_self = True
        self.changes_state |= self._name not in _CONSTRUCTORS


def _imported_by(nodes: list[ast.AST], scope: Scope) -> Iterator[tuple[str, Any]]:
    """What the import statements among some nodes bind, if they would run no module."""
    for node in nodes:
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            if isinstance(node, ast.ImportFrom):
                module = imported_module(Import(node.module or "", node.level, ()), scope)
                value = lookup.own_dict(sys.modules.get(module)).get(alias.name, ABSENT)
            else:
                module = alias.name
                value = sys.modules.get(module if alias.asname else lookup.package_of(module))
            if module not in sys.modules or value is ABSENT:
                raise NotOnlyComputing(f"imports {alias.name}")
            yield alias.asname or alias.name.partition(".")[0], value


def _decides_on_instances(cls: type) -> bool:
    has_hook = any(is_own_class(base) and "__subclasshook__" in vars(base) for base in cls.__mro__)
    return has_hook or is_own_class(type(cls))


def _is_mutable(value: Any) -> bool:
    if isinstance(value, (list, dict, set, np.ndarray)):
        return True
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return is_own_class(type(value)) and not (callable(value) or classes.is_frozen(type(value)))


def _root_of(node: ast.expr) -> ast.expr:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node
