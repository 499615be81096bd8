"""Amazon S3 and the stores that imitate it, through s3fs."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any

from . import driver_internals, uploads
from .base import Source, Version, Write
from .driver_errors import os_error, status_of
from .remote import Entry, RemotePlace, RemoteSource


class S3Place(RemotePlace):
    _can_copy = True

    def open(self) -> Source:
        call = driver_internals.s3_call(self._fs, self.name)
        try:
            entry, tail = self._ask(lambda: self._read_tail(call))
        except FileNotFoundError:
            is_folder = self._ask(self._has_children)
            raise os_error(errno.EISDIR if is_folder else errno.ENOENT, self.name) from None
        except OSError as error:
            if status_of(error) not in (400, 416, 501):
                raise
            return super().open()  # it is empty, or the store cannot count a range from the end
        return RemoteSource(self, entry, tail)

    def _read_tail(self, call: driver_internals.AsyncCall) -> tuple[Entry, bytes]:
        """Fetch an object's entry and its last bytes."""
        bucket, key, version = self._fs.split_path(self._path)
        if not key:
            raise FileNotFoundError(self._path)
        wanted = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})

        async def fetch() -> tuple[Entry, bytes]:
            # One request, so that the size and the bytes are of the same version.
            reply = await call("get_object", Range=f"bytes=-{self.tuning.tail_bytes}", **wanted)
            try:
                tail = await reply["Body"].read()
            finally:
                reply["Body"].close()
            size = int(reply.get("ContentRange", f"/{len(tail)}").rpartition("/")[2])
            return Entry("file", size, reply.get("ETag", "")), tail

        return self._await(fetch())

    def _has_children(self) -> bool:
        bucket, key, _ = self._fs.split_path(self._path)
        query = {"Bucket": bucket, "Prefix": f"{key}/" if key else "", "MaxKeys": 1}
        with suppress(FileNotFoundError):  # no such bucket
            while True:  # a page may be empty, as after many deletions, and yet not be the last
                page = self._fs.call_s3("list_objects_v2", self._fs.req_kw, **query)
                if "Contents" in page or not page.get("IsTruncated"):
                    return "Contents" in page
                query["ContinuationToken"] = page["NextContinuationToken"]
        return False

    def _forget(self) -> None:
        """Leave the cache of listings alone, since `_stat` and `_children` pass it by."""

    def _stat(self) -> Entry:
        # s3fs's own `info` takes an empty first page of a listing for an empty folder.
        bucket, key, version = self._fs.split_path(self._path)
        wanted = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
        if key:
            with suppress(FileNotFoundError):
                found = self._fs.call_s3("head_object", self._fs.req_kw, **wanted)
                written = found.get("LastModified")
                modified = written.timestamp() if written else None
                return Entry("file", found["ContentLength"], found.get("ETag", ""), modified)
        if key and not self._has_children():
            raise FileNotFoundError(self._path)
        return Entry("directory")

    def _children(self) -> dict[str, int | None]:
        return self._sizes(self._fs.ls(self._path, detail=True, refresh=True))

    def _pages(self, prefix: str) -> Iterator[dict[str, Version]]:
        bucket, key, _ = self._fs.split_path(self._path)
        folder = f"{key}/" if key else ""
        query = {"Bucket": bucket, "Prefix": folder + prefix}
        while True:
            page = self._ask(lambda: self._fs.call_s3("list_objects_v2", self._fs.req_kw, **query))
            yield {
                item["Key"].removeprefix(folder): Version(item["Size"], item.get("ETag", ""))
                for item in page.get("Contents", ())
            }
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _remove_folder(self, is_listed: bool) -> None:
        bucket, key, _ = self._fs.split_path(self._path)
        if key and is_listed:
            self._fs.call_s3("delete_object", self._fs.req_kw, Bucket=bucket, Key=f"{key}/")
            self._fs.invalidate_cache(self._path)

    def _copy_from(self, source: "S3Place") -> None:
        self._fs.invalidate_cache(source._path)  # a large copy goes by the size that is cached
        super()._copy_from(source)

    def _writing(self, size_hint: int) -> AbstractContextManager[Write]:
        protocol = _Multipart(self._fs, self._path, self.name, self._is_exclusive)
        return uploads.upload(protocol, self._fs.loop, self.name, size_hint, self._timeout)


class _Multipart(uploads.UploadProtocol):
    def __init__(self, filesystem: Any, path: str, name: str, is_exclusive: bool) -> None:
        bucket, key, _ = filesystem.split_path(path)
        self._s3_call = driver_internals.s3_call(filesystem, name)
        self._name = name
        self._is_exclusive = is_exclusive
        self._target = {"Bucket": bucket, "Key": key}
        # S3 wants back the checksum that the upload was begun with, and no other.
        algorithm = filesystem.s3_additional_kwargs.get("ChecksumAlgorithm", "SHA256")
        self._receipt_keys = ("ETag", f"Checksum{algorithm.upper()}")

    async def _perform(self, method: str, **arguments: Any) -> Any:
        return await self._s3_call(method, **self._target, **arguments)

    async def _publish(self, method: str, **arguments: Any) -> None:
        if not self._is_exclusive:
            return await self._perform(method, **arguments)
        try:
            await self._perform(method, IfNoneMatch="*", **arguments)
        except Exception as error:
            if status_of(error) == 409:  # another conditional write is under way
                raise os_error(errno.EEXIST, self._name) from None
            if status_of(error) != 501:
                raise
            # An imitation of S3 that has no conditional writes.
            with suppress(FileNotFoundError):
                await self._s3_call(
                    "head_object", **{k: self._target[k] for k in ("Bucket", "Key")}
                )
                raise os_error(errno.EEXIST, self._name) from None
            await self._perform(method, **arguments)

    async def put(self, data: bytes) -> None:
        await self._publish("put_object", Body=data)

    async def begin(self) -> None:
        self._target["UploadId"] = (await self._perform("create_multipart_upload"))["UploadId"]

    async def send(self, number: int, piece: bytes) -> Any:
        reply = await self._perform("upload_part", PartNumber=number, Body=piece)
        return {key: reply[key] for key in self._receipt_keys if key in reply} | {
            "PartNumber": number
        }

    async def commit(self, receipts: list[Any], last_piece: bytes) -> None:
        try:
            await self._publish("complete_multipart_upload", MultipartUpload={"Parts": receipts})
        except FileNotFoundError:  # also the answer to a retry, when the first reply was lost
            raise os_error(errno.EIO, self._name, "the store no longer knows the upload") from None

    async def abort(self) -> None:
        await self._perform("abort_multipart_upload")
