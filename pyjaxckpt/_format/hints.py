"""The members of `libraries` that are hints about the program's code, and not versions."""

from collections.abc import Mapping
from typing import Any

import msgspec

HELD = "@held"  # SPEC.md, "Held functions"


def without_hints(libraries: Mapping[str, str]) -> dict[str, str]:
    # No package's name can begin with this sign.
    return {name: text for name, text in libraries.items() if not name.startswith("@")}


def encoded(key: str, value: Any) -> dict[str, str]:
    """The member that holds a hint as JSON. There is none for an empty one."""
    return {key: msgspec.json.encode(value).decode()} if value else {}


def decoded(libraries: Mapping[str, str], key: str, model: Any) -> Any:
    """A hint that is JSON. None if it is absent or of another form, as a later writer's may be."""
    try:
        return msgspec.json.decode(libraries[key], type=model) if key in libraries else None
    except (msgspec.DecodeError, RecursionError):
        return None
