"""The values that stored source reads. Each is a literal, or a small checkpoint of its own."""

import ast
import base64
import io
import itertools
import types
from collections.abc import Mapping
from typing import Any

from msgspec import structs

from .._format import ages
from .._io.document_writer import write_document
from .._objects.code.own_code import narrow
from .._objects.encoding.encode import Encoded
from .._objects.encoding.live_document import document_of
from .._objects.reflect import contents
from .._objects.reflect.classes import ClassLayouts
from .._objects.reflect.lookup import ABSENT
from .._runtime.cpython.reads import Step
from .._storage.streams import StreamPlace

_LONGEST_LITERAL = 2000
_LITERALS = frozenset({*contents.SCALARS, tuple, list, dict})

Parts = Mapping[tuple[Step, ...], Any]  # what is read of a value, by the steps that lead there


def only_parts(value: Any, parts: Parts) -> Any:
    """A stand-in for some settings that has only what is read, and so none of their secrets."""
    kinds = {steps[0].kind for steps in parts if steps}
    if () in parts or len(kinds) != 1:
        return value
    by_step: dict[Step, dict[tuple[Step, ...], Any]] = {}
    for steps, part in parts.items():
        by_step.setdefault(steps[0], {})[steps[1:]] = part
    inner = {step: narrow(value, (step,))[0] for step in by_step}
    kept = {s.key: only_parts(inner[s], by_step[s]) for s in by_step if inner[s] is not ABSENT}
    if kinds == {"attribute"}:
        return types.SimpleNamespace(**{str(name): part for name, part in kept.items()})
    is_whole = type(value) is dict and all(kept.get(key, ABSENT) is value[key] for key in value)
    return value if is_whole else kept


def literal_for(value: Any) -> str:
    """A literal that gives the value exactly. Empty if there is no short one."""
    inside = itertools.islice(contents.values_in(value, ClassLayouts()), _LONGEST_LITERAL + 1)
    kinds = list(map(type, inside))
    if len(kinds) > _LONGEST_LITERAL or not _LITERALS.issuperset(kinds):
        return ""
    try:
        text = ascii(value)
        is_exact = len(text) <= _LONGEST_LITERAL and ascii(ast.literal_eval(text)) == text
    except (ValueError, SyntaxError):  # such as a NaN, a cycle or a key that is an object
        return ""
    return text if is_exact else ""


def as_checkpoint(encoded: Encoded) -> str:
    """Without versions, so that the same value gives the same digest wherever it is saved."""
    document = document_of(encoded)
    hints = {ages.KEY: encoded.libraries[ages.KEY]}
    stored = structs.replace(document.contents, names=encoded.names, libraries=hints)
    stream = io.BytesIO()
    write_document(document.edited(contents=stored), StreamPlace(stream), None)
    return base64.b64encode(stream.getvalue()).decode()
