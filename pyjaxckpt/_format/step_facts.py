"""SPEC.md, "Runs": the hint in which a manager notes how a step came about."""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, structs

from . import hints
from .manifest import Manifest, Step

KEY = "@step"
_OPENING = f'"{KEY}":"'.encode()

Mode = Literal["min", "max"]


class StepFacts(msgspec.Struct, omit_defaults=True, frozen=True):
    time: float | None = None  # of the step's first save, in seconds since 1970
    attempt: str = ""  # random, so that a writer can tell its own commit from another's
    metric: str | None = None
    mode: Mode | None = None
    scored_later: bool = False
    # Bounded, since a place is made for each process that it claims.
    local: Annotated[int, msgspec.Meta(ge=0, lt=1_000_000)] = 0


class _Ending(msgspec.Struct, forbid_unknown_fields=True):
    libraries: dict[str, str]
    step: Step


def read(libraries: Mapping[str, str]) -> StepFacts:
    return hints.decoded(libraries, KEY, StepFacts) or StepFacts()


def added_to(manifest: Manifest, facts: StepFacts) -> Manifest:
    return structs.replace(manifest, libraries=manifest.libraries | hints.encoded(KEY, facts))


def encode_manifest(manifest: Manifest) -> bytes:
    """JSON in which a step's facts and metrics come last, where one short read finds them."""
    if manifest.step is UNSET or KEY not in manifest.libraries:
        return msgspec.json.encode(manifest)
    libraries = dict(sorted(manifest.libraries.items(), key=lambda member: member[0] == KEY))
    rest = msgspec.json.encode(structs.replace(manifest, libraries={}, step=UNSET))
    return rest[:-1] + b"," + msgspec.json.encode(_Ending(libraries, manifest.step))[1:]


def in_ending(ending: bytes) -> tuple[Step, StepFacts] | None:
    """Read the last bytes of a manifest. None unless they hold all that `encode_manifest` put."""
    start = ending.find(_OPENING)
    while start >= 0:
        try:
            found = msgspec.json.decode(b'{"libraries":{' + ending[start:], type=_Ending)
        except (msgspec.DecodeError, UnicodeDecodeError):  # the user's own text can look like it
            start = ending.find(_OPENING, start + 1)
        else:
            return found.step, read(found.libraries)
    return None
