"""The function with which a class's recipe makes an instance.

A file only picks among those that the class itself has chosen, so it can name no other to be run.
"""

import ast
import copyreg
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from ...._errors import UnsupportedError
from ...._runtime.cpython.objects import is_written_in_python
from ...libraries import is_own
from ...reflect import lookup, nested_functions, source, syntax

CALL = "call"
NEW = "new"
# Cython writes such a function for each class. It checks that the class has the same members.
CYTHON_PREFIX = "__pyx_unpickle_"
_OWN = "own "
# A class that is written in C has no source to read, so its maker must say what it is for.
_SAYS_SO = re.compile(r"\w*(unpickle|reconstruct|rebuild)\w*", re.I)


def spell(cls: type, function: Any, args: tuple[Any, ...]) -> tuple[str, tuple[Any, ...], Any]:
    """A recipe's maker as a file has it, with the arguments and the keywords that go with that."""
    starts_with_class = bool(args) and args[0] is cls
    name = lookup.text_attribute(getattr(function, "__func__", function), "__name__")
    if function is cls:
        return CALL, args, {}
    if starts_with_class and function is copyreg.__newobj__:  # type: ignore[attr-defined]
        return NEW, args[1:], {}
    if starts_with_class and function is copyreg.__newobj_ex__:  # type: ignore[attr-defined]
        return NEW, args[1], args[2]
    if starts_with_class and name.startswith(CYTHON_PREFIX):
        return name, args[1:], {}
    for spelling, maker in _own_makers(cls).items():
        if maker == function:
            return _OWN + spelling, args, {}
    if starts_with_class and args[1:] in ((), (object, None)):  # a helper that only allocates
        return NEW, (), {}
    raise UnsupportedError(f"its recipe calls {name or 'a function'}, which is not the class's own")


def find(cls: Any, maker: str) -> Callable[..., Any]:
    if maker == CALL:
        return cls  # type: ignore[no-any-return]
    if maker == NEW:
        return lambda *args, **keywords: cls.__new__(cls, *args, **keywords)
    for base in cls.__mro__:
        if maker == CYTHON_PREFIX + base.__name__:
            return lambda *args: vars(sys.modules[base.__module__])[maker](cls, *args)
    own = _own_makers(cls) if maker.startswith(_OWN) else {}
    if maker.removeprefix(_OWN) not in own:
        raise TypeError(f"its class has no maker {maker[:80]!r}")
    return own[maker.removeprefix(_OWN)]


def _own_makers(cls: type) -> dict[str, Callable[..., Any]]:
    """By name, what the class's ways of reducing an instance can return as their function."""
    hooks = [vars(base).get(n) for base in cls.__mro__ for n in ("__reduce__", "__reduce_ex__")]
    hooks.append(copyreg.dispatch_table.get(cls))
    functions = (f for hook in hooks for f in nested_functions.functions_behind(hook))
    makers = dict(pair for function in functions for pair in _returned_by(function, cls))
    for base in (base for base in cls.__mro__ if not is_written_in_python(base)):
        names = filter(_SAYS_SO.fullmatch, vars(base))
        makers |= {name: getattr(cls, name) for name in names}
    return makers


def _returned_by(reducer: types.FunctionType, cls: type) -> Iterator[tuple[str, Any]]:
    definition = source.definition_of(reducer.__code__, reducer.__globals__)
    returns = (
        n for n in ast.walk(definition or ast.Pass()) if isinstance(n, (ast.Return, ast.Lambda))
    )
    results = (node.body if isinstance(node, ast.Lambda) else node.value for node in returns)
    branches = (
        b for r in results for b in ((r.body, r.orelse) if isinstance(r, ast.IfExp) else (r,))
    )
    package = lookup.package_of(lookup.home_of(reducer))
    for result in branches:
        first = result.elts[0] if isinstance(result, ast.Tuple) and result.elts else None
        name = getattr(first, "attr", None) or getattr(first, "id", "")
        maker = _global_at(syntax.dotted(first), reducer.__globals__) if first and name else None
        if maker is None and type(lookup.class_member(cls, name)) in (classmethod, staticmethod):
            maker = getattr(cls, name)
        home = lookup.home_of(getattr(maker, "__func__", maker))
        # Not `getattr` or `pickle.loads`, which would do whatever the file's arguments said.
        if callable(maker) and (lookup.package_of(home) == package or is_own(home)):
            yield name, maker


def _global_at(words: tuple[str, ...], scope: dict[str, Any]) -> Any:
    found = scope.get(words[0]) if words else None
    for word in words[1:]:
        is_code = lookup.is_module(found) or lookup.is_class(found)
        found = getattr(found, word, None) if is_code else None
    return found
