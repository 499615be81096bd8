"""SPEC.md, "Values": exact spellings of floats, large integers and bytes."""

import base64
import binascii
import math
import re
import struct

from .._errors import FormatError
from .._runtime.display import one_line
from . import limits

FLOAT = r"(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|-?inf|nan:[0-9a-f]{16})"
INTEGER = r"-?0x(0|[1-9a-f][0-9a-f]*)"
BASE64 = r"[A-Za-z0-9+/]*={0,2}"

_FLOAT = re.compile(FLOAT)
_INTEGER = re.compile(INTEGER)


def _misspelt(text: str, what: str) -> FormatError:
    return FormatError(f"'{one_line(text, 60)}' is not {what}.", "schema")


def spell_float(number: float) -> str:
    return f"nan:{struct.pack('>d', number).hex()}" if number != number else repr(number)


def parse_float(text: str) -> float:
    if not _FLOAT.fullmatch(text):
        raise _misspelt(text, "a float")
    is_nan = text.startswith("nan:")
    number = struct.unpack(">d", bytes.fromhex(text[4:]))[0] if is_nan else float(text)
    if math.isnan(number) != is_nan or math.isinf(number) != text.endswith("inf") * (not is_nan):
        raise _misspelt(text, "a NaN's bits" if is_nan else "within the range of a float")
    return number


def parse_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise _misspelt(text, "a hexadecimal integer")
    if len(text.removeprefix("-")) - 2 > limits.INTEGER_DIGITS:
        raise limits.exceeded("the number of digits in an integer", limits.INTEGER_DIGITS)
    number = int(text, 16)
    if abs(number) <= limits.SAFE_INTEGER:
        raise _misspelt(text, "large enough for an int node: write it as a number")
    return number


def spell_bytes(data: bytes) -> str:
    return base64.b64encode(data).decode()


def parse_bytes(text: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        raise _misspelt(text, "base64") from None
    if spell_bytes(data) != text:
        raise _misspelt(text, "canonical base64")
    return data


def is_unicode(text: str) -> bool:
    """Whether JSON can hold a string, which it cannot if the string has surrogates."""
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
