"""What the names in a lambda stand for outside it, found without running a property."""

import ast
import builtins
import os
import sys
import types
from typing import Any, Literal, NamedTuple

from ...._errors import UntrustedError
from ...._format.graph import expressions
from ...libraries import has_role
from ...reflect import contents, lookup, nested_functions
from ...reflect.classes import ClassLayouts, is_frozen
from ...reflect.lookup import ABSENT
from . import access


class DoesNotFit(Exception):
    """Says what about a lambda cannot be written as an expression."""


class Outer(NamedTuple):
    """A name, or a chain of attributes on one."""

    name: str
    value: Any  # ABSENT if only running code would tell. For a method, its function.
    # Whether the value is stored as it is now, or else fetched from its holder at each call.
    way: Literal["captured", "attribute", "method"]
    is_constant: bool  # nothing can make the chain lead to another object


class Surroundings:
    """The cells and globals of one lambda."""

    def __init__(self, function: types.FunctionType, layouts: ClassLayouts) -> None:
        self._function = function
        self._layouts = layouts
        code = function.__code__
        self._cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        module = sys.modules.get(str(function.__globals__.get("__name__")))
        site = (
            nested_functions.find(module, nested_functions.qualname_of(code))
            if self._cells
            else None
        )
        names = site.rebound_variables() if site else ()
        # The variables that another function may assign to.
        self.rebound = {name: cell for name, cell in self._cells.items() if name in names}

    def find(self, node: Any, bound: frozenset[str]) -> Outer | None:
        """None for an expression that depends on an argument, or that is not such a chain."""
        if isinstance(node, ast.Name) and node.id not in bound:
            return Outer(node.id, self._variable(node.id), "captured", node.id not in self.rebound)
        holder = self.find(node.value, bound) if isinstance(node, ast.Attribute) else None
        if holder is None or holder.value is ABSENT or holder.way == "method":
            return None
        if node.attr in expressions.METHODS and access.has_listed_method(holder.value, node.attr):
            return None
        return self._attribute(holder, node.attr)

    def _attribute(self, holder: Outer, attribute: str) -> Outer:
        name = f"{holder.name}.{attribute}"
        value = holder.value
        member = lookup.class_member(type(value), attribute)
        if lookup.is_module(value) or lookup.is_class(value) or attribute.startswith("__"):
            return self._captured(holder, attribute)
        is_stored = attribute in self._layouts[type(value)].attributes_of(value)
        is_forwarded = member is ABSENT and hasattr(type(value), "__getattr__")
        is_computed = access.is_computed(member) or is_forwarded
        runs_code = is_computed and (hasattr(type(member), "__set__") or not is_stored)
        if runs_code and not isinstance(value, contents.ARRAYS):
            return Outer(name, ABSENT, "attribute", False)
        try:
            # It is read at each call, so that it follows an object that is saved beside it.
            found = access.attribute(value, attribute, lambda cls, name: False)
            return Outer(name, found, "attribute", holder.is_constant and _is_frozen(value))
        except (AttributeError, UntrustedError):
            pass
        function = lookup.follow(type(value), attribute)
        is_method = not is_stored and type(function) is types.FunctionType
        if is_method and not holder.is_constant:
            return Outer(name, function, "method", False)
        if is_stored and not _is_frozen(value) and not callable(value):
            raise DoesNotFit(f"reads {name}, which an expression may not, and which can change")
        return self._captured(holder, attribute)

    def _captured(self, holder: Outer, attribute: str) -> Outer:
        name = f"{holder.name}.{attribute}"
        is_code = lookup.is_module(holder.value) or lookup.is_class(holder.value)
        if not (holder.is_constant or is_code):
            raise DoesNotFit(f"reads {name}, which an expression may not, and which can change")
        try:
            value = getattr(holder.value, attribute)
        except AttributeError:
            raise DoesNotFit(f"reads {name}, which does not exist") from None
        if type(value) is types.BuiltinFunctionType and access.is_machinery(value):
            raise DoesNotFit(f"calls {name}, a method that is written in C")
        _check_is_not_environment(value)
        return Outer(name, value, "captured", True)

    def _variable(self, name: str) -> Any:
        if name in self._cells:
            value = dict(nested_functions.cells_of(self._function)).get(name, ABSENT)
        else:
            value = self._function.__globals__.get(name, vars(builtins).get(name, ABSENT))
        if value is ABSENT or name.startswith("__") or name in ("super", "locals", "globals"):
            raise DoesNotFit(f"reads {name}, which cannot be captured")
        _check_is_not_environment(value)
        return value


def _check_is_not_environment(value: Any) -> None:
    if isinstance(value, type(os.environ)):
        raise DoesNotFit("reads os.environ, which is never stored")


def _is_frozen(obj: Any) -> bool:
    """Whether an object's attributes cannot be assigned to."""
    return is_frozen(type(obj)) or has_role(type(obj), "plain_hooks")
