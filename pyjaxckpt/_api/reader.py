"""`Reader`: one version of a file, opened once. Only its `load` imports JAX."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, Self, Unpack

from .._format.graph.paths import TreePath
from .._inspect.info import Info, info_of
from .._io.document import CheckpointDocument
from .._storage.locate import Location, StorageOptions, locate_saved
from .._weights.lazy_array import Handle, LazyArray, lazy
from .._weights.names import DocumentIndex, hint_for
from .._weights.open import open_document
from .keywords import LoadKeywords


class Reader(Mapping[str, LazyArray]):
    """An open file, as a mapping from the names of its arrays to `LazyArray`s.

    It keeps reading the version of the file that it opened, even if the file is replaced. Where
    that is not possible, as in a bucket, a read raises `FormatError`. It may be used from several
    threads.

    Args:
        path: A checkpoint, or safetensors, .npz, Flax msgpack or Orbax, as a path or a URL.
        storage_options: Passed to fsspec, for a URL.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save("table.jaxckpt", {"embed": {"weight": np.eye(3)}})
        >>> with ckpt.Reader("table.jaxckpt") as reader:
        ...     list(reader), reader["embed.weight"][1]
        (['embed.weight'], array([0., 1., 0.]))
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # a mapping's own would read every array

    def __init__(self, path: Location, *, storage_options: StorageOptions = None) -> None:
        document = open_document(locate_saved(path, storage_options))
        self._handle = Handle(document)
        if isinstance(document, CheckpointDocument):
            document.files.hold_parts()
        self._sources = document.arrays
        self._numbers = {array.header.path: number for number, array in enumerate(self._sources)}

    def __enter__(self) -> Self:
        self._handle.file()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._handle.is_closed else f"{len(self):,} arrays"
        return f"<Reader of {self._handle.name}, {state}>"

    def close(self) -> None:
        """Close the file, as the end of a `with` block does.

        Its lazy arrays can no longer be read, but a save of them that has begun still finishes.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> ckpt.save("notes.jaxckpt", {"step": 3})
            >>> reader = ckpt.Reader("notes.jaxckpt")
            >>> reader.close()
        """
        self._handle.close()

    @property
    def info(self) -> Info:
        """What `pyjaxckpt.info` gives for the version of the file that is open."""
        with self._handle.reading() as document:
            return info_of(document)

    def load(self, **load_options: Unpack[LoadKeywords]) -> Any:
        """Build the tree from the open file. You may call it any number of times.

        Args:
            **load_options: The keyword arguments of `pyjaxckpt.load`. With `arrays="lazy"`, the
                arrays can be read until the reader is closed.

        Returns:
            The tree. Another library's file gives the dictionaries and lists that
            `pyjaxckpt convert` makes of it.

        Examples:
            >>> import pyjaxckpt as ckpt
            >>> ckpt.save("notes.jaxckpt", {"step": 3})
            >>> with ckpt.Reader("notes.jaxckpt") as reader:
            ...     reader.load(select="step")
            3
        """
        from .load import load

        return load(self._handle, **load_options)  # type: ignore[arg-type]

    def __len__(self) -> int:
        self._handle.file()
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        self._handle.file()
        return iter(self._numbers)

    def __contains__(self, name: Any) -> bool:
        return isinstance(name, (str, tuple)) and self._find(name) is not None

    def __getitem__(self, name: TreePath) -> LazyArray:
        """The array with this name, or at any of its paths. A box's `.value` may be left out."""
        number = self._find(name)
        if number is None:
            hint = hint_for(str(name), list(self._numbers))
            raise KeyError(f"{self._handle.name} has no array {name}. {hint}".rstrip())
        self._sources[number].check_readable()
        return lazy(self._sources[number], self._handle)

    def _find(self, name: TreePath) -> int | None:
        self._handle.file()
        return self._numbers[str(name)] if name in self._numbers else self._index.find(name)

    @functools.cached_property
    def _index(self) -> DocumentIndex:
        with self._handle.reading() as document:
            return DocumentIndex(document)
