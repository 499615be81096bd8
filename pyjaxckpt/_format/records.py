"""SPEC.md, "JSON": the types that all of the format's records are made of."""

from typing import Annotated

import msgspec
from msgspec import Meta

from . import limits, scalars

Count = Annotated[int, Meta(ge=0, le=limits.SAFE_INTEGER)]
Positive = Annotated[int, Meta(ge=1, le=limits.SAFE_INTEGER)]
Text = Annotated[str, Meta(min_length=1)]
FloatText = Annotated[str, Meta(pattern=f"^{scalars.FLOAT}$")]
Checksum = Annotated[str, Meta(pattern="^[0-9a-f]{16}$", max_length=16)]
Base64 = Annotated[str, Meta(pattern=f"^{scalars.BASE64}$")]


class Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, frozen=True):
    """A JSON object of the format. It never changes: `structs.replace` makes an edited copy."""
