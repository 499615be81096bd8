"""A whole Orbax or Flax run, with its metrics, as a run that a manager can go on with."""

import dataclasses
import numbers
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from msgspec import structs

from .._errors import UnsupportedError
from .._foreign import detect, orbax, runs, trees
from .._foreign.imported import Imported, Loss
from .._foreign.reading import Input, checked_document, refusing_deep_trees
from .._foreign.sources import read_json
from .._format import limits, scalars
from .._format.manifest import Step
from .._io import checkpoint, steps
from .._io.document import Document
from .._runtime.display import bullets
from .._storage.base import Place
from .convert import ConvertOptions, Report, check_free, write_as


def convert_run(source: Place, destination: Place, options: ConvertOptions) -> Report | None:
    """None if the source is not such a run, or the destination is not named like a directory."""
    found = _steps_of(source) if _asks_for_a_run(destination, options) else {}
    if not found:
        return None
    if options.hex_only or options.raw_dtype or options.shard_bytes:
        raise UnsupportedError("--hex, --raw-dtype and --shard-size are not for a run.", "usage")
    targets = {number: destination.child(steps.entry_name(number)) for number in found}
    # Look at every step before writing any.
    losses = [Loss("the run's own metadata")] if _has_own_metadata(source) else []
    for number, entry in found.items():
        check_free(targets[number], options.force)
        with _reading(number, entry, options) as (source_format, _, lost):
            losses += [loss for loss in lost if loss not in losses]
    if losses and options.strict:
        lines = bullets(map(str, losses))
        raise UnsupportedError(f"with --strict, nothing is written. This would be lost:{lines}")
    # The latest comes first, so that a manager never resumes from an older one.
    reports, step_options = [], dataclasses.replace(options, target_format="jaxckpt")
    for number in reversed(found):
        with _reading(number, found[number], options) as (_, document, _):
            reports.append(write_as(document, targets[number], step_options))
    arrays, size = sum(r.arrays for r in reports), sum(r.array_bytes for r in reports)
    return Report(
        source_format, "jaxckpt", [t.name for t in targets.values()], arrays, size, losses
    )


def _asks_for_a_run(destination: Place, options: ConvertOptions) -> bool:
    if destination.name.lower().endswith(".jaxckpt") or destination.kind() == "file":
        return False
    return (options.target_format or detect.of_destination(destination)) == "jaxckpt"


def _steps_of(source: Place) -> dict[int, Place]:
    if source.kind() != "directory" or {orbax.TREE, orbax.STEP} & source.list().keys():
        return {}
    found: dict[int, Place] = {}
    for number, entry in runs.list_steps(source):
        if not isinstance(number, int) or number in found or number > limits.SAFE_INTEGER:
            raise UnsupportedError(
                f"{entry.name} does not have a whole step number of its own. Rename it, or move it"
                " out of the run."
            )
        found[number] = entry
    return found


def _has_own_metadata(run: Place) -> bool:
    file = run.child("metadata").child("_ROOT_METADATA")
    if file.kind() != "file":
        return False
    content = read_json(file, "Orbax's _ROOT_METADATA")
    return isinstance(content, dict) and bool(content.get("custom_metadata"))


@contextmanager
def _reading(
    number: int, entry: Place, options: ConvertOptions
) -> Iterator[tuple[str, Document, list[Loss]]]:
    with (
        checkpoint.prefix_errors_with(entry),
        refusing_deep_trees(),
        closing(Input(entry, options.source_format)) as source,
    ):
        imported = source.read()
        given: Any = {}
        if source.format == "orbax":
            imported, given = _without_orbax_wrapping(entry, imported)
        metrics, unfit = _spelt(given)
        losses = list(imported.losses)
        if unfit:
            losses.append(Loss("metrics that are not one number", unfit))
        tree = trees.numbered(imported.tree) if options.nest else imported.tree
        document = checked_document(tree, imported.metadata)
        contents = structs.replace(document.contents, step=Step(number, metrics))
        yield source.format, document._replace(contents=contents), losses


def _without_orbax_wrapping(entry: Place, imported: Imported) -> tuple[Imported, Any]:
    """The tree as `CheckpointManager.restore` gives it, and the step's metrics."""
    entries = entry.list()
    metrics: Any = {}
    if orbax.STEP in entries:
        metrics = read_json(entry.child(orbax.STEP), orbax.STEP).get("metrics") or {}
    tree = imported.tree
    if orbax.TREE not in entries and type(tree) is dict:  # it is a dictionary of items
        tree = dict(tree)
        if entry.child("metrics").child("metrics").kind() == "file":
            metrics = tree.pop("metrics")
        tree = tree["default"] if tree.keys() == {"default"} else tree
    losses = [loss for loss in imported.losses if loss.what != "the step's metrics"]
    return Imported(tree, imported.metadata, losses), metrics


def _spelt(given: Any) -> tuple[dict[str, str], list[str]]:
    """The metrics as a manifest holds them, and the names of those that it cannot."""
    metrics, unfit = {}, []
    for name, value in _flattened(given, ""):
        if isinstance(value, numbers.Real) and name not in metrics:
            metrics[name] = scalars.spell_float(float(value))
        else:
            unfit.append(name)
    return metrics, unfit


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, (dict, list)):
        yield name or "value", value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flattened(item, f"{name}.{key}" if name else str(key))
