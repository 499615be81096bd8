"""Read one format and write another."""

import dataclasses
import errno
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._errors import FormatError, UnsupportedError
from .._format import layout
from .._io import checkpoint as checkpoints
from .._io import text_form
from .._io.checkpoint import Checkpoint
from .._runtime.display import bullets
from .._runtime.progress import Progress, tracking
from .._storage.base import Place, Source
from .._storage.local import LocalPlace
from .._storage.streams import BytesPlace, BytesSource
from . import flat, flax, formats, native, npz, orbax, safetensors, trees
from .bundle import Bundle, Loss, Tensor, narrow, refuse

DEFAULT_SHARD_BYTES = 5 * 10**9


@dataclasses.dataclass(frozen=True)
class Options:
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


def convert(source: Place, destination: Place, options: Options) -> Report:
    return _Conversion(destination, options).run(source)


def describe(loss: Loss) -> str:
    more = f" and {len(loss.where) - 4:,} more" if len(loss.where) > 4 else ""
    return f"{loss.what}: {', '.join(loss.where[:4])}{more}" if loss.where else loss.what


class _Conversion:
    def __init__(self, destination: Place, options: Options) -> None:
        self._destination, self._options = destination, options
        self._target = options.target_format or formats.of_destination(destination)
        self._is_whole = options.select is None and not options.skip
        self._is_sharded = destination.name.endswith(safetensors.INDEX_SUFFIX)
        self._form = ""

    def run(self, place: Place) -> Report:
        with ExitStack() as stack:
            with checkpoints.naming(place):
                place, source = self._open(place, stack)
            self._check_options()
            self._check_free(self._destination)
            if self._form == "jaxckpt":
                return checkpoints.read(place, self._from_checkpoint)
            with checkpoints.naming(place):
                try:
                    if self._form == "json" and source:
                        return self._from_text(source)
                    return self._from_bundle(self._import(place, source, stack))
                except RecursionError:
                    raise FormatError("its tree is nested too deeply.", "limit") from None

    def _open(self, place: Place, stack: ExitStack) -> tuple[Place, Source | None]:
        """Settles the source's format. There is no Source for a directory."""
        given = self._options.source_format
        try:
            source = stack.enter_context(closing(place.open()))
        except IsADirectoryError:
            self._form = given or formats.of_directory(place)
            if self._form in ("jaxckpt", "orbax"):
                return place, None
            if self._form != "safetensors":
                raise
            place = formats.safetensors_in(place)
            return place, stack.enter_context(closing(place.open()))
        self._form = given or formats.of_file(source)
        if isinstance(source, BytesSource):  # a pipe, which cannot be opened again
            place = BytesPlace(source.read(0, source.size))
            place.name = source.name
        return place, source

    def _check_options(self) -> None:
        options, form, target = self._options, self._form, self._target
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

    def _import(self, place: Place, source: Source | None, stack: ExitStack) -> Bundle:
        metadata: dict[str, Any] = {}
        losses: list[Loss] = []
        if self._form == "orbax" or source is None:
            tree, metadata, losses = orbax.read(place)
        elif self._form == "flax":
            tree = flax.read(source)
        elif self._form == "npz":
            tree = npz.read(source, self._options.raw_dtype)
        elif formats.content_of(source) == "json":
            tree, metadata, losses = safetensors.read_index(source, stack)
        else:
            tree, metadata = safetensors.read_file(source)
        if self._options.nest:
            tree = trees.numbered(tree) if self._form in ("flax", "orbax") else trees.nested(tree)
        bundle = trees.bundle_of(tree, metadata, losses)
        layout.check_contents(bundle.contents, [tensor.header for tensor in bundle.tensors])
        return bundle

    def _from_text(self, source: Source) -> Report:
        with _scratch() as place:
            text_form.from_text(bytes(source.read(0, source.size)), place)
            with closing(Checkpoint(place)) as checkpoint:
                return self._from_checkpoint(checkpoint)

    def _from_checkpoint(self, checkpoint: Checkpoint) -> Report:
        if not self._is_whole or self._target not in ("jaxckpt", "json"):
            return self._from_bundle(native.read(checkpoint))
        arrays = checkpoint.manifest.arrays
        size = sum(array.nbytes for array in arrays)
        if self._target == "json":
            self._write_text(checkpoint)
        else:
            with tracking(self._options.progress, size, "Converting") as advance:
                native.rewrite(checkpoint, self._destination, self._options.level, advance)
        return Report(self._form, self._target, [self._destination.name], len(arrays), size, [])

    def _from_bundle(self, bundle: Bundle) -> Report:
        if not self._is_whole:
            bundle = narrow(bundle, self._options.select, self._options.skip)
        refuse([(found.header.path, found.problem) for found in bundle.tensors if found.problem])
        size = sum(tensor.header.nbytes for tensor in bundle.tensors)
        files = [self._destination]
        with tracking(self._options.progress, size, "Converting") as advance:
            if advance:
                bundle = bundle._replace(tensors=[_counted(t, advance) for t in bundle.tensors])
            if self._target == "safetensors":
                losses, files = self._write_safetensors(bundle)
            elif self._target == "npz":
                losses = self._write_npz(bundle)
            else:
                losses = self._write_own(bundle)
        names = [place.name for place in files]
        return Report(self._form, self._target, names, len(bundle.tensors), size, losses)

    def _accept(self, *losses: Loss) -> list[Loss]:
        if losses and self._options.strict:
            lines = bullets(map(describe, losses))
            raise UnsupportedError(f"with --strict, nothing is written. This would be lost:{lines}")
        return list(losses)

    def _write_own(self, bundle: Bundle) -> list[Loss]:
        losses = self._accept(*bundle.losses)
        if self._target == "jaxckpt":
            native.write(bundle, self._destination, self._options.level)
            return losses
        with _scratch() as place:
            native.write(bundle, place, None)
            with closing(Checkpoint(place)) as checkpoint:
                self._write_text(checkpoint)
        return losses

    def _write_text(self, checkpoint: Checkpoint) -> None:
        with self._destination.create() as write:
            text_form.to_text(checkpoint, write, hex_only=self._options.hex_only)

    def _write_npz(self, bundle: Bundle) -> list[Loss]:
        tensors, losses = flat.flatten(bundle, ".npz", npz.DTYPES)
        if bundle.contents.metadata:
            losses.append(Loss("metadata", list(bundle.contents.metadata)))
        losses = self._accept(*bundle.losses, *losses)
        npz.write(tensors, self._destination, self._options.level is not None)
        return losses

    def _write_safetensors(self, bundle: Bundle) -> tuple[list[Loss], list[Place]]:
        tensors, losses = flat.flatten(bundle, "safetensors", safetensors.CODES)
        metadata, retyped = safetensors.as_strings(bundle.contents.metadata)
        losses = self._accept(*bundle.losses, *losses, *retyped)
        if not self._is_sharded:
            safetensors.write_file(tensors, metadata, self._destination)
            return losses, [self._destination]
        limit = self._options.shard_bytes or DEFAULT_SHARD_BYTES
        shards = safetensors.plan_shards(tensors, self._destination, limit)
        for place, _ in shards:
            self._check_free(place)
        safetensors.write_shards(shards, metadata, self._destination)
        return losses, [self._destination, *(place for place, _ in shards)]


@contextmanager
def _scratch() -> Iterator[Place]:
    """The text form is made from, and into, a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        yield LocalPlace(os.path.join(folder, "scratch.jaxckpt"))


def _counted(tensor: Tensor, advance: Callable[[int], None]) -> Tensor:
    def runs() -> Iterator[np.ndarray]:
        for run in tensor.runs():
            advance(run.nbytes)
            yield run

    return tensor._replace(runs=runs)
