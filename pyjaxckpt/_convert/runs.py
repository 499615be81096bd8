"""A whole Orbax or Flax run, with its metrics, as a run that a manager can go on with."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from .._errors import UnsupportedError
from .._foreign import detect, runs, trees
from .._foreign.orbax.steps import as_strict_json
from .._foreign.reading import refusing_deep_trees
from .._format import limits
from .._io import recognition, steps
from .._io.document import Document
from .._storage.base import Place
from .._weights.open import read_document
from .._weights.write import check_free
from .convert import ConvertOptions, Report, check_strict, write_as

T = TypeVar("T")


def convert_run(source: Place, destination: Place, options: ConvertOptions) -> Report | None:
    """None if the source is not such a run, or the destination is not named like a directory."""
    found = _steps_of(source) if _asks_for_a_run(destination, options) else {}
    if not found:
        return None
    if options.hex_only or options.raw_dtype or options.shard_bytes:
        raise UnsupportedError("--hex, --raw-dtype and --shard-size are not for a run.", "usage")
    targets = {number: destination.child(steps.entry_name(number)) for number in found}
    metadata, losses = as_strict_json(runs.metadata_of(source))
    step_options = dataclasses.replace(options, target_format="jaxckpt")

    def read_step(number: int, action: Callable[[Document], T]) -> T:
        reading = options.for_reading._replace(step=number, run_metadata=metadata)
        return read_document(found[number], action, reading)

    def write_step(number: int) -> Report:
        def write(document: Document) -> Report:
            with refusing_deep_trees():
                document = trees.with_nested_names(document) if options.nest else document
                return write_as(document, targets[number], step_options)

        return read_step(number, write)

    # Look at every step before writing any.
    for number in found:
        check_free(targets[number], options.force)
        lost = read_step(number, lambda document: document.losses)
        losses += [loss for loss in lost if loss not in losses]
    check_strict(losses, options)
    # The latest comes first, so that a manager never resumes from an older one.
    reports = list(map(write_step, reversed(found)))
    return Report(
        source_format=reports[-1].source_format,
        target_format="jaxckpt",
        files=[target.name for target in targets.values()],
        arrays=sum(report.arrays for report in reports),
        array_bytes=sum(report.array_bytes for report in reports),
        losses=losses,
    )


def _asks_for_a_run(destination: Place, options: ConvertOptions) -> bool:
    if destination.name.lower().endswith(".jaxckpt") or destination.kind() == "file":
        return False
    return (options.target_format or detect.of_destination(destination)) == "jaxckpt"


def _steps_of(source: Place) -> dict[int, Place]:
    if source.kind() != "directory" or recognition.is_orbax_folder(source.list()):
        return {}
    found: dict[int, Place] = {}
    for number, entry in runs.list_steps(source):
        if not isinstance(number, int) or number in found or not 0 <= number <= limits.SAFE_INTEGER:
            raise UnsupportedError(
                f"{entry.name} does not have a whole step number of its own. Rename it, or move it"
                " out of the run."
            )
        found[number] = entry
    return found
