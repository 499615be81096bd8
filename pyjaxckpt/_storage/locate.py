"""Turn a user's `path` argument into a place."""

import os
import re
from collections.abc import Mapping
from typing import IO, Any, TypeAlias

from .base import Place
from .local import LocalPlace
from .remote import RemotePlace
from .streams import StreamPlace

Location: TypeAlias = "str | os.PathLike[str] | IO[bytes]"
StorageOptions: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::[A-Za-z0-9+.-]+)*://")


def locate(path: "Location | Place", storage_options: StorageOptions = None) -> Place:
    if isinstance(path, Place):
        return path
    if isinstance(path, (str, os.PathLike)):
        text = str(path) if _URL.match(str(path)) else os.fsdecode(path)
        if text.startswith("file://"):
            return LocalPlace(_path_of(text))
        return _remote(text, storage_options or {}) if _URL.match(text) else LocalPlace(text)
    if hasattr(path, "read") or hasattr(path, "write"):
        return StreamPlace(path)
    hint = "use `loads` for bytes" if isinstance(path, bytes) else "the path comes first"
    raise TypeError(f"expected a path, URL or binary file, not {type(path).__name__} ({hint})")


def _path_of(url: str) -> str:
    """Undoes `Path.as_uri`, with its escapes and drive letters."""
    from urllib.request import url2pathname

    return url2pathname(re.sub(r"^file://(localhost(?=/))?", "", url))


def _remote(url: str, options: Mapping[str, Any]) -> Place:
    try:
        import fsspec
    except ImportError as error:
        raise ImportError(
            f"{url} needs fsspec: install pyjaxckpt's `remote`, `s3`, `gcs` or `hf` extra"
        ) from error
    filesystem, path = fsspec.core.url_to_fs(url, **options)
    return RemotePlace(filesystem, path, url)
