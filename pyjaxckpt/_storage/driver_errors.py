"""Turn whatever a store's driver raises into the right OSError, and outlast passing faults."""

import errno
import logging
import os
import random
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .._runtime import journal
from .._runtime.display import one_line
from . import urls

T = TypeVar("T")

_PAUSES = (0.2, 0.5, 1.0, 2.0)
# Some drivers retry for half a minute themselves, and that should not be multiplied.
_PATIENCE_SECONDS = 30

_ERRNO_OF_STATUS = {
    401: errno.EACCES,
    403: errno.EACCES,
    404: errno.ENOENT,
    408: errno.ETIMEDOUT,
    410: errno.ENOENT,
    412: errno.EEXIST,  # the only condition that is ever sent is that a name is free
    429: errno.EBUSY,
    503: errno.EBUSY,
    504: errno.ETIMEDOUT,
    507: errno.ENOSPC,
}
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)

# By the name of a base class, since no driver may be imported here. The first match counts.
_ERRNO_OF_CLASS = {
    "NoCredentialsError": errno.EACCES,  # botocore
    "ClientAuthenticationError": errno.EACCES,  # Azure
    "DefaultCredentialsError": errno.EACCES,  # Google
    "RefreshError": errno.EACCES,
    "TimeoutError": errno.ETIMEDOUT,
    "ReadTimeoutError": errno.ETIMEDOUT,  # botocore
    "ConnectTimeoutError": errno.ETIMEDOUT,
    "TimeoutException": errno.ETIMEDOUT,  # httpx
    "ConnectionError": errno.ECONNABORTED,  # also those of botocore and requests
    "HTTPClientError": errno.ECONNABORTED,  # botocore
    "ClientConnectionError": errno.ECONNABORTED,  # aiohttp
    "ClientPayloadError": errno.ECONNABORTED,
    "IncompleteReadError": errno.ECONNABORTED,  # botocore and Azure
    "ServiceRequestError": errno.ECONNABORTED,  # Azure
    "ServiceResponseError": errno.ECONNABORTED,
    "TransportError": errno.ECONNABORTED,  # httpx and Google
    "FileNotFoundError": errno.ENOENT,  # drivers raise these with no errno
    "PermissionError": errno.EACCES,
    "FileExistsError": errno.EEXIST,
    "ResourceExistsError": errno.EEXIST,  # Azure
    "IsADirectoryError": errno.EISDIR,
    "NotADirectoryError": errno.ENOTDIR,
    "NotImplementedError": errno.ENOTSUP,
}
_NOT_THE_STORES_FAULT = (TypeError, ImportError, MemoryError, AssertionError)


def os_error(number: int, name: str, problem: str | None = None) -> OSError:
    return OSError(number, problem or os.strerror(number), name)


def stalled(name: str, seconds: float) -> OSError:
    problem = f"the store did not answer within {seconds:g} s. If it is only slow, raise `timeout`"
    return os_error(errno.ETIMEDOUT, name, problem)


@contextmanager
def without_secrets() -> Iterator[None]:
    """Around calls of a driver, whose errors quote URLs: a traceback then shows none of those."""
    try:
        yield
    except Exception as error:
        texts = traceback.format_exception(type(error), error, None)
        if all(urls.scrubbed(text) == text for text in texts):
            raise
        number = _errno_of(error)
        if isinstance(error, (ValueError, *_NOT_THE_STORES_FAULT)) and number == errno.EIO:
            raise ValueError(urls.scrubbed(str(error))) from None
        cleaned = OSError(number, urls.scrubbed(_words_of(error)))
        cleaned.status = status_of(error)  # type: ignore[attr-defined]
        raise cleaned from None


@contextmanager
def os_errors(name: str) -> Iterator[None]:
    """Around calls of a driver: what they raise becomes an OSError that names the place."""
    try:
        with without_secrets():
            yield
    except _NOT_THE_STORES_FAULT:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename == name:
            raise
        number = _errno_of(error)
        raise os_error(number, name, None if number == errno.ENOENT else _told(error)) from error


def with_retries(name: str, request: Callable[[], T]) -> T:
    """Make a request that is safe to repeat, a few times if the store is busy or out of reach."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for pause in _PAUSES:
        try:
            with os_errors(name):
                return request()
        except OSError as error:
            if not may_pass(error) or time.monotonic() > deadline:
                raise
            text = f"trying again after this: {error.strerror}"
            journal.note("retry", name, text, logging.WARNING, errno=error.errno)
        # Not the global generator, which a training script may have seeded.
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))
    with os_errors(name):
        return request()


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, wherever its driver keeps that."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):  # botocore
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = (
                getattr(cause, "status", None)  # aiohttp
                or getattr(response, "status_code", None)  # Azure, httpx and requests
                or getattr(cause, "code", None)  # Google
            )
        if isinstance(status, int) and 400 <= status < 600:
            return int(status)
        if type(cause) is OSError and str(cause).startswith("Forbidden"):  # gcsfs
            return 403
    return None


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while chain[-1].__cause__ is not None and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    return chain


def _errno_of(error: Exception) -> int:
    status = status_of(error)
    if status in _ERRNO_OF_STATUS:
        return _ERRNO_OF_STATUS[status]
    bases = {base.__name__ for cause in _causes(error) for base in type(cause).__mro__}
    for base, number in _ERRNO_OF_CLASS.items():
        if base in bases:
            return number
    own = error.errno if isinstance(error, OSError) and status is None else None
    return own if own and own in errno.errorcode else errno.EIO


def _words_of(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error) or type(error).__name__


def _told(error: Exception) -> str:
    """What went wrong, in the driver's words."""
    status = status_of(error)
    words = one_line(" ".join(_words_of(error).split()), 300)
    return f"the server answered {status} ({words})" if status else words


def may_pass(error: OSError) -> bool:
    return (
        isinstance(error, (ConnectionError, TimeoutError)) or status_of(error) in _PASSING_STATUSES
    )
