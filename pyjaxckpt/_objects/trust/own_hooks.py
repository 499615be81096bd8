"""Which methods a class's own code may call on stored values while a file is loaded."""

import ast
from typing import Any

from ..._arrays import jax_internals
from ..code.own_code import is_own_function
from ..history import HISTORIES
from ..libraries import has_role
from ..reflect import classes, lookup, nested_functions, source

_HOOKS = ("__setstate__", "__hash__", "__eq__", "tree_unflatten")


def cannot_be_read(cls: type) -> bool:
    """Whether a class may have a pytree hook that this version of JAX does not let us find."""
    if jax_internals.pytree_hooks.works or not jax_internals.is_pytree_node(cls):
        return False
    return not (classes.is_namedtuple(cls) or has_role(cls, "plain_hooks"))


def methods_called_by(cls: type) -> frozenset[str]:
    """The attributes that a class's hooks call, with those of the functions that they use."""
    hooks: list[Any] = [lookup.follow(cls, name) for name in _HOOKS]
    hooks += [history.upgrade for history in HISTORIES.get(cls, ())]
    if jax_internals.pytree_hooks.works:
        hooks += jax_internals.pytree_hooks(cls)[1:]
    called: set[str] = set()
    seen = set()
    for hook in hooks:
        function = getattr(hook, "__func__", hook)
        for own in filter(is_own_function, nested_functions.functions_behind(function)):
            if own in seen:
                continue
            seen.add(own)
            names = own.__code__.co_names
            written = source.definition_of(own.__code__, own.__globals__)
            calls = (n.func for n in ast.walk(written or ast.Pass()) if isinstance(n, ast.Call))
            called.update(
                (f.attr for f in calls if isinstance(f, ast.Attribute)) if written else names
            )
            hooks += (lookup.follow(cls, name) for name in names)
            hooks += filter(is_own_function, map(own.__globals__.get, names))
    return frozenset(called)
