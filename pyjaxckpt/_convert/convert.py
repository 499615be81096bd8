"""Read one format and write another: open, select, cast and write."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import UNSET

from .._errors import UnsupportedError
from .._foreign import detect, shard_sets, trees
from .._foreign.options import ReadOptions
from .._foreign.reading import refusing_deep_trees
from .._format.container import MANIFEST_NAME
from .._format.manifest import total_bytes
from .._io import local_files
from .._io.checkpoint import Checkpoint
from .._io.document import FLAT_FORMATS, OWN_FORMATS, CheckpointDocument, Document, Loss
from .._io.document_writer import Write, copy_joined, copy_sharded, to_file
from .._io.text_form import to_text, write_text
from .._runtime.display import bullets
from .._runtime.progress import Advance, Progress, tracking
from .._saving import directories
from .._storage.base import Place
from .._weights import derived, select, write
from .._weights.casts import Casts
from .._weights.names import Selection
from .._weights.open import read_document
from .._weights.to_file import ExportOptions, export_of
from . import steps
from .losses import losses_of_export


@dataclasses.dataclass(frozen=True)
class ConvertOptions:
    source_format: str | None = None
    target_format: str | None = None
    level: int | None = None
    select: Sequence[str] = ()
    dtype: str | None = None
    skip: Sequence[str] = ()
    nest: bool = False
    raw_dtype: str | None = None
    shard_bytes: int | None = None
    hex_only: bool = False
    is_limited: bool = True
    strict: bool = False
    force: bool = False
    progress: Progress = None

    @property
    def for_reading(self) -> ReadOptions:
        # A conversion streams its arrays, so their size does not bound its memory.
        return ReadOptions(
            self.source_format, self.raw_dtype, self.is_limited, warns_of_losses=False
        )


class Report(NamedTuple):
    source_format: str
    target_format: str
    files: list[str]
    arrays: int
    array_bytes: int
    losses: Sequence[Loss]


def convert(source: Place, destination: Place, options: ConvertOptions) -> Report:
    target = options.target_format or detect.of_destination(destination)

    def run(document: Document) -> Report:
        _check_options(options, document.format, target, destination)
        is_kept = target == "jaxckpt" and bool(_local_state_of(document))
        if is_kept and destination.kind() == "directory":
            _check_directory_is_free(destination, options.force)
        else:
            write.check_model_is_free(destination, options.force)
        losses = document.losses
        if not is_kept and _local_state_of(document):
            losses = [Loss("each process's local state")]
        with refusing_deep_trees():
            document = trees.with_nested_names(document) if options.nest else document
            return write_as(document, destination, options, losses)

    return read_document(source, run, options.for_reading)


def write_as(
    document: Document, destination: Place, options: ConvertOptions, losses: Sequence[Loss] = ()
) -> Report:
    """Write a document in the format that the destination's name asks for.

    `losses` has what was lost before, which `strict` refuses too.
    """
    target = options.target_format or detect.of_destination(destination)
    narrowed, patterns = _narrowed(document, options, is_flat=target in FLAT_FORMATS)
    losses = [*losses, *_lost_programs(document, narrowed)]
    casts = Casts()
    if target in FLAT_FORMATS:
        report = _write_flat(narrowed, patterns, destination, target, options, losses, casts)
    else:
        report = _write_own(narrowed, destination, target, options, losses, casts)
    casts.report()
    return report


def check_strict(losses: Sequence[Loss], options: ConvertOptions) -> None:
    if losses and options.strict:
        lines = bullets(map(str, losses))
        raise UnsupportedError(f"with --strict, nothing is written. This would be lost:{lines}")


def _check_options(options: ConvertOptions, source: str, target: str, destination: Place) -> None:
    is_index = target == "safetensors" and destination.name.endswith(shard_sets.INDEX_SUFFIX)
    for is_given, applies, rule in (
        (
            options.level is not None,
            target in ("jaxckpt", "npz"),
            "--compress is for .jaxckpt and .npz output",
        ),
        (options.level, target == "jaxckpt", "--level is for .jaxckpt output"),
        (options.hex_only, target == "json", "--hex is for .json output"),
        (options.nest, source not in OWN_FORMATS, "--nest is for other libraries' files"),
        (options.raw_dtype, source == "npz", "--raw-dtype is for .npz input"),
        (
            options.shard_bytes,
            is_index,
            "--shard-size needs a destination like model.safetensors.index.json",
        ),
    ):
        if is_given and not applies:
            raise UnsupportedError(f"{rule}, and this converts {source} to {target}.", "usage")


def _local_state_of(document: Document) -> list[Place]:
    files = document.files
    return local_files.visible_beside(files) if isinstance(files, Checkpoint) else []


def _check_directory_is_free(directory: Place, may_replace: bool) -> None:
    if directory.list() and not directories.holds_checkpoint(directory):
        write.check_free(directory, may_replace)
    write.check_free(directory.child(MANIFEST_NAME), may_replace)


def _writer_for(
    document: Document, destination: Place, level: int | None, advance: Advance | None
) -> Write:
    plain = to_file(destination, level, advance)
    if not isinstance(document.files, Checkpoint) or document.contents.step is UNSET:
        return plain
    local = _local_state_of(document)
    chosen = steps.to_directory(destination, local, level, advance) if local else plain
    return steps.with_metrics(chosen, steps.late_metrics_of(document.files))


def _narrowed(
    document: Document, options: ConvertOptions, *, is_flat: bool
) -> tuple[Document, Selection]:
    """Apply `skip` and `select`. Patterns for a flat format are returned, for its export."""
    if options.skip:
        document = select.without(document, list(options.skip), must_load=not is_flat)
    given: Selection = list(options.select) or None
    if given is None:
        return document, None
    if select.is_one_path(document, given):
        return select.subtree(document, given), None
    return (document, given) if is_flat else (select.only(document, given), None)


def _lost_programs(before: Document, after: Document) -> list[Loss]:
    if after is before:  # whose graph may be too new to read
        return []
    names = [{program.name for program in one.graph.programs} for one in (before, after)]
    dropped = sorted(names[0] - names[1])
    return [Loss("programs whose weights are left out", dropped)] if dropped else []


def _write_flat(
    document: Document,
    patterns: Selection,
    destination: Place,
    target: str,
    options: ConvertOptions,
    losses: Sequence[Loss],
    casts: Casts,
) -> Report:
    chosen = ExportOptions(target, patterns, dtype=options.dtype, is_conversion=True)
    export = export_of(document, chosen, casts)
    if not export.arrays:
        title = write.TITLES[target]
        raise UnsupportedError(f"there are no arrays to convert, and {title} holds nothing else.")
    write.refuse([(a.header.path, a.problem) for a in export.arrays.values() if a.problem])
    size = total_bytes([array.header for array in export.arrays.values()])
    fitted, widened = write.fit_dtypes(export, target)
    losses = [*losses, *widened, *losses_of_export(document, export, target)]
    check_strict(losses, options)
    how = write.WriteOptions(
        metadata=document.contents.metadata,
        shard_bytes=options.shard_bytes,
        compress=options.level is not None,
        progress=options.progress,
        title="Converting",
    )
    files = [place.name for place in write.write_arrays(destination, target, fitted, how)]
    return Report(document.format, target, files, len(export.arrays), size, losses)


def _write_own(
    document: Document,
    destination: Place,
    target: str,
    options: ConvertOptions,
    losses: Sequence[Loss],
    casts: Casts,
) -> Report:
    write.refuse([(array.header.path, array.problem) for array in document.arrays if array.problem])
    if document.names_by_value:
        what = "the values of keys and columns that are named by their positions"
        losses = [*losses, Loss(what, list(document.names_by_value))]
    check_strict(losses, options)
    if options.dtype:
        document = derived.cast_document(document, options.dtype, casts)
    size = total_bytes(document.headers)
    with tracking(options.progress, size, "Converting") as advance:
        if target == "json":
            with destination.create() as append:
                if isinstance(document, CheckpointDocument):
                    to_text(document.files, append, options.hex_only)
                else:
                    write_text(document, append, options.hex_only)
        elif isinstance(document, CheckpointDocument):  # unchanged, so that its shards can stay
            copy_sharded(document, _writer_for(document, destination, options.level, advance))
        else:
            copy_joined(document, _writer_for(document, destination, options.level, advance))
    return Report(document.format, target, [destination.name], len(document.arrays), size, losses)
