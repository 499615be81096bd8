"""The number and the metrics that a manager records with each step."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import SupportsFloat, SupportsIndex

from msgspec import UNSET

from .._arrays import transfers
from .._errors import FormatError
from .._format import limits, scalars
from .._format.manifest import Manifest, Step
from .._io import checkpoint
from .._storage.base import Place


def step_number(step: SupportsIndex) -> int:
    """A step that the caller gave, as a checked integer."""
    try:
        if isinstance(step, bool):
            raise TypeError
        number = operator.index(step)
    except TypeError:
        raise TypeError(f"a step is an integer, not {step!r:.80}") from None
    if not 0 <= number <= limits.SAFE_INTEGER:
        raise ValueError(f"a step is an integer from 0 to 2**53 - 1, not {number}")
    return number


def manifest_of(entry: Place) -> Manifest:
    return checkpoint.read(entry, lambda opened: opened.manifest)


def record_of(number: int, entry: Place) -> Step | None:
    """The entry's record, or None if it cannot be read or no manager saved it as this step."""
    with suppress(FormatError, FileNotFoundError):
        record = manifest_of(entry).step
        if record is not UNSET and record.number == number:
            return record
    return None


def spell_metrics(metrics: Mapping[str, SupportsFloat]) -> dict[str, str]:
    """Metrics that the caller gave, as the manifest holds them."""
    spelt = {}
    for name, value in metrics.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a metric is a string, not {name!r}")
        if not isinstance(value, SupportsFloat) or getattr(value, "shape", ()) != ():
            raise TypeError(f"the metric {name!r} must be one number, not {value!r:.80}")
        with transfers.allow_transfers():
            spelt[str(name)] = scalars.spell_float(float(value))
    return spelt
