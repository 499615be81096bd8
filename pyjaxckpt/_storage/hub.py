"""Files on the Hugging Face Hub, read through its local cache as other libraries read them."""

import errno
import io
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from .base import Place, Source
from .local import LocalPlace

_URL = re.compile(r"hf://(?:(dataset|space)s/)?([^/@]+/[^/@]+)(?:@(refs/\w+/[^/]+|[^/]+))?/?(.*)")
_CLIENT_OPTIONS = ("endpoint", "token")


class HubPlace(Place):
    """A file of a repository. Opening it downloads it whole, unless the cache has it."""

    def __init__(self, repository_url: str, path: str, request: dict[str, Any]) -> None:
        self._repository_url = repository_url
        self._path = path
        self._request = request  # shared by the places of one repository
        self.name = f"{repository_url}/{path}"

    def open(self) -> Source:
        from huggingface_hub import errors, hf_hub_download

        try:
            cached = hf_hub_download(filename=self._path, **self._request)
        except errors.LocalEntryNotFoundError as error:
            problem = "it is not in the cache, and the Hub cannot be reached"
            raise ConnectionError(errno.EHOSTUNREACH, problem, self.name) from error
        except errors.EntryNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.name) from error
        # The cache's folder is named for the commit, which all further files must then be from.
        self._request["revision"] = Path(cached).parents[self._path.count("/")].name
        source = LocalPlace(cached).open()
        source.name = self.name
        return source

    def create(self, size_hint: int = 0) -> Any:
        raise io.UnsupportedOperation("the Hub's cache is read-only")

    def child(self, name: str) -> Place:
        return HubPlace(self._repository_url, f"{self._path}/{name}".lstrip("/"), self._request)

    def sibling(self, name: str) -> Place:
        path = f"{self._path.rpartition('/')[0]}/{name}".lstrip("/")
        return HubPlace(self._repository_url, path, self._request)


def in_cache(url: str, options: dict[str, Any]) -> HubPlace | None:
    """The place for an `hf://` URL. None for any other."""
    match = _URL.fullmatch(url)
    if match is None:
        return None
    kind, repository, revision, path = match.groups()
    request = {"repo_id": repository, "repo_type": kind, "revision": revision and unquote(revision)}
    request |= {name: options[name] for name in _CLIENT_OPTIONS if name in options}
    return HubPlace(url.removesuffix(path).rstrip("/"), path.rstrip("/"), request)
