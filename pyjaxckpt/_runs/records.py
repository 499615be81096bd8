"""The number and the metrics that a manager records with each step."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex, TypeAlias

from msgspec import UNSET

from .._arrays import transfers
from .._errors import FormatError
from .._format import container, limits, scalars
from .._format.manifest import Step
from .._io import checkpoint, metric_files
from .._saving import directories
from .._storage.base import Place

Metrics: TypeAlias = Mapping[str, "SupportsFloat | Metrics"]


class StepRecord(NamedTuple):
    """What the manifest of a step says, as far as a manager cares."""

    step: Step | None  # None if no manager saved it
    save_id: str | None  # None for a single file
    checksum: str  # of the manifest, which tells the versions of a step apart
    mark: str  # which does so for a reader that has only the trailer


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


def read_record(entry: Place) -> StepRecord:
    def read(opened: checkpoint.Checkpoint) -> StepRecord:
        manifest = opened.manifest
        checksum = metric_files.checksum_of(opened)
        mark = metric_files.mark_of(container.manifest_checksum(opened.manifest_bytes))
        step = None if manifest.step is UNSET else manifest.step
        return StepRecord(step, directories.save_id_of(manifest), checksum, mark)

    return checkpoint.read(entry, read)


def own_record(number: int, entry: Place) -> StepRecord | None:
    """The entry's record, or None if it cannot be read or no manager saved it as this step."""
    with suppress(FormatError, FileNotFoundError):
        record = read_record(entry)
        if record.step is not None and record.step.number == number:
            return record
    return None


def spell_metrics(metrics: Metrics) -> dict[str, str]:
    """Metrics that the caller gave, as the manifest holds them. Nested names are joined by dots."""
    if not isinstance(metrics, Mapping):
        raise TypeError(f"metrics is a dictionary of numbers, not {metrics!r:.80}")
    spelt = {}
    for name, value in _flattened(metrics, "", 1):
        if not isinstance(value, SupportsFloat) or getattr(value, "shape", ()) != ():
            raise TypeError(f"the metric {name!r} must be one number, not {value!r:.80}")
        if name in spelt:
            raise ValueError(f"two metrics are both called {name!r}. Rename one of them.")
        with transfers.allow_transfers():
            spelt[name] = scalars.spell_float(float(value))
    return spelt


def _flattened(metrics: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth > limits.NESTING:
        raise ValueError(f"metrics are nested more than {limits.NESTING} deep, at {prefix:.80}")
    for name, value in metrics.items():
        if not isinstance(name, str) or not scalars.is_unicode(name):
            raise TypeError(f"the name of a metric is a string, not {name!r}")
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.", depth + 1)
        else:
            yield prefix + name, value
