"""Choose the form in which a Python function is stored."""

import types
from typing import Any

from ...._errors import UnsupportedError, warn
from ...._format.graph import nodes
from ...libraries import is_own
from ...reflect import lookup
from ..names import Namer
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
    twins = function, current
    prints = {(_print(twin), ascii(source.defaults_of(twin))) for twin in twins}
    return name if len(prints) == 1 and _print(function) else None


def _print(function: types.FunctionType) -> str:
    """Empty unless the syntax is all there is to it. A wrapper only borrows its name."""
    code = function.__code__
    is_whole = not function.__dict__ and set(code.co_freevars) <= {"__class__"}
    if not is_whole or code.co_qualname != function.__qualname__:
        return ""
    return source.fingerprint(code, function.__globals__)
