"""The values that stored source reads. Each is a literal, or a small checkpoint of its own."""

import ast
import base64
import io
import itertools
from typing import Any

from msgspec import structs

from .._format import ages
from .._format.manifest import total_bytes
from .._io.document_writer import write_document
from .._objects.encoding.encode import Encoded
from .._objects.encoding.live_document import document_of
from .._objects.reflect import contents
from .._objects.reflect.classes import ClassLayouts
from .._storage.streams import StreamPlace

_LONGEST_LITERAL = 2000
MOST_BYTES = 128 << 20  # of one value, which the manifest holds as base64
_LITERALS = frozenset({*contents.SCALARS, tuple, list, dict})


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


def size_of(encoded: Encoded) -> int:
    return total_bytes(encoded.table.records()[0])


def as_checkpoint(encoded: Encoded) -> str:
    """Without versions, so that the same value gives the same digest wherever it is saved."""
    document = document_of(encoded)
    hints = {ages.KEY: encoded.libraries[ages.KEY]}
    stored = structs.replace(document.contents, names=encoded.names, libraries=hints)
    stream = io.BytesIO()
    write_document(document.edited(contents=stored), StreamPlace(stream), None)
    return base64.b64encode(stream.getvalue()).decode()
