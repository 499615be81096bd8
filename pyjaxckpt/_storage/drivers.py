"""Choose the kind of place for a URL, by the fsspec driver that serves it."""

import inspect
import re
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from . import urls
from .azure import AzurePlace
from .base import Place
from .cached import CachedPlace
from .driver_errors import without_secrets
from .driver_internals import strip_protocol
from .gcs import GcsPlace
from .remote import RemotePlace
from .s3 import S3Place
from .web import WebPlace, with_exact_addresses

# By class, since other drivers answer to the same protocols and lack what these places call.
_PLACES: dict[str, type[RemotePlace]] = {
    "s3fs.S3FileSystem": S3Place,
    "gcsfs.GCSFileSystem": GcsPlace,
    "adlfs.AzureBlobFileSystem": AzurePlace,
    "fsspec.HTTPFileSystem": WebPlace,
}
# Others, such as those of tar and FTP, share one handle or connection between all their files.
_SAFE_FOR_THREADS = {"fsspec.MemoryFileSystem", "fsspec.LocalFileSystem", "fsspec.ArrowFSWrapper"}
_LOCKS: "weakref.WeakKeyDictionary[Any, threading.RLock]" = weakref.WeakKeyDictionary()
_PARTS_OF_URL = re.compile(r"(?:[^:/]+::)*(?P<protocol>[^:/]+)://(?P<rest>.*)", re.S)
_DISGUISE = "~two~colons~"


def place_at(url: str, options: Mapping[str, Any]) -> Place:
    try:
        import fsspec
    except ImportError as error:
        raise ImportError(
            f"{urls.shown(url)} needs fsspec: install pyjaxckpt's `remote`, `s3`, `gcs`, `azure` or"
            " `hf` extra"
        ) from error
    parts = _PARTS_OF_URL.fullmatch(url)
    assert parts is not None
    driver = fsspec.get_filesystem_class(parts["protocol"])
    # It is part of a name, though fsspec would take it for a link in a chain of drivers.
    is_in_name = "::" in parts["rest"] and not _wraps_another_store(driver)
    rest = parts["rest"].replace("::", _DISGUISE) if is_in_name else parts["rest"]
    with without_secrets():  # some drivers connect or open a file at once
        filesystem, path = fsspec.url_to_fs(url[: parts.start("rest")] + rest, **options)
    path = path.replace(_DISGUISE, "::")
    return place_in(filesystem, path, url)


def place_in(filesystem: Any, path: str, name: str) -> Place:
    """The place for a path of a driver that is already connected."""
    classes = _class_names(filesystem)
    if "fsspec.CachingFileSystem" in classes and not filesystem.compression:
        place = place_in(filesystem.fs, strip_protocol(filesystem.fs, path, urls.shown(name)), name)
        # A cache of blocks is there to spare a whole download, as ranged reads do anyway.
        if "fsspec.WholeFileCacheFileSystem" in classes and isinstance(place, RemotePlace):
            return CachedPlace(place, filesystem)
        return place
    if "huggingface_hub.HfFileSystem" in classes:
        from .hub import place_on_hub  # only now, since it imports the Hub's client

        return place_on_hub(filesystem, path, name)
    if "fsspec.HTTPFileSystem" in classes:
        filesystem = with_exact_addresses(filesystem)
    kind = next((_PLACES[known] for known in classes if known in _PLACES), RemotePlace)
    member, _, archive = name.partition("::")
    if archive and "://" in member and _wraps_another_store(type(filesystem)):
        place = kind(filesystem, path, member).in_archive(archive)
    else:
        place = kind(filesystem, path, name)
    is_safe = getattr(filesystem, "async_impl", False) or not _SAFE_FOR_THREADS.isdisjoint(classes)
    return (
        place
        if is_safe
        else place.one_request_at_a_time(_LOCKS.setdefault(filesystem, threading.RLock()))
    )


def _class_names(filesystem: Any) -> list[str]:
    bases = type(filesystem).__mro__
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in bases]


def _wraps_another_store(driver: type) -> bool:
    """Return whether a driver reads from another store, as in `zip://a::s3://b/c.zip`."""
    return not {"fo", "target_protocol"}.isdisjoint(inspect.signature(driver.__init__).parameters)  # type: ignore[misc]
