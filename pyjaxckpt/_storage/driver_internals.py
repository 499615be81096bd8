"""Every use of a private method of fsspec, s3fs or gcsfs.

Each method is looked up before the first request that needs it, so a driver that lacks one is
refused before anything is written. Do that outside `os_errors`, which would blame the store.
Unlike JAX's private parts, these are not tried on a known case, since that takes a request.
"""

import sys
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeAlias

from .._runtime.probes import InternalsChangedError

AsyncCall: TypeAlias = Callable[..., Coroutine[Any, Any, Any]]


class GcsCalls(NamedTuple):
    """What an upload needs of gcsfs."""

    request: AsyncCall  # (method, url, headers=, data=) -> status, headers, info, body
    cancel: AsyncCall  # (session's url)
    writes_in_place: AsyncCall  # (bucket) -> whether an upload would go through gRPC


def strip_protocol(filesystem: Any, path: str, name: str) -> str:
    """Return a path in the form that its driver uses."""
    strip = _method(filesystem, "_strip_protocol", "fsspec", name, "read a path")
    return str(strip(path))


def s3_call(filesystem: Any, name: str) -> AsyncCall:
    """Return a function that makes an S3 request, given botocore's name and keywords for it."""
    call = _method(filesystem, "_call_s3", "s3fs", name, "read and write objects")
    return lambda operation, **arguments: call(operation, filesystem.req_kw, **arguments)


def gcs_calls(filesystem: Any, name: str) -> GcsCalls:
    """Look up all the methods for an upload, including the one that only a failed upload needs."""
    request = _method(filesystem, "_request", "gcsfs", name, "upload an object")
    call = _method(filesystem, "_call", "gcsfs", name, "cancel an upload")
    return GcsCalls(
        request=request,
        cancel=lambda session: call("DELETE", session),
        writes_in_place=_in_place_check(filesystem, name),
    )


def _in_place_check(filesystem: Any, name: str) -> AsyncCall:
    """Return the test by which gcsfs itself sends a bucket's uploads through gRPC."""
    purpose = "tell whether a save to this bucket is atomic"
    # The older method knows only of zonal buckets, so it cannot answer for this option.
    has_rapid_writes = getattr(filesystem, "rcu_rapid_write", False)
    if has_rapid_writes or hasattr(filesystem, "_should_use_grpc_write_path"):
        return _method(filesystem, "_should_use_grpc_write_path", "gcsfs", name, purpose)
    if hasattr(filesystem, "_is_zonal_bucket") or not _has_only_json_api(filesystem):
        return _method(filesystem, "_is_zonal_bucket", "gcsfs", name, purpose)
    return _never_in_place


async def _never_in_place(bucket: str) -> bool:
    return False


def _has_only_json_api(filesystem: Any) -> bool:
    """Return whether a gcsfs client is of the basic class, whose uploads are all atomic."""
    # The version cannot tell: releases with gRPC still give this class when that is turned off.
    from gcsfs.core import GCSFileSystem

    # gcsfs keeps gRPC in a subclass. A subclass from elsewhere is judged by its bases.
    nearest = next(
        base
        for base in type(filesystem).__mro__
        if issubclass(base, GCSFileSystem) and base.__module__.partition(".")[0] == "gcsfs"
    )
    if nearest is not GCSFileSystem:
        return False
    # In case a release moves gRPC into the basic class.
    members = " ".join(dir(GCSFileSystem)).lower()
    return "grpc" not in members and "zonal" not in members


def _method(
    filesystem: Any, method: str, driver: str, name: str, purpose: str
) -> Callable[..., Any]:
    """Return a private method of a driver, or raise an error that names the place `name`."""
    found: Callable[..., Any] | None = getattr(filesystem, method, None)
    if callable(found):
        return found
    version = getattr(sys.modules.get(driver), "__version__", "(version unknown)")
    raise InternalsChangedError(
        f"{name}: {driver} {version} lacks the private method {method}, which pyjaxckpt needs to"
        f" {purpose}. Nothing was written. Upgrade pyjaxckpt, or use an earlier version of"
        f" {driver}."
    )
