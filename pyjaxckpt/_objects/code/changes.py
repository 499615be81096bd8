"""Compare the fingerprints in a file, or those of another class, with today's definitions."""

import ast
import dataclasses
import platform
from collections.abc import Collection, Iterable, Mapping
from typing import Any, get_args, get_type_hints

import jax

from ..._format import fingerprints
from ..._format.fingerprints import Hashes
from ..libraries import LIBRARIES
from ..reflect import lookup, source, syntax
from ..reflect.lookup import ABSENT
from ..reflect.versions import version_of
from .behaviour import Respelling
from .reach import Definition, Reach

_PLACES = get_args(get_type_hints(Respelling)["places"])


def context_of(keys: Iterable[str]) -> dict[str, str]:
    """Today's values of the members of `libraries` that fingerprints depend on."""
    found = {key: version_of(key) for key in keys}
    if fingerprints.DEVICE in keys:
        found[fingerprints.DEVICE] = f"{jax.default_backend()} {platform.machine()}"
    return {"python": platform.python_version()} | {k: v for k, v in found.items() if v}


def context_for(definitions: Mapping[str, Hashes]) -> dict[str, str]:
    """All that some of today's definitions depend on, for a comparison within this program."""
    return context_of({*LIBRARIES, *(key for one in definitions.values() for key in one.context)})


def changed(
    stored: Mapping[str, Hashes],
    libraries: Mapping[str, str],
    reach: Reach,
    fields: Collection[tuple[str, str]] = (),
) -> dict[str, Definition | None]:
    """Each stored name that is something else today, with its definition or None if it is gone.

    `fields` has the fields that have been renamed since, each as its new and its old name.
    """
    today = reach.definitions()
    pairs = fingerprints.pairs(stored, today)
    found: dict[str, Definition | None] = {}
    for name, old in stored.items():
        if name not in pairs:
            owner, _, member = name.rpartition(".")
            cls = reach.classes.get(owner)
            if cls and old.compiled and member.isidentifier() and _lacks(cls, member):
                found[name] = None
            continue
        new = today[pairs[name]]
        now = context_of([*old.context, *new.context])
        respellings = (Respelling(tuple(fields), places) for places in (_PLACES if fields else ()))
        forms = [new, *(dataclasses.replace(new, respelling=one) for one in respellings)]
        if all(fingerprints.differ(old, form, libraries, now) for form in forms):
            found |= {} if new.is_variable() else {name: new}
    return found


def _lacks(cls: type, member: str) -> bool:
    """Whether a method is gone. An inherited one in its place is noted as a change of the class."""
    return lookup.class_member(cls, member) is ABSENT


def behave_alike(old: Any, new: Any) -> bool:
    """Whether two classes or functions of one name differ only in having been defined twice."""
    name = lookup.plain_name(new)
    reaches = [Reach({id(one): name}) for one in (old, new)]
    for reach, one in zip(reaches, (old, new)):
        (reach.add_instance_of if lookup.is_class(one) else reach.add)(one)
    before = reaches[0].definitions()
    return not changed(before, context_for(before), reaches[1])


def place_of(name: str, definition: Definition) -> str:
    """Where a definition is written today, as a file and a line or as a cell of a notebook."""
    file = definition.scope.get("__file__")
    texts = source.texts_of_module(definition.scope)
    for number, text in reversed(list(enumerate(texts))):
        parsed = source.parse(text)
        line = _line_of(name, definition, parsed) if parsed else 0
        if line:
            return f"In [{number}], line {line}" if "_ih" in definition.scope else f"{file}:{line}"
    codes = [body.code for body in definition.bodies]
    return f"{codes[0].co_filename}:{codes[0].co_firstlineno}" if codes else str(file or "")


def _line_of(name: str, definition: Definition, parsed: source.Parsed) -> int:
    words = name.partition(":")[2].partition("[")[0].split(".")
    for body in definition.bodies:
        written = parsed.definition_of(body.code) if body.code.co_name == words[-1] else None
        if written:
            return written.lineno
    line = 0
    statements = parsed.tree.body
    for word in words:
        inner = (node for statement in statements for node in syntax.in_same_scope(statement))
        simple = (node for node in inner if isinstance(node, ast.stmt))
        binders = [node for node in simple if word.partition("#")[0] in syntax.names_bound_by(node)]
        if not binders:
            break
        last = max(binders, key=lambda node: node.lineno)
        line = last.lineno
        statements = last.body if isinstance(last, ast.ClassDef) else []
    return line
