"""Choose the form in which a Python function is stored."""

import inspect
import types
from typing import Any

from ..._errors import UnsupportedError, warn
from ..._format import nodes
from .. import lookup
from ..names import Namer, is_own
from . import closures, interpret, source
from .translate import DoesNotFit, translate


def describe(
    function: types.FunctionType, namer: Namer, describer: closures.Describer
) -> nodes.Node | str:
    if stored := interpret.stored_form(function):
        return stored
    if function.__code__.co_name != "<lambda>":
        return namer.of(function) or _redefined(function) or describer.describe(function)
    if not is_own(lookup.home_of(function)) and (name := namer.of(function)):
        return name
    try:
        if function.__dict__:
            raise DoesNotFit("has attributes")
        node, doubtful = translate(function)
    except DoesNotFit as misfit:
        try:
            return namer.of(function) or describer.describe(function)
        except UnsupportedError:
            raise UnsupportedError(
                f"a lambda that {misfit}. Define it with def at the top level of a module."
            ) from None
    if doubtful:
        try:
            return describer.describe(function)
        except UnsupportedError:
            warn(
                f"a lambda calls .{doubtful[0]} of a value that is not known yet. After loading"
                " that works for data, such as a layer, and not for a method. To call a method,"
                " define the function with def."
            )
    return node


def _redefined(function: Any) -> str | None:
    """After a cell is run again, the name leads to a twin. It will do if it is the same."""
    name = lookup.plain_name(function)
    current = lookup.find(name)
    if type(current) is not types.FunctionType or lookup.plain_name(current) != name:
        return None
    prints = {_print(inspect.unwrap(twin)) for twin in (function, current)}
    defaults = [ascii(source.defaults_of(inspect.unwrap(twin))) for twin in (function, current)]
    return name if len(prints) == 1 and "" not in prints and defaults[0] == defaults[1] else None


def _print(function: Any) -> str:
    if type(function) is not types.FunctionType or set(function.__code__.co_freevars) - {
        "__class__"
    }:
        return ""
    return source.fingerprint(function.__code__, function.__globals__)
