"""Read any other format into a tree whose arrays are not read yet."""

import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from msgspec import Raw

from .._errors import FormatError, UnsupportedError, warn
from .._format import layout
from .._format.manifest import Features, Manifest
from .._io.document import Document
from .._io.opened import ForeignFile
from .._io.text_form import read_text
from .._storage.base import Place, Source
from . import detect, flax, npz, orbax, safetensors, shard_sets, trees
from .imported import Imported
from .sources import OpenFiles

FLAT_FORMATS = ("safetensors", "npz")


class Input:
    """A source whose format is settled. It holds its files open until it is closed."""

    def __init__(self, place: Place, given_format: str | None = None) -> None:
        self.files = OpenFiles()
        self.place = place
        self._source: Source | None = None  # None for a directory that is read as one
        self._shards: list[Place] = []  # of a folder that has no index
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.format = self._settle(given_format)
            on_failure.pop_all()

    def _settle(self, given: str | None) -> str:
        try:
            self._source = self._open_file()
        except IsADirectoryError:
            found = given or detect.of_directory(self.place)
            if found in ("jaxckpt", "orbax"):
                return found
            if found not in ("safetensors", "flax"):
                raise
            self._shards = shard_sets.model_in(self.place, found)
            self.place = self._shards[0]
            self._source = self.files.open(self.place)
            return found
        return given or detect.of_file(self._source)

    def _open_file(self) -> Source:
        try:
            return self.files.open(self.place)
        except FileNotFoundError:
            # `save_arrays` writes shards and an index in the place of a large file.
            index = os.path.basename(self.place.name) + shard_sets.INDEX_SUFFIX
            if self.place.name.endswith(safetensors.SUFFIX):
                with suppress(FileNotFoundError):
                    source = self.files.open(self.place.sibling(index))
                    self.place = self.place.sibling(index)
                    return source
            raise

    def close(self) -> None:
        self.files.close()

    def read_text(self) -> Document:
        assert self._source is not None
        return read_text(bytes(self._source.read(0, self._source.size)))

    def read(self, raw_dtype: str | None = None, *, is_limited: bool = False) -> Imported:
        """`is_limited` refuses a small file that asks for much memory. `convert` streams it."""
        source = self._source
        if self.format == "orbax" or source is None:
            return orbax.read(self.place, self.files, is_limited)
        if self.format == "npz":
            return Imported(npz.read(source, raw_dtype, is_limited))
        read_file = safetensors.read_file if self.format == "safetensors" else flax.read_file
        if detect.content_of(source) == "json":
            imported = shard_sets.read_index(self.place, source, self.files, read_file)
        elif len(self._shards) > 1:
            imported = shard_sets.read_shards(self._shards, self.files, read_file)
        else:
            return read_file(source)._replace(losses=shard_sets.other_shards(self.place))
        return (
            imported
            if self.format == "safetensors"
            else imported._replace(tree=trees.nested(imported.tree, "/"))
        )


@contextmanager
def refusing_deep_trees() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise FormatError("its tree is nested too deeply.", "limit") from None


def checked_document(tree: Any, metadata: Mapping[str, Any]) -> Document:
    document = trees.document_of_tree(tree, metadata)
    layout.check_contents(document.contents, [array.header for array in document.arrays])
    return document


def open_foreign(place: Place) -> ForeignFile | None:
    """None if there is nothing there, or nothing that is recognisably of another format."""
    with ExitStack() as on_failure, refusing_deep_trees():
        try:
            source = on_failure.enter_context(closing(Input(place)))
        except FileNotFoundError:
            return None
        if source.format == "jaxckpt":
            return None
        opened = _foreign_file(place, source)
        on_failure.pop_all()
        return opened


def _foreign_file(place: Place, source: Input) -> ForeignFile:
    if source.format == "json":
        document, as_stored = source.read_text(), source.read_text
    else:
        imported = source.read(is_limited=True)
        for loss in imported.losses:
            if loss.is_of_arrays:
                warn(f"{place.name} is read without {loss}.")
        tree = _named(imported.tree, source.format)
        aliases = (
            safetensors.aliases_in(imported.metadata) if source.format == "safetensors" else {}
        )
        every_name = (
            tree | {a: tree[n] for a, n in aliases.items() if n in tree and a not in tree}
            if aliases
            else tree
        )
        document = checked_document(_addressable(every_name, source.format), imported.metadata)
        as_stored = functools.partial(checked_document, tree, imported.metadata)
    manifest = Manifest(
        **document.contents.content_fields(),
        features=Features(),
        arrays=[array.header for array in document.arrays],
        graph=Raw(),
    )
    return ForeignFile(
        place=place,
        manifest=manifest,
        graph=document.graph,
        arrays=document.arrays,
        stored_bytes=source.files.stored_bytes,
        holds_only_arrays=source.format in FLAT_FORMATS,
        as_stored=as_stored,
        was_replaced=source.files.have_changed,
        close=source.close,
    )


def _named(tree: Any, source_format: str) -> Any:
    """The same tree, in which each array has the format's own name for it as its path."""
    if source_format in FLAT_FORMATS:
        return {name: array.with_header(path=name) for name, array in tree.items()}
    return trees.with_paths(tree)


def _addressable(tree: Any, source_format: str) -> Any:
    """The tree in which a name such as `h.0.weight` is a path, as it is in a live model."""
    if source_format not in FLAT_FORMATS:
        return trees.numbered(tree)
    try:
        return trees.nested(tree)
    except UnsupportedError:  # one name is the start of another
        return tree
