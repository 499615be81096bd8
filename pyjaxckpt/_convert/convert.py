"""Read one format and write another."""

import dataclasses
import errno
import os
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from .._errors import UnsupportedError
from .._foreign import detect, npz, safetensors, shard_sets, trees
from .._foreign.imported import Loss, refuse
from .._foreign.reading import FLAT_FORMATS, Input, checked_document, refusing_deep_trees
from .._format.manifest import total_bytes
from .._io import checkpoint as checkpoints
from .._io import local_files
from .._io.checkpoint import Checkpoint
from .._io.document import Document, document_of, rewrite, write_document
from .._io.text_form import to_text, write_text
from .._runtime.display import bullets
from .._runtime.progress import Progress, tracking
from .._storage.base import Place
from .._storage.local import LocalPlace
from .._weights import derived
from .._weights.casts import Casts
from . import flat
from .selection import narrow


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
    strict: bool = False
    force: bool = False
    progress: Progress = None


class Report(NamedTuple):
    source_format: str
    target_format: str
    files: list[str]
    arrays: int
    array_bytes: int
    losses: Sequence[Loss]


def convert(source: Place, destination: Place, options: ConvertOptions) -> Report:
    return _Conversion(destination, options).run(source)


def write_as(document: Document, destination: Place, options: ConvertOptions) -> Report:
    """Write a document in the format that the destination's name asks for."""
    return _Conversion(destination, options).from_document(document)


def check_free(place: Place, may_replace: bool) -> None:
    kind = place.kind()
    if kind == "directory":
        raise IsADirectoryError(errno.EISDIR, "a directory; name the file to write", place.name)
    is_device = isinstance(place, LocalPlace) and not os.path.isfile(place.name)
    if kind and not is_device and not may_replace:
        raise FileExistsError(errno.EEXIST, "it exists; replace it with --force", place.name)


class _Conversion:
    def __init__(self, destination: Place, options: ConvertOptions) -> None:
        self._destination, self._options = destination, options
        self._target_format = options.target_format or detect.of_destination(destination)
        self._is_whole = not options.select and not options.skip
        self._is_sharded = destination.name.endswith(shard_sets.INDEX_SUFFIX)
        self._source_format = ""
        self._losses: list[Loss] = []

    def run(self, place: Place) -> Report:
        with checkpoints.prefix_errors_with(place):
            source = Input(place, self._options.source_format)
        with closing(source):
            self._source_format = source.format
            self._check_options()
            check_free(self._destination, self._options.force)
            if source.format == "jaxckpt":
                return checkpoints.read(place, self._from_checkpoint)
            with checkpoints.prefix_errors_with(source.place), refusing_deep_trees():
                if source.format == "json":
                    return self.from_document(source.read_text())
                return self.from_document(*self._import(source))

    def _check_options(self) -> None:
        options, form, target = self._options, self._source_format, self._target_format
        for is_given, applies, rule in (
            (
                options.level is not None,
                target in ("jaxckpt", "npz"),
                "--compress is for .jaxckpt and .npz output",
            ),
            (options.level, target == "jaxckpt", "--level is for .jaxckpt output"),
            (options.hex_only, target == "json", "--hex is for .json output"),
            (options.nest, form not in ("jaxckpt", "json"), "--nest is for other libraries' files"),
            (options.raw_dtype, form == "npz", "--raw-dtype is for .npz input"),
            (
                options.shard_bytes,
                target == "safetensors" and self._is_sharded,
                "--shard-size needs a destination like model.safetensors.index.json",
            ),
        ):
            if is_given and not applies:
                raise UnsupportedError(f"{rule}, and this converts {form} to {target}.", "usage")

    def _import(self, source: Input) -> tuple[Document, Sequence[Loss]]:
        tree, metadata, losses = source.read(self._options.raw_dtype)
        if self._options.nest:
            tree = trees.nested(tree) if source.format in FLAT_FORMATS else trees.numbered(tree)
        return checked_document(tree, metadata), losses

    def _from_checkpoint(self, checkpoint: Checkpoint) -> Report:
        has_local_state = bool(local_files.visible_beside(checkpoint))
        self._losses = [Loss("each process's local state")] if has_local_state else []
        is_changed = self._options.dtype or not self._is_whole
        if is_changed or self._target_format not in ("jaxckpt", "json"):
            return self.from_document(document_of(checkpoint))
        self._accept_losses()
        arrays = checkpoint.manifest.arrays
        size = total_bytes(arrays)
        if self._target_format == "json":
            with self._destination.create() as write:
                to_text(checkpoint, write, self._options.hex_only)
        else:
            with tracking(self._options.progress, size, "Converting") as advance:
                rewrite(checkpoint, self._destination, self._options.level, advance)
        return Report(
            self._source_format,
            self._target_format,
            [self._destination.name],
            len(arrays),
            size,
            self._losses,
        )

    def from_document(self, document: Document, source_losses: Sequence[Loss] = ()) -> Report:
        if not self._is_whole:
            before = [program.name for program in document.graph.programs]
            document = narrow(document, self._options.select, self._options.skip)
            dropped = sorted(set(before) - {program.name for program in document.graph.programs})
            if dropped:
                self._losses.append(Loss("programs whose weights are left out", dropped))
        refuse([(array.header.path, array.problem) for array in document.arrays if array.problem])
        self._losses += source_losses
        casts = Casts()
        if self._options.dtype:
            document = derived.cast_document(document, self._options.dtype, casts)
        size = total_bytes([array.header for array in document.arrays])
        files = [self._destination]
        with tracking(self._options.progress, size, "Converting") as advance:
            if advance:
                document = document._replace(
                    arrays=[derived.counted(a, advance) for a in document.arrays]
                )
            if self._target_format == "safetensors":
                files += self._write_safetensors(document)
            elif self._target_format == "npz":
                self._write_npz(document)
            else:
                self._write_own(document)
        casts.report()
        names = [place.name for place in files]
        return Report(
            self._source_format,
            self._target_format,
            names,
            len(document.arrays),
            size,
            self._losses,
        )

    def _accept_losses(self, *losses: Loss) -> None:
        """Note the last of the losses, before anything is written."""
        self._losses += losses
        if self._losses and self._options.strict:
            lines = bullets(map(str, self._losses))
            raise UnsupportedError(f"with --strict, nothing is written. This would be lost:{lines}")

    def _write_own(self, document: Document) -> None:
        self._accept_losses()
        if self._target_format == "jaxckpt":
            write_document(document, self._destination, self._options.level)
            return
        with self._destination.create() as write:
            write_text(document, write, self._options.hex_only)

    def _write_npz(self, document: Document) -> None:
        arrays, losses = flat.flatten(document, ".npz", npz.DTYPES)
        if document.contents.metadata:
            losses.append(Loss("metadata", list(document.contents.metadata)))
        self._accept_losses(*losses)
        npz.write(arrays, self._destination, self._options.level is not None)

    def _write_safetensors(self, document: Document) -> list[Place]:
        """Returns the files that it wrote beside the destination."""
        arrays, losses = flat.flatten(document, "safetensors", safetensors.CODES)
        metadata, retyped = safetensors.as_strings(document.contents.metadata)
        self._accept_losses(*losses, *retyped)
        if not self._is_sharded:
            safetensors.write_file(arrays, metadata, self._destination)
            return []
        limit = self._options.shard_bytes or shard_sets.DEFAULT_SHARD_BYTES
        shards = shard_sets.plan_shards(arrays, self._destination, limit)
        for place, _ in shards:
            check_free(place, self._options.force)
        shard_sets.write_shards(shards, metadata, self._destination)
        return [place for place, _ in shards]
