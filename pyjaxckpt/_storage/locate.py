"""Turn a user's `path` argument into a place."""

import os
import re
from collections.abc import Mapping
from typing import IO, Any, TypeAlias

from . import background, urls
from .base import Place
from .local import LocalPlace
from .streams import StreamPlace

Location: TypeAlias = "str | os.PathLike[str] | IO[bytes]"
StorageOptions: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::[A-Za-z0-9+.-]+)*://")
# What is left of a URL once its two slashes are made one, perhaps with a folder put in front.
_MANGLED_URL = re.compile(
    r"(?:^\s*|[/\\])(?P<protocols>(?:\w+::)*"
    r"(?:s3a?|gs|gcs|az|abfss?|adl|https?|hf|hdfs|webhdfs|s?ftp|ssh|smb|oss|oci|r2|memory|file))"
    r":(?:[/\\]+|$)"
)


def locate(path: "Location | Place", storage_options: StorageOptions = None) -> Place:
    if isinstance(path, Place):
        return path
    if all(hasattr(type(path), name) for name in ("protocol", "storage_options", "fs", "path")):
        return _universal_path(path, storage_options or {})
    if isinstance(path, (str, os.PathLike)):
        text = str(path) if _URL.match(str(path)) else os.fsdecode(path)
        if text.startswith("file://"):
            return LocalPlace(_path_of(text))
        return _remote(text, storage_options or {}) if _URL.match(text) else _local(text)
    if hasattr(path, "read") or hasattr(path, "write"):
        return StreamPlace(path)
    hint = "use `loads` for bytes" if isinstance(path, bytes) else "the path comes first"
    raise TypeError(f"expected a path, URL or binary file, not {type(path).__name__} ({hint})")


def locate_saved(
    path: "Location | Place", storage_options: StorageOptions = None, *, in_full: bool = False
) -> Place:
    """A place to read, once this process's background saves to it have ended."""
    place = locate(path, storage_options)
    background.wait_for(place)
    return place.to_read_in_full() if in_full else place


def _path_of(url: str) -> str:
    """Turn a file:// URL into a path, undoing the escapes and drive letters of `Path.as_uri`."""
    from urllib.request import url2pathname

    return url2pathname(re.sub(r"^file://(localhost(?=/))?", "", url))


def _remote(url: str, options: Mapping[str, Any]) -> Place:
    from .drivers import place_at  # here, so that a local file costs no import of asyncio

    return place_at(url, options)


def _universal_path(path: Any, options: Mapping[str, Any]) -> Place:
    """Return the place for a `UPath`, through the driver and options that it carries."""
    if path.protocol in ("", "file", "local"):
        return _local(path.path)
    from .driver_internals import strip_protocol
    from .drivers import place_in

    if options:
        path = type(path)(path.path, protocol=path.protocol, **{**path.storage_options, **options})
    name = str(path)
    return place_in(path.fs, strip_protocol(path.fs, path.path, urls.shown(name)), name)


def _local(path: str) -> Place:
    mangled = _MANGLED_URL.search(path)
    if mangled and not path.startswith(("./", ".\\")):
        rest = urls.shown(f"{mangled['protocols']}://{path[mangled.end() :]}").partition("://")[2]
        url = f"{mangled['protocols']}://{rest}"
        path = path[: mangled.end()] + rest
        raise ValueError(
            f"{path} is a local path, in a folder named `{mangled['protocols']}:`. pathlib and"
            f" os.path turn a URL into that. Pass the string {url!r}, or a path of etils.epath or"
            " universal_pathlib. If you do mean that folder, give its file:// URL."
        )
    return LocalPlace(path)
