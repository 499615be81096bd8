"""Read one format and write another."""

import dataclasses
import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from .._errors import FormatError, UnsupportedError
from .._format import layout
from .._format.manifest import total_bytes
from .._io import checkpoint as checkpoints
from .._io.array_source import ArraySource
from .._io.checkpoint import Checkpoint
from .._io.document import Document, document_of, rewrite, write_document
from .._io.text_form import read_text, to_text, write_text
from .._runtime.display import bullets
from .._runtime.progress import Advance, Progress, tracking
from .._storage.base import Place, Source
from .._storage.local import LocalPlace
from .._storage.streams import BytesPlace, BytesSource
from . import flat, flax, formats, npz, orbax, safetensors, trees
from .foreign import Loss, refuse
from .selection import narrow

DEFAULT_SHARD_BYTES = 5 * 10**9


@dataclasses.dataclass(frozen=True)
class ConvertOptions:
    source_format: str | None = None
    target_format: str | None = None
    level: int | None = None
    select: str | None = None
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


def describe_loss(loss: Loss) -> str:
    more = f" and {len(loss.where) - 4:,} more" if len(loss.where) > 4 else ""
    return f"{loss.what}: {', '.join(loss.where[:4])}{more}" if loss.where else loss.what


class _Conversion:
    def __init__(self, destination: Place, options: ConvertOptions) -> None:
        self._destination, self._options = destination, options
        self._target_format = options.target_format or formats.of_destination(destination)
        self._is_whole = options.select is None and not options.skip
        self._is_sharded = destination.name.endswith(safetensors.INDEX_SUFFIX)
        self._source_format = ""
        self._losses: list[Loss] = []

    def run(self, place: Place) -> Report:
        with ExitStack() as stack:
            with checkpoints.prefix_errors_with(place):
                place, source = self._open(place, stack)
            self._check_options()
            self._check_free(self._destination)
            if self._source_format == "jaxckpt":
                return checkpoints.read(place, self._from_checkpoint)
            with checkpoints.prefix_errors_with(place):
                try:
                    if self._source_format == "json" and source:
                        return self._from_document(read_text(bytes(source.read(0, source.size))))
                    return self._from_document(*self._import(place, source, stack))
                except RecursionError:
                    raise FormatError("its tree is nested too deeply.", "limit") from None

    def _open(self, place: Place, stack: ExitStack) -> tuple[Place, Source | None]:
        """Settles the source's format. There is no Source for a directory."""
        given = self._options.source_format
        try:
            source = stack.enter_context(closing(place.open()))
        except IsADirectoryError:
            self._source_format = given or formats.of_directory(place)
            if self._source_format in ("jaxckpt", "orbax"):
                return place, None
            if self._source_format != "safetensors":
                raise
            place = formats.safetensors_in(place)
            return place, stack.enter_context(closing(place.open()))
        self._source_format = given or formats.of_file(source)
        if isinstance(source, BytesSource):  # a pipe, which cannot be opened again
            place = BytesPlace(source.read(0, source.size))
            place.name = source.name
        return place, source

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

    def _check_free(self, place: Place) -> None:
        kind = place.kind()
        if kind == "directory":
            raise IsADirectoryError(errno.EISDIR, "a directory; name the file to write", place.name)
        is_device = isinstance(place, LocalPlace) and not os.path.isfile(place.name)
        if kind and not is_device and not self._options.force:
            raise FileExistsError(errno.EEXIST, "it exists; replace it with --force", place.name)

    def _import(
        self, place: Place, source: Source | None, stack: ExitStack
    ) -> tuple[Document, list[Loss]]:
        metadata: dict[str, Any] = {}
        losses: list[Loss] = []
        if self._source_format == "orbax" or source is None:
            tree, metadata, losses = orbax.read(place)
        elif self._source_format == "flax":
            tree = flax.read(source)
        elif self._source_format == "npz":
            tree = npz.read(source, self._options.raw_dtype)
        elif formats.content_of(source) == "json":
            tree, metadata, losses = safetensors.read_index(source, stack)
        else:
            tree, metadata = safetensors.read_file(source)
        if self._options.nest:
            tree = (
                trees.numbered(tree)
                if self._source_format in ("flax", "orbax")
                else trees.nested(tree)
            )
        document = trees.document_of_tree(tree, metadata)
        layout.check_contents(document.contents, [array.header for array in document.arrays])
        return document, losses

    def _from_checkpoint(self, checkpoint: Checkpoint) -> Report:
        if not self._is_whole or self._target_format not in ("jaxckpt", "json"):
            return self._from_document(document_of(checkpoint))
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
            [],
        )

    def _from_document(self, document: Document, source_losses: Sequence[Loss] = ()) -> Report:
        if not self._is_whole:
            document = narrow(document, self._options.select, self._options.skip)
        refuse([(array.header.path, array.problem) for array in document.arrays if array.problem])
        self._losses += source_losses
        size = total_bytes([array.header for array in document.arrays])
        files = [self._destination]
        with tracking(self._options.progress, size, "Converting") as advance:
            if advance:
                document = document._replace(arrays=[_counted(a, advance) for a in document.arrays])
            if self._target_format == "safetensors":
                files += self._write_safetensors(document)
            elif self._target_format == "npz":
                self._write_npz(document)
            else:
                self._write_own(document)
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
            lines = bullets(map(describe_loss, self._losses))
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
        limit = self._options.shard_bytes or DEFAULT_SHARD_BYTES
        shards = safetensors.plan_shards(arrays, self._destination, limit)
        for place, _ in shards:
            self._check_free(place)
        safetensors.write_shards(shards, metadata, self._destination)
        return [place for place, _ in shards]


def _counted(array: ArraySource, advance: Advance) -> ArraySource:
    def chunks() -> Iterator[np.ndarray]:
        for chunk in array.chunks():
            advance(chunk.nbytes)
            yield chunk

    return ArraySource(array.header, chunks)
