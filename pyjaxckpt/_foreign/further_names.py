"""What a flat file notes of its arrays' other names. Other libraries pass over these notes."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .._errors import FormatError
from .._runtime.display import one_line

_ALIASES = "pyjaxckpt.aliases"
_BY_VALUE = "pyjaxckpt.names_by_value"


class FurtherNames(msgspec.Struct, omit_defaults=True, frozen=True):
    # Each further name of a shared array, with the one that it is written under.
    aliases: dict[str, str] = msgspec.field(default_factory=dict, name=_ALIASES)
    # For each name that counts positions, as `table[#0]` does, the one with the key's value.
    by_value: dict[str, str] = msgspec.field(default_factory=dict, name=_BY_VALUE)

    def as_metadata(self) -> dict[str, str]:
        """The notes as entries of safetensors' metadata, which are all strings."""
        tables = msgspec.to_builtins(self)
        return {key: msgspec.json.encode(table).decode() for key, table in tables.items()}

    def by_array(self) -> dict[str, "FurtherNames"]:
        """The same notes, under the written name of the array that each is about."""
        parts: dict[str, FurtherNames] = {}
        for alias, own in self.aliases.items():
            parts.setdefault(own, FurtherNames()).aliases[alias] = own
        for name, better in self.by_value.items():
            parts.setdefault(self.aliases.get(name, name), FurtherNames()).by_value[name] = better
        return parts


def split_metadata(metadata: Mapping[str, Any]) -> tuple[dict[str, Any], FurtherNames]:
    """Separate the notes from the rest of the metadata."""
    rest = dict(metadata)
    try:
        aliases, by_value = (
            msgspec.json.decode(rest.pop(key, "{}"), type=dict[str, str])
            for key in (_ALIASES, _BY_VALUE)
        )
    except (msgspec.DecodeError, TypeError) as error:
        raise _invalid(error) from None
    return rest, FurtherNames(aliases, by_value)


def without_notes(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata without any notes, which would be about another file's arrays."""
    return {key: value for key, value in metadata.items() if key not in (_ALIASES, _BY_VALUE)}


def _invalid(error: Exception) -> FormatError:
    problem = f"it has an invalid {_ALIASES} or {_BY_VALUE}: {one_line(str(error), 200)}"
    return FormatError(f"{problem}. Copy or write the file again.", "convert")


def from_comments(comments: list[bytes]) -> FurtherNames:
    """Gather the notes that the members of a zip archive have as their comments."""
    names = FurtherNames()
    for comment in comments:
        if comment.startswith(b'{"pyjaxckpt.'):
            try:
                part = msgspec.json.decode(comment, type=FurtherNames)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise _invalid(error) from None
            names.aliases.update(part.aliases)
            names.by_value.update(part.by_value)
    return names
