"""Python functions, and the choice of the form in which each is stored."""

import contextlib
import inspect
import types
from typing import Any

from ...._errors import UnsupportedError, warn
from ...._format.graph import nodes
from ...code.changes import behave_alike
from ...code.own_code import is_own_function
from ...libraries import is_own
from ...reflect import lookup
from .. import codecs
from ..kind import Describe, Kind, Saving
from . import closures, held_functions, interpret
from .translate import DoesNotFit, translate

_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def describe(function: types.FunctionType, saving: Saving) -> nodes.Node | str:
    """Choose a name, an expression or a closure, whichever is the first to fit."""
    namer = saving.namer
    stored = interpret.stored_form(function, saving)
    if stored:
        return stored
    codec = codecs.for_value(function)
    if codec:
        return namer.of(function) or codecs.describe(codec, function, saving)
    if function.__code__.co_name != "<lambda>":
        return namer.of(function) or _redefined(function) or _of_def(function, saving)
    name = None if is_own(lookup.home_of(function)) else namer.of(function)
    if name:
        return name
    try:
        if function.__dict__:
            raise DoesNotFit("has attributes")
        node, doubtful = translate(function, saving)
    except DoesNotFit as misfit:
        try:
            return namer.of(function) or closures.describe(function, saving)
        except UnsupportedError:
            raise UnsupportedError(
                f"a lambda that {misfit}. Define it with def at the top level of a module."
            ) from None
    if doubtful:
        try:
            return closures.describe(function, saving)
        except UnsupportedError:
            warn(
                f"a lambda calls .{doubtful[0]} of a value that is not known yet. After loading"
                " that works for data, such as a layer, and not for a method. To call a method,"
                " define the function with def."
            )
    return node


def _of_def(function: types.FunctionType, saving: Saving) -> nodes.Node:
    """A closure. A generated function is in no module, but may be only one expression."""
    try:
        return closures.describe(function, saving)
    except UnsupportedError:
        with contextlib.suppress(DoesNotFit):
            node, doubtful = translate(function, saving)
            is_plain = not (vars(function) or function.__code__.co_flags & _NOT_PLAIN)
            if is_plain and not doubtful:
                return node
        raise


def _redefined(function: Any) -> str | None:
    """The name of a function whose cell has been run again, if the new one is the same."""
    name = lookup.plain_name(function)
    current = lookup.find(name)
    if type(current) is not types.FunctionType or lookup.plain_name(current) != name:
        return None
    # A wrapper may only have borrowed the name.
    is_own_name = (
        is_own_function(function) and function.__code__.co_qualname == function.__qualname__
    )
    return name if is_own_name and behave_alike(function, current) else None


def _describer(cls: type, saving: Saving) -> Describe | None:
    return (lambda function: describe(function, saving)) if cls is types.FunctionType else None


KIND = Kind(
    record=nodes.Lambda,
    describer=_describer,
    make=lambda node, loading: interpret.allocate(node, loading.trust),
    fill=lambda function, node, loading: interpret.fill(function, node, loading.shared_cells),
    finish=held_functions.original_of,
)
