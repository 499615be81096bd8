"""What S3 can do better than fsspec's file interface shows."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from .base import Buffer, Write

_IN_FLIGHT = 4
_RECEIPT = ("ETag", "ChecksumSHA256")


def read_tail(filesystem: Any, path: str, size: int) -> tuple[bytes, int]:
    """An object's last bytes and its size. One request, so both are of the same version."""
    bucket, key, version = filesystem.split_path(path)
    wanted = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})

    async def fetch() -> tuple[bytes, int]:
        reply = await filesystem._call_s3(
            "get_object", filesystem.req_kw, Range=f"bytes=-{size}", **wanted
        )
        try:
            tail = await reply["Body"].read()
        finally:
            reply["Body"].close()
        return tail, int(reply.get("ContentRange", f"/{len(tail)}").rpartition("/")[2])

    return asyncio.run_coroutine_threadsafe(fetch(), filesystem.loop).result()


def has_children(filesystem: Any, path: str) -> bool:
    bucket, key, _ = filesystem.split_path(path)
    query = {"Bucket": bucket, "Prefix": key.rstrip("/") + "/", "MaxKeys": 1}
    with suppress(FileNotFoundError):  # no such bucket
        return "Contents" in filesystem.call_s3("list_objects_v2", filesystem.req_kw, **query)
    return False


@contextmanager
def upload(filesystem: Any, path: str, piece_bytes: int) -> Iterator[Write]:
    """One request for a small object. A large one goes in pieces, a few at a time."""
    pending = _Upload(filesystem, path, piece_bytes)
    try:
        yield pending.write
        pending.commit()
    except BaseException:
        with suppress(Exception):
            pending.abort()
        raise


class _Upload:
    def __init__(self, filesystem: Any, path: str, piece_bytes: int) -> None:
        bucket, key, _ = filesystem.split_path(path)
        self._fs, self._target = filesystem, {"Bucket": bucket, "Key": key}
        self._piece_bytes, self._buffer = piece_bytes, bytearray()
        self._pieces: list[Future[Any]] = []

    def _start(self, method: str, **arguments: Any) -> Future[Any]:
        call = self._fs._call_s3(method, self._fs.req_kw, **self._target, **arguments)
        return asyncio.run_coroutine_threadsafe(call, self._fs.loop)

    def write(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            rest = memoryview(buffer)
            while rest:
                if len(self._buffer) == self._piece_bytes:
                    self._send_piece()
                room = self._piece_bytes - len(self._buffer)  # some stores want equal pieces
                self._buffer += rest[:room]
                rest = rest[room:]

    def _send_piece(self) -> None:
        if "UploadId" not in self._target:
            self._target["UploadId"] = self._start("create_multipart_upload").result()["UploadId"]
        if len(self._pieces) >= _IN_FLIGHT:
            self._pieces[-_IN_FLIGHT].result()
        body, self._buffer = bytes(self._buffer), bytearray()
        self._pieces.append(self._start("upload_part", PartNumber=len(self._pieces) + 1, Body=body))

    def commit(self) -> None:
        if not self._pieces:
            self._start("put_object", Body=bytes(self._buffer)).result()
            return
        self._send_piece()
        receipts = [
            {key: value for key, value in piece.result().items() if key in _RECEIPT}
            | {"PartNumber": number}
            for number, piece in enumerate(self._pieces, 1)
        ]
        self._start("complete_multipart_upload", MultipartUpload={"Parts": receipts}).result()

    def abort(self) -> None:
        if "UploadId" in self._target:
            wait(self._pieces)  # a piece that lands after the abort would be kept, and billed
            self._start("abort_multipart_upload").result()
