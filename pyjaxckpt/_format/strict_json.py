"""SPEC.md, "JSON": typed decoding that lets nothing ambiguous through."""

import functools
import json
import math
import sys
from typing import Any, NoReturn, TypeVar

import msgspec

from .._errors import FormatError
from .._runtime.display import one_line
from . import limits
from .scalars import is_unicode

T = TypeVar("T")


def decode(data: bytes, model: type[T], what: str) -> T:
    try:
        try:
            value = msgspec.json.decode(data, type=model)
        except msgspec.ValidationError as error:
            parse(data, what)  # a fault in the JSON itself comes first
            message = f"{what} does not follow the schema: {one_line(str(error), 300)}."
            raise FormatError(message, "schema") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _not_json(what, error) from None
        # msgspec lets duplicate keys through. Text that it would write itself has none.
        if msgspec.json.encode(value) != data:
            parse(data, what)
    except RecursionError:
        raise limits.exceeded(f"the nesting of {what}", limits.NESTING) from None
    return value


def as_utf8(data: bytes, what: str) -> bytes:
    """Recode JSON that a person has saved, in any encoding that Python's `json` reads."""
    try:
        return data.decode(json.detect_encoding(data)).encode()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        problem = f"line {line} of {what} is not valid {error.encoding.upper()}"
        raise FormatError(f"{problem}. Save it as UTF-8.", "json") from None


def parse(data: bytes, what: str, *, may_quote: bool = False) -> Any:
    """Plain JSON values. A file that the user did not name may be a link to a private one."""
    try:
        value = json.loads(
            data.decode(),
            object_pairs_hook=functools.partial(_unique, may_quote=may_quote),
            parse_constant=_refuse,
            parse_float=_finite,
            parse_int=lambda text: int(text) if len(text) < 300 else _integer(text),
        )
        if b"\\ud" in data or b"\\uD" in data:
            json.dumps(value, ensure_ascii=False).encode()  # fails on a lone surrogate
    except ValueError as error:
        raise _not_json(what, error) from None
    except RecursionError:
        raise limits.exceeded(f"the nesting of {what}", limits.NESTING) from None
    return value


def _not_json(what: str, error: Exception) -> FormatError:
    return FormatError(f"{what} is not strict JSON: {one_line(str(error), 200)}.", "json")


def _unique(pairs: list[tuple[str, Any]], may_quote: bool) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                which = repr(key) if may_quote else f"of member {len(seen) + 1} of an object"
                raise ValueError(f"the key {which} appears twice")
            seen.add(key)
    return members


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number")


def _finite(text: str) -> float:
    number = float(text)
    return number if math.isfinite(number) else _refuse(text)


def _integer(text: str) -> int:
    _finite(text)
    return int(text)


def check_metadata(value: Any, where: str = "metadata", depth: int = 1) -> None:
    """Check that `value` is JSON that reads back as it is."""
    if isinstance(value, (dict, list)):
        if depth > limits.NESTING:
            raise limits.exceeded("the nesting of metadata", limits.NESTING)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict) and not (type(key) is str and is_unicode(key)):
                raise FormatError(f"{where} has the key {key!r}; JSON keys are text.", "json")
            check_metadata(item, f"{where}[{key!r:.40}]", depth + 1)
    elif type(value) in (int, float):
        if not abs(value) <= sys.float_info.max:
            raise FormatError(f"{where} is not a finite number, as JSON requires.", "json")
    elif not (value is None or type(value) is bool or (type(value) is str and is_unicode(value))):
        raise FormatError(
            f"{where} has the type {type(value).__name__}, which JSON cannot hold.", "json"
        )
