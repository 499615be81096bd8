"""NumPy's .npz: a zip archive of .npy files. Members are streamed, and never unpickled."""

import functools
import lzma
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO, Any

import msgspec
import numpy as np
from msgspec import structs
from numpy.lib import format as npy

from .._errors import FormatError, UnsupportedError
from .._format import dtypes, regions
from .._format.manifest import Region
from .._io import recognition
from .._io.array_source import CHUNK_BYTES, ArraySource, stream_many
from .._runtime.display import one_line
from .._storage.base import Place, Source, Write
from .further_names import FurtherNames, from_comments
from .imported import Imported, foreign_array, unreadable
from .options import ReadOptions
from .sources import RawFile, as_file, check_expansion, damaged, may_exhaust_memory

DTYPES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
)
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and the extra field
_DEFLATE_RATIO = 1032  # the best that it can do, so every file that NumPy writes is within it
_LONGEST_COMMENT = 0xFFFF
_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError),
    *(EOFError, RuntimeError, SyntaxError, TypeError, ValueError),
)


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise damaged(f"{what} cannot be read: {str(error) or 'it is cut off'}") from None


def read(source: Source, options: ReadOptions) -> Imported:
    """List the arrays. Those that NumPy wrote with no dtype, such as bfloat16, get `raw_dtype`."""
    with _reading("the archive"):
        archive = zipfile.ZipFile(as_file(source))
    members = [member for member in archive.infolist() if not member.is_dir()]
    if any(member.filename.endswith(".pkl") for member in members):
        raise FormatError(recognition.advice("torch", source.name, "it"), "convert")
    if options.is_limited:
        _check_memory(members, source.size)
    arrays = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        if name in arrays:
            raise damaged(f"the archive holds '{name}' twice")
        if name == member.filename:
            arrays[name] = unreadable("not an .npy file")
            continue
        with _reading(f"'{name}'"), archive.open(member) as file:
            arrays[name] = _array(source, archive, member, file, options.raw_dtype)
    return Imported(arrays, names=from_comments([member.comment for member in members]))


def _check_memory(members: list[zipfile.ZipInfo], stored: int) -> None:
    for member in members:
        # zipfile cannot stop bzip2 or LZMA, which make gigabytes of a few bytes.
        if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            name = one_line(member.filename, 200)
            raise may_exhaust_memory(f"'{name}' is compressed in a way that NumPy never uses")
    # Members may overlap, so the sum is what counts.
    check_expansion(sum(member.file_size for member in members), stored, _DEFLATE_RATIO)


def _array(
    source: Source,
    archive: zipfile.ZipFile,
    member: zipfile.ZipInfo,
    file: IO[bytes],
    raw_dtype: str | None,
) -> ArraySource:
    read_header = _HEADER_READERS.get(npy.read_magic(file))
    if read_header is None:
        return unreadable("an array of records, or a newer .npy version")
    try:
        shape, is_fortran, dtype = read_header(file)
    except ValueError as error:
        if "descr" not in str(error):
            raise
        return unreadable(f"a dtype that NumPy itself cannot read back ({one_line(str(error))})")
    if dtype.hasobject:
        return unreadable(recognition.advice("pickled arrays", source.name, "Python objects. This"))
    if dtype.kind == "V" and not dtype.names:
        if raw_dtype is None or dtypes.ITEM_BYTES[raw_dtype] != dtype.itemsize:
            return unreadable(
                f"{dtype.itemsize}-byte values whose dtype NumPy did not record. If you know it,"
                " name it, as in `pyjaxckpt convert FILE NEW.jaxckpt --raw-dtype bfloat16`"
            )
        dtype = dtypes.numpy_dtype(raw_dtype)
    name = dtypes.name_of(dtype)
    if name is None:
        return unreadable(f"an array of {dtype}, which is not a standard number type")
    start = file.tell()
    if min(shape, default=0) < 0 or start + math.prod(shape) * dtype.itemsize != member.file_size:
        raise ValueError("its bytes do not add up to its shape")
    chunks = functools.partial(_chunks, archive, member, start, dtype)
    if is_fortran:
        return foreign_array(name, shape, lambda: _transposed(chunks(), shape))
    array = foreign_array(name, shape, chunks)
    if member.compress_type != zipfile.ZIP_STORED or not dtype.isnative:
        return array

    @functools.cache
    def check() -> None:
        """A member has only one checksum, for all of it."""
        for _ in chunks():
            pass

    def pick(region: Region) -> np.ndarray:
        check()
        lengths = _LOCAL_HEADER.unpack(source.read(member.header_offset, _LOCAL_HEADER.size))
        offset = member.header_offset + _LOCAL_HEADER.size + sum(lengths) + start
        return RawFile(source).array(offset, name, shape).read(region)

    return structs.replace(array, pick=pick)


def _chunks(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, start: int, dtype: Any
) -> Iterator[np.ndarray]:
    with _reading(f"'{member.filename}'"), archive.open(member) as file:
        file.read(start)  # a seek would turn the checksum off
        for offset in range(start, member.file_size, CHUNK_BYTES):
            data = file.read(CHUNK_BYTES)
            if len(data) != min(CHUNK_BYTES, member.file_size - offset):
                raise EOFError
            chunk = np.frombuffer(data, dtype)
            yield chunk if dtype.isnative else chunk.byteswap().view(dtype.newbyteorder())


def _transposed(chunks: Iterator[np.ndarray], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Stream in C order an array that is stored in Fortran order. It has to be held whole."""
    parts = list(chunks)
    if parts:
        whole = np.concatenate(parts).reshape(shape, order="F")
        parts.clear()
        step = CHUNK_BYTES // whole.itemsize
        for first in range(0, whole.size, step):
            yield whole.flat[first : first + step]


class _Sink:
    """A file that cannot seek, so that zipfile writes in one pass."""

    def __init__(self, write: Write) -> None:
        self._write = write

    def write(self, data: Any) -> int:
        self._write([data])
        return len(data)

    def flush(self) -> None:
        return None

    def close(self) -> None:
        return None


def is_shadowed(name: str, names: Container[str]) -> bool:
    """Whether `numpy.load` would give another array for this name, as it gives `a` for `a.npy`."""
    return name.endswith(".npy") and name.removesuffix(".npy") in names


def _comments_for(names: FurtherNames) -> dict[str, bytes]:
    comments = {name: msgspec.json.encode(part) for name, part in names.by_array().items()}
    for name, comment in comments.items():
        if len(comment) > _LONGEST_COMMENT:
            raise UnsupportedError(
                f"{name} is shared under more names than an .npz file can note. Write safetensors,"
                " or choose fewer paths with select."
            )
    return comments


def write(
    arrays: Mapping[str, ArraySource], names: FurtherNames, place: Place, compress: bool
) -> None:
    comments = _comments_for(names)
    size = sum(found.header.nbytes for found in arrays.values())
    with (
        place.create(size) as append,
        zipfile.ZipFile(_Sink(append), "w") as archive,
        closing(stream_many([(array, None) for array in arrays.values()])) as streams,
    ):
        for (name, array), chunks in zip(arrays.items(), streams):
            header = array.header
            member = zipfile.ZipInfo(f"{name}.npy")  # with a fixed date
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            member.comment = comments.get(name, b"")
            member.external_attr = 0o644 << 16
            with archive.open(member, "w", force_zip64=True) as file:
                descr = np.dtype(header.dtype).str
                npy.write_array_header_1_0(
                    file, {"descr": descr, "fortran_order": False, "shape": header.shape}
                )
                for chunk in chunks:
                    file.write(regions.as_bytes(chunk).data)
