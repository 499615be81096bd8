"""SPEC.md, "Encodings"."""

import threading
from typing import Any

import numpy as np
import zstandard

from .._errors import FormatError
from .._storage.base import Buffer
from . import limits
from .dtypes import lane_bytes
from .manifest import Encoding

FAST = 0  # the level that `compress=True` stands for
_SAMPLE_BYTES = 32 << 10
_SMALLEST = 64  # below this, a frame's header eats the gain


class _PerThread(threading.local):
    """zstd contexts cannot be shared, and fresh scratch memory costs more than the work."""

    def __init__(self) -> None:
        self.compressors: dict[int, zstandard.ZstdCompressor] = {}
        self.decompressor = zstandard.ZstdDecompressor(max_window_size=limits.LARGEST_BLOCK_BYTES)
        self._scratch = np.empty(0, np.uint8)

    def scratch(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        if len(self._scratch) < 2 * size:
            self._scratch = np.empty(2 * size, np.uint8)
        return self._scratch[:size], self._scratch[size : 2 * size]

    def compressor(self, level: int) -> zstandard.ZstdCompressor:
        if level not in self.compressors:
            parameters = zstandard.ZstdCompressionParameters
            if level == FAST:
                # Weights have few repeats, so looking for them wastes time and bits.
                fast = parameters(strategy=zstandard.STRATEGY_FAST, hash_log=6, min_match=7)
                self.compressors[level] = zstandard.ZstdCompressor(compression_params=fast)
            else:
                self.compressors[level] = zstandard.ZstdCompressor(level)
        return self.compressors[level]


class Coder:
    """Encodes and decodes blocks, from any number of threads."""

    def __init__(self) -> None:
        self._local = _PerThread()

    def encode(self, data: Buffer, dtype: str, level: int) -> tuple[Encoding, Buffer]:
        if len(data) < _SMALLEST:
            return "raw", data
        width = lane_bytes(dtype)
        options: list[tuple[Encoding, Buffer]] = [("raw", data)]
        if width > 1:
            options.append(("planes", self._encode_planes(data, width, level)))
        # Tables with repeated rows do better whole. A sample tells whether that is worth a try.
        whole = self._local.compressor(level or 1)
        sample = data[:_SAMPLE_BYTES]
        best = min(len(stored) for _, stored in options) / len(data)
        if width == 1 or len(whole.compress(sample)) / len(sample) < best:
            options.append(("zstd", whole.compress(data)))
        if level != FAST and width > 1:
            options.append(("planes", self._encode_planes(data, width, FAST)))
        return min(options, key=lambda option: len(option[1]))

    def _encode_planes(self, data: Buffer, width: int, level: int) -> bytes:
        lanes = np.frombuffer(data, f"<u{width}")
        rotated, spare = (buffer.view(lanes.dtype) for buffer in self._local.scratch(len(data)))
        np.left_shift(lanes, 1, out=rotated)
        rotated |= np.right_shift(lanes, 8 * width - 1, out=spare)
        plane: Any = spare.view(np.uint8)[: len(lanes)]
        frame = self._local.compressor(level).compressobj(len(data))
        pieces = []
        for index in range(width):
            if index:
                rotated >>= 8
                # A zstd block of its own gives each plane its own entropy table.
                pieces.append(frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
            np.copyto(plane, rotated, casting="unsafe")
            pieces.append(frame.compress(plane))
        return b"".join([*pieces, frame.flush()])

    def decode(self, encoding: Encoding, stored: Buffer, dtype: str, out: Buffer) -> None:
        plain = self._decompress(stored, len(out))
        if encoding == "zstd":
            memoryview(out)[:] = plain
            return
        width = lane_bytes(dtype)
        planes = np.frombuffer(plain, np.uint8).reshape(width, -1)
        lanes = np.frombuffer(out, f"<u{width}")
        spare = self._local.scratch(len(out))[0].view(lanes.dtype)
        np.copyto(lanes, planes[-1])
        for plane in planes[-2::-1]:
            lanes <<= 8
            lanes |= plane
        np.left_shift(lanes, 8 * width - 1, out=spare)
        lanes >>= 1
        lanes |= spare

    def _decompress(self, stored: Buffer, size: int) -> bytes:
        try:
            header = zstandard.get_frame_parameters(stored)
            is_plain = bytes(stored[:4]) == zstandard.FRAME_HEADER and not header.dict_id
            if not is_plain or header.content_size != size:
                raise zstandard.ZstdError("the frame does not declare the block's size")
            if header.window_size > limits.LARGEST_BLOCK_BYTES:
                raise zstandard.ZstdError("the window is too large")
            return self._local.decompressor.decompress(stored, allow_extra_data=False)
        except zstandard.ZstdError as error:
            raise FormatError(f"a block cannot be decompressed ({error})", "encoding") from None
