"""One repository of the Hugging Face Hub, read at one commit, from the Hub or from the caches."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import huggingface_hub as hub
import msgspec
from huggingface_hub import constants, errors, utils

from .driver_errors import may_pass, os_error, os_errors, status_of
from .hub_notes import Notes

# Each entry's size and the id of its contents. A folder has no size.
Listing: TypeAlias = dict[str, tuple[int | None, str]]

_LOG_IN = "`hf auth login`, or pass storage_options={'token': ...}"


class Repository:
    def __init__(self, repo_id: str, kind: str, revision: str | None, client: dict[str, Any]):
        self._where: dict[str, Any] = {"repo_id": repo_id, "repo_type": kind}
        self._revision = revision
        self._endpoint = client.get("endpoint") or constants.ENDPOINT
        self._token = client.get("token")
        self._api = hub.HfApi(endpoint=self._endpoint, token=self._token)
        self._notes = Notes(repo_id, f"{self._endpoint} {kind}")
        self.look_again()

    def look_again(self) -> None:
        self._commit: str | None = None
        self._has_asked = self._has_downloaded = self._is_unreachable = False
        self._listings: dict[str, Listing] = {}

    def _pinned(self, name: str) -> str | None:
        """The commit that the revision stands for, so that all files are of one version."""

        def ask() -> bytes:
            return (self._api.repo_info(**self._where, revision=self._revision).sha or "").encode()

        if not self._has_asked:
            # A mirror may serve nothing but files, and the client's cache may know the revision.
            with suppress(ConnectionError, NoSuchEntry):
                self._commit = self._answer(name, ask, "commit", self._revision).decode() or None
            self._has_asked = True
        return self._commit or self._revision

    def _answer(self, name: str, ask: Callable[[], bytes], *question: object) -> bytes:
        """The Hub's, or its last one if it cannot be reached."""
        noted = self._notes.recall(*question)
        if self._is_unreachable and noted is not None:
            return noted
        try:
            with self._errors(name):
                answer = ask()
        except OSError as error:
            if noted is None or not may_pass(error):
                raise
            self._is_unreachable = True
            return noted
        if answer != noted:
            self._notes.keep(answer, *question)
        return answer

    def listing(self, folder: str, name: str) -> Listing:
        """Raises FileNotFoundError if there is no such folder."""
        revision = self._pinned(name)

        def ask() -> bytes:
            entries = self._api.list_repo_tree(
                path_in_repo=folder or None, revision=revision, **self._where
            )
            return msgspec.json.encode(
                {
                    entry.path.rpartition("/")[2]: (
                        getattr(entry, "size", None),
                        getattr(entry, "blob_id", ""),
                    )
                    for entry in entries
                    if entry.path.rpartition("/")[0] == folder
                }
            )

        if folder not in self._listings:
            answer = self._answer(name, ask, "listing", revision, folder)
            self._listings[folder] = msgspec.json.decode(answer, type=Listing)
        return self._listings[folder]

    def cached(self, path: str, name: str) -> str | None:
        """The file in the client's cache, if it is known to be of this version."""
        self._pinned(name)
        if self._commit is None and not constants.HF_HUB_OFFLINE:
            return None
        revision = self._commit or self._revision
        found = hub.try_to_load_from_cache(filename=path, revision=revision, **self._where)
        return found if isinstance(found, str) else None

    def download(self, path: str, name: str) -> str:
        """Fetch a file into the client's cache, where other libraries find it too."""

        def fetch(revision: str | None) -> tuple[str, str]:
            with self._errors(name):
                file = hub.hf_hub_download(
                    filename=path,
                    revision=revision,
                    endpoint=self._endpoint,
                    token=self._token,
                    local_files_only=self._is_unreachable,
                    **self._where,
                )
            return file, Path(file).parents[path.count("/")].name

        pinned = self._pinned(name)
        if not self._has_downloaded and not self._is_unreachable:
            # By the revision's name, since only then does the cache note what that stands for.
            file, commit = fetch(self._revision)
            self._has_downloaded = True
            self._commit = self._commit or commit
            if commit == self._commit:
                return file
        return fetch(self._commit or pinned)[0]

    def read(self, path: str, version: str, start: int, end: int, name: str) -> bytes:
        question = "range", path, version, start, end
        data = self._notes.recall(*question) if version else None
        if data is None:
            url = hub.hf_hub_url(
                filename=path, revision=self._pinned(name), endpoint=self._endpoint, **self._where
            )
            headers = utils.build_hf_headers(token=self._token)
            headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
            with self._errors(name):
                reply = utils.get_session().get(url, headers=headers)
                utils.hf_raise_for_status(reply)
            data = bytes(reply.content)
            self._notes.keep(data, *question)
        return data

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        with os_errors(name):
            try:
                yield
            except Exception as error:
                explained = self._explained(error, name)
                if explained is None:
                    raise
                raise explained from None

    def _explained(self, error: BaseException, name: str) -> OSError | None:
        repo_id = self._where["repo_id"]
        if isinstance(error, errors.LocalEntryNotFoundError) and status_of(error) in (401, 403):
            error = error.__cause__ or error  # the client takes a refusal for an outage
        if isinstance(error, errors.GatedRepoError):
            problem = f"{repo_id} is gated. Accept its terms on its page, and then run {_LOG_IN}"
            return os_error(errno.EACCES, name, problem)
        if isinstance(error, errors.RevisionNotFoundError):
            problem = f"{repo_id} has no branch, tag or commit named {self._revision or 'main'}"
            return os_error(errno.ENOENT, name, problem)
        if isinstance(error, errors.RepositoryNotFoundError):
            problem = f"the Hub has no repository {repo_id}. If it is private, run {_LOG_IN}"
            return os_error(errno.ENOENT, name, problem)
        if status_of(error) in (401, 403):
            problem = (
                f"the Hub answered {status_of(error)}. To give it a valid token, run {_LOG_IN}"
            )
            return os_error(errno.EACCES, name, problem)
        if isinstance(error, (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled)):
            why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the Hub is out of reach"
            problem = f"it is not in the cache, and {why}. Load it once when you are not offline"
            return ConnectionError(errno.EHOSTUNREACH, problem, name)
        if isinstance(error, errors.EntryNotFoundError) or status_of(error) == 404:
            return NoSuchEntry(errno.ENOENT, f"{repo_id} has no such file", name)
        return None


class NoSuchEntry(FileNotFoundError):
    """The repository may be there."""
