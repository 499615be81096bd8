"""Tell the program's own code from the libraries', and follow what that code reads."""

import argparse
import os
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from ..._runtime.cpython.reads import Read, Step, uses_of
from ..libraries import is_own
from ..reflect import contents, lookup, nested_functions
from ..reflect.classes import is_namedtuple
from ..reflect.lookup import ABSENT, MAIN

Scope: TypeAlias = dict[str, Any]  # the globals of a module


class Found(NamedTuple):
    """Where a read leads: to a global, or to the one part of it that is used."""

    scope: Scope
    name: str
    steps: tuple[Step, ...]  # those that were taken inside the global's value
    value: Any  # ABSENT for a key that a dictionary lacks
    words: int  # how many words of the read lead to the global, as `utils.RATE` has two


def module_of(scope: Mapping[str, Any]) -> str:
    name = str(scope.get("__name__"))
    return MAIN if name == "__mp_main__" else name


def is_own_module(value: Any) -> bool:
    return lookup.is_module(value) and is_own(module_of(lookup.own_dict(value)))


def is_own_class(value: Any) -> bool:
    return lookup.is_class(value) and is_own(lookup.home_of(value))


def is_own_function(value: Any) -> bool:
    """Whether the user wrote it. Libraries generate functions that borrow the user's globals."""
    if type(value) is not types.FunctionType or not is_own(module_of(value.__globals__)):
        return False
    code = value.__code__
    if not code.co_filename.startswith("<"):
        return "__spec__" in value.__globals__
    is_typed_in = "__file__" not in value.__globals__ or value.__globals__["__file__"] == "<stdin>"
    is_generated = code.co_qualname.startswith("__create_fn__") or "attrs" in code.co_filename
    return is_typed_in and not is_generated and "__spec__" in value.__globals__


def is_global_function(value: Any) -> bool:
    """Whether it is one of the user's functions that its own name leads to."""
    return is_own_function(value) and value.__globals__.get(value.__code__.co_qualname) is value


def is_set_by_python(name: str) -> bool:
    """Whether a global is one that every module has, such as `__name__`."""
    return name.startswith("__") and name.endswith("__") and name != "__version__"


def follow(scope: Scope, read: Read) -> Found | None:
    """None for a built-in name, and for one that is not defined."""
    name = read.name
    steps = read.steps
    if name not in scope or is_set_by_python(name):
        return None
    while steps and is_own_module(scope[name]) and steps[0].key in vars(scope[name]):
        scope = lookup.own_dict(scope[name])
        name = str(steps[0].key)
        steps = steps[1:]
    value, taken = narrow(scope[name], steps)
    return Found(scope, name, taken, value, 1 + len(read.steps) - len(steps))


def narrow(value: Any, steps: tuple[Step, ...]) -> tuple[Any, tuple[Step, ...]]:
    """Take steps for as long as they pick data out of settings. Returns those that were taken."""
    for count, step in enumerate(steps):
        try:
            value = _part_of(value, step)
        except Exception:  # a library's container may raise anything for a name that it lacks
            return value, steps[:count]
    return value, steps


def only_parts(
    value: Any,
    reads: Iterable[tuple[Step, ...]],
    may_replace: Callable[[Any], bool] = lambda holder: True,
    note: Callable[[Any], None] = lambda holder: None,
) -> Any:
    """A stand-in for some settings that has only what is read, and so none of their secrets.

    `note` is given each object that a stand-in replaces.
    """
    by_step: dict[Step, list[tuple[Step, ...]]] = {}
    for steps in reads:
        if not (steps and may_replace(value)):
            return value
        by_step.setdefault(steps[0], []).append(steps[1:])
    kinds = {step.kind for step in by_step}
    if len(kinds) != 1:
        return value
    try:
        parts = {step: _setting_of(value, step) for step in by_step}
    except Exception:  # as in `narrow`
        return value
    kept = {
        step.key: only_parts(part, by_step[step], may_replace, note)
        for step, part in parts.items()
        if part is not ABSENT
    }
    is_namespace = kinds == {"attribute"}
    if type(value) is (types.SimpleNamespace if is_namespace else dict):
        held = vars(value) if is_namespace else value
        if all(kept.get(key, ABSENT) is part for key, part in held.items()):
            return value
    note(value)
    return types.SimpleNamespace(**{str(k): v for k, v in kept.items()}) if is_namespace else kept


def _setting_of(value: Any, step: Step) -> Any:
    """Like `_part_of`, but it also picks from holders whose other parts may be private."""
    cls = type(value)
    if step.kind == "item" and isinstance(value, (list, tuple)) and type(step.key) is int:
        has_text = any(type(item) in (str, bytes, dict) for item in value)
        if has_text and cls.__getitem__ in (list.__getitem__, tuple.__getitem__):
            return value[step.key]
    is_member = step.kind == "attribute" and lookup.class_member(cls, str(step.key)) is not ABSENT
    if isinstance(value, dict) and step.key in value and not is_member:
        return value[step.key] if step.kind == "item" else getattr(value, str(step.key))
    is_settings = cls in (argparse.Namespace, types.SimpleNamespace) or is_own_class(cls)
    if is_settings and step.kind == "attribute" and not (is_member or hasattr(cls, "__getattr__")):
        return lookup.own_dict(value).get(step.key, ABSENT)
    return _part_of(value, step)


def cells_as_read(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Each cell of a function, with only the parts of its value that the function reads."""
    uses = uses_of(function.__code__)
    for name, value in nested_functions.cells_of(function):
        reads = [read.steps for read in uses.cells if read.name == name]
        yield name, value if name in uses.assigned_cells else only_parts(value, reads)


def _part_of(value: Any, step: Step) -> Any:
    """Raises an exception unless the step reads data. It runs none of the user's own code."""
    cls = type(value)
    is_code = lookup.is_class(value) or lookup.is_module(value) or cls is types.FunctionType
    if is_code or isinstance(value, contents.SHAPED) or "__wrapped__" in lookup.own_dict(value):
        raise LookupError(step)
    is_forwarding = not is_own_class(cls) and hasattr(cls, "__getattr__")  # as flags and configs do
    if step.kind == "item":
        if cls is dict:
            return value.get(step.key, ABSENT)
        is_table = isinstance(value, Mapping) and not is_own_class(cls)
        if (is_table or is_forwarding) and step.key in value:
            return value[step.key]
        if value is os.environ:
            return ABSENT
        raise LookupError(step)
    name = str(step.key)
    member = lookup.class_member(cls, name)
    is_field = is_namedtuple(cls) and name in value._fields
    is_stored = name in lookup.own_dict(value) and not hasattr(type(member), "__set__")
    if is_field or is_stored or type(member) is types.MemberDescriptorType:
        return object.__getattribute__(value, name)
    is_flag = name == "value" and "absl:FlagHolder" in lookup.base_names(cls)
    part = getattr(value, name) if is_flag or (is_forwarding and member is ABSENT) else ABSENT
    if part is ABSENT or isinstance(part, (types.MethodType, types.BuiltinMethodType)):
        raise LookupError(step)
    return part
