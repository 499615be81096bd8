"""Azure Blob Storage, through adlfs and the client that it holds."""

import asyncio
import errno
import secrets
from contextlib import AbstractContextManager
from typing import Any

from . import driver_internals, uploads
from .base import Write
from .remote import Entry, RemotePlace, entry_of

_COPY_POLL_SECONDS = 0.5


class AzurePlace(RemotePlace):
    _can_copy = True

    def __init__(self, filesystem: Any, path: str, name: str) -> None:
        super().__init__(filesystem, path, name)
        key = driver_internals.strip_protocol(filesystem, self._path, name).partition("/")[2]
        if not name.rstrip("/").endswith(key):
            raise ValueError(
                f"{name}: adlfs reads `?` and `#` as in a web address, and would take this for"
                f" {key!r}. Use a name without them."
            )

    def _blob(self) -> Any:
        container, key, _ = self._fs.split_path(self._path)
        return self._fs.service_client.get_blob_client(container, key)

    def _stat(self) -> Entry:
        info = self._fs.info(self._path, refresh=True)
        written = info.get("last_modified")
        return entry_of(info, written.timestamp() if written else None)

    def _remove_folder(self, is_listed: bool) -> None:
        # With a hierarchical namespace a folder is a blob. `rmdir` deletes only containers.
        if is_listed and self._fs.split_path(self._path)[1]:
            self._fs.rm_file(self._path)

    def _copy_from(self, source: "AzurePlace") -> None:
        async def copy() -> None:
            blob = self._blob()
            status = (await blob.start_copy_from_url(source._blob().url))["copy_status"]
            while status == "pending":  # adlfs would return here, and leave an empty blob
                await asyncio.sleep(_COPY_POLL_SECONDS)
                status = (await blob.get_blob_properties()).copy.status
            if status != "success":
                raise OSError(errno.EIO, f"the copy has {status}")

        self._await(copy())
        self._forget()

    def _writing(self, size_hint: int) -> AbstractContextManager[Write]:
        protocol = _Blocks(self._blob(), self._is_exclusive)
        return uploads.upload(protocol, self._fs.loop, self.name, size_hint, self._timeout)


class _Blocks(uploads.UploadProtocol):
    """Upload a blob as blocks, which stay out of sight until their list is committed."""

    # There is no `abort`: blocks that are never committed expire after a week.

    def __init__(self, blob: Any, is_exclusive: bool) -> None:
        from azure.core import MatchConditions

        self._blob = blob
        self._is_exclusive = is_exclusive
        self._condition = {"match_condition": MatchConditions.IfMissing} if is_exclusive else {}

    async def put(self, data: bytes) -> None:
        await self._blob.upload_blob(data, overwrite=not self._is_exclusive)

    async def send(self, number: int, piece: bytes) -> str:
        block_id = secrets.token_hex(16)  # so that two writers never mix their blocks
        await self._blob.stage_block(block_id, piece)
        return block_id

    async def commit(self, receipts: list[Any], last_piece: bytes) -> None:
        await self._blob.commit_block_list(receipts, **self._condition)
