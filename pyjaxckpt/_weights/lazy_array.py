"""`LazyArray`, and the hold on an open file that lazy arrays share with their reader."""

import functools
import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from .._format import dtypes
from .._format.graph import paths
from .._format.manifest import Array, Sharding
from .._io.array_source import ArraySource, stream_many
from .._io.document import Document
from . import derived
from .casts import Casts
from .names import DocumentIndex


class _OpenFile:
    """Closes a file once nothing holds it, so that a read or a save in progress can finish."""

    def __init__(self, document: Document) -> None:
        self.document = document
        weakref.finalize(self, document.close).atexit = False

    @functools.cached_property
    def index(self) -> DocumentIndex:
        """Kept, since a reader may load each of thousands of subtrees."""
        return DocumentIndex(self.document)


class Handle:
    """One hold on an open file."""

    def __init__(self, file: Document | _OpenFile) -> None:
        held = file if isinstance(file, _OpenFile) else _OpenFile(file)
        self.name = held.document.name
        self._file: _OpenFile | None = held

    @property
    def is_closed(self) -> bool:
        return self._file is None

    def file(self) -> _OpenFile:
        file = self._file
        if file is None:
            raise ValueError(
                f"the reader of {self.name} is closed. Use it and its lazy arrays inside its `with`"
                " block, and copy what you need later with numpy.asarray."
            )
        return file

    @contextmanager
    def reading(self) -> Iterator[Document]:
        file = self.file()
        with file.document.one_version():
            yield file.document

    def close(self) -> None:
        self._file = None


class LazyArray:
    """An array in a file, of which only what you ask for is read and verified.

    Index it with integers, slices, `None` and `...`, or pass it to `numpy.asarray`. Both give
    NumPy arrays. As a leaf of a tree that is saved, it is copied a few megabytes at a time, and
    keeps the kind and the sharding that it was stored with. Random keys appear as their `uint32`
    data. You get lazy arrays from a `Reader`, or from `load(path, arrays="lazy")`.

    It has `shape`, `dtype`, `ndim`, `size` and `nbytes`, as a NumPy array does.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> ckpt.save("range.jaxckpt", {"w": np.arange(10.0)})
        >>> with ckpt.Reader("range.jaxckpt") as reader:
        ...     reader["w"].shape, reader["w"][2:4]
        ((10,), array([2., 3.]))
    """

    __slots__ = ("__weakref__", "_handle", "_source")
    _handle: Handle
    _source: ArraySource

    def __init__(self) -> None:
        raise TypeError("only a Reader, or load(..., arrays='lazy'), makes a LazyArray")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._source.shape

    @property
    def dtype(self) -> np.dtype:
        return self._source.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._source.header.nbytes

    def astype(self, dtype: Any) -> "LazyArray":
        """Cast the array, without reading it yet.

        Args:
            dtype: The new dtype.

        Returns:
            A lazy array, whose values are cast as they are read.

        Examples:
            >>> import numpy as np, pyjaxckpt as ckpt
            >>> ckpt.save("range.jaxckpt", {"w": np.arange(10.0)})
            >>> with ckpt.Reader("range.jaxckpt") as reader:
            ...     reader["w"].astype("float16")[2:4]
            array([2., 3.], dtype=float16)
        """
        header = self._source.header
        name = dtypes.name_of(np.dtype(dtype))
        if name == header.dtype:
            return self
        if name is None or header.kind == "key":
            raise TypeError(f"cannot cast {self!r} to {dtype!r}")

        def change(values: np.ndarray) -> np.ndarray:
            if not (dtypes.is_floating(header.dtype) and dtypes.is_floating(name)):
                return values.astype(dtypes.numpy_dtype(name))
            casts = Casts()
            result = casts.cast(values, header.path, name)
            casts.report()
            return result

        return lazy(derived.mapped(self._source, name, change), self._handle)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(np.asarray(self) if self.size == 1 else np.broadcast_to(False, self.shape))

    def __int__(self) -> int:
        return int(self._only_element())

    def __float__(self) -> float:
        return float(self._only_element())

    def _only_element(self) -> np.ndarray:
        if self.shape:
            raise TypeError(f"{self!r} is not a single number. Index it first.")
        return np.asarray(self)

    # Python's own comparison is by identity, and would call `array == 0` false without a look.
    def __eq__(self, other: Any) -> Any:
        return np.asarray(self) == other if _has_numbers(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return np.asarray(self) != other if _has_numbers(other) else NotImplemented

    __hash__ = object.__hash__

    def __getitem__(self, index: Any) -> Any:
        with self._handle.reading():
            return self._source[index]

    def __iter__(self) -> Iterator[Any]:
        # Many rows at a time, or each row would read a block.
        rows = max(1, (16 << 20) * len(self) // max(self.nbytes, 1))
        return (row for start in range(0, len(self), rows) for row in self[start : start + rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a lazy array has no memory to share: it must be read")
        with self._handle.reading():
            return np.asarray(self._source.read(), dtype)

    def __copy__(self) -> "LazyArray":
        return lazy(self._source, self._handle)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LazyArray":
        return self.__copy__()

    def __repr__(self) -> str:
        header = self._source.header
        state = ", closed" if self._handle.is_closed else ""
        return f"<LazyArray {header.dtype}{list(self.shape)} at {paths.shown(header.path)}{state}>"


def _has_numbers(value: Any) -> bool:
    return isinstance(value, (int, float, complex, list, tuple)) or hasattr(value, "__array__")


def lazy(source: ArraySource, handle: Handle) -> LazyArray:
    array = object.__new__(LazyArray)
    array._source = source
    array._handle = handle
    return array


def held(array: LazyArray) -> LazyArray:
    """The same array with a hold of its own, so that its reader may be closed during a save."""
    return lazy(array._source, Handle(array._handle.file()))


def stored_form(array: LazyArray) -> tuple[Array, Sharding | None]:
    header = array._source.header
    shardings = array._handle.file().document.contents.shardings
    return header, shardings[header.sharding] if header.sharding >= 0 else None


def streams_of(arrays: Sequence[LazyArray]) -> Iterator[Iterator[np.ndarray]]:
    """The chunks of each array. Use each up before taking the next."""

    def guarded(array: LazyArray, chunks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        with array._handle.reading():
            yield from chunks

    with closing(stream_many([(array._source, None) for array in arrays])) as streams:
        yield from map(guarded, arrays, streams)
