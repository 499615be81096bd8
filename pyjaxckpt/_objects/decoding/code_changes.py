"""The warning that the user's own code is not what it was when a file was saved."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ..._format import fingerprints
from ..._format.manifest import Contents
from ..._runtime.display import bullets
from ..code import changes
from ..code.own_code import is_own_class
from ..code.reach import Definition, NestedFunction, Reach
from ..history import HISTORIES, History
from ..reflect import lookup
from ..reflect.lookup import ABSENT
from . import due_refactors
from .renames import Renames

_CONSTRUCTORS = (
    "<fields>",
    "__init__",
    "__post_init__",
    "__check_init__",
    "__getstate__",
    "__setstate__",
)


def warning(
    contents: Contents,
    renames: Renames,
    named: Mapping[str, Any],
    nested: Iterable[NestedFunction],
    has_source: bool,
) -> str:
    """What has changed in the reach of what a load uses. `named` is by the file's names."""
    stored = fingerprints.read(contents.libraries)
    if not stored:
        return ""
    reach = Reach(_stored_names([*stored, *contents.names], renames, named))
    for name, value in named.items():
        # A function that is given in the place of another is meant to differ.
        if lookup.is_class(value) or not renames.gives_object_for(name):
            reach.add(value)
    for node, code, scope in nested:
        reach.add_nested_function(node.site if node.alone else "", code, scope)
    due = {name: _due(name, cls, renames) for name, cls in named.items() if is_own_class(cls)}
    steps = [step for history in due.values() for step in history]
    found = changes.changed(stored, contents.libraries, reach, _old_field_names(steps))
    # A class that is given in the place of another may have other bases.
    unexplained = (
        n for n in found if not (_is_accounted_for(n, due) or renames.gives_object_for(n))
    )
    lines = [_line(name, found[name]) for name in unexplained]
    if not lines:
        return ""
    remedy = (
        "The file has the code that it was saved with: see `pyjaxckpt source FILE --diff`, or run"
        " that code with load_with_source."
        if has_source
        else "If that is not meant, go back to the code that saved it."
    )
    if any(name.endswith((".__init__", ".__post_init__")) for name in found):
        remedy += (
            " A load runs no constructor, so the object has only the attributes that were saved."
            " To add a new one, put @pyjaxckpt.formerly(upgrade=...) above its class."
        )
    return (
        "the code has changed since this file was saved, so the result may compute something"
        f" else:{bullets(lines)}\n{remedy}"
    )


def _stored_names(
    names: Collection[str], renames: Renames, named: Mapping[str, Any]
) -> dict[int, str]:
    """By id, the file's name for each of today's classes and functions that it has another for."""
    found: dict[int, str] = {}
    for name in names:
        value = renames.find(name) if "." not in name.partition(":")[2] else ABSENT
        if callable(value) and renames.is_renamed(name):
            found.setdefault(id(value), name)
    return found | {id(value): name for name, value in named.items()}


def _due(name: str, cls: type, renames: Renames) -> list[History]:
    """The refactors that a load applies to a class, with the fields of `rename` as one more."""
    recorded = due_refactors.by_record(name, cls, renames)
    due = list(HISTORIES.get(cls, ()) if recorded is None else recorded.refactors)
    spellings = dict.fromkeys([*renames.spellings(name), lookup.plain_name(cls)])
    return due + [History((), renames.fields[s], None) for s in spellings if s in renames.fields]


def _old_field_names(steps: list[History]) -> list[tuple[str, str]]:
    old_names: dict[str, str] = {}
    for step in steps:
        old_names |= {new: old_names.get(old, old) for old, new in step.fields.items() if new}
    return list(old_names.items())


def _is_accounted_for(name: str, due: Mapping[str, list[History]]) -> bool:
    """An upgrade answers for all of its class. New names answer only for its constructor."""
    owner, _, member = (name, "", "") if name in due else name.rpartition(".")
    steps = due.get(owner, [])
    if any(step.upgrade or None in step.fields.values() for step in steps):
        return True
    return member in _CONSTRUCTORS and any(step.fields for step in steps)


def _line(name: str, definition: Definition | None) -> str:
    if definition is None:
        return f"{name} is gone"
    place = changes.place_of(name, definition)
    return f"{name}, now at {place}" if place else name
