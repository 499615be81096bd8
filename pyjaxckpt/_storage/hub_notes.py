"""What the Hub has answered, kept beside its client's cache so that the same calls work offline."""

import hashlib
from contextlib import suppress
from pathlib import Path

from . import atomic


class Notes:
    """Whole files are in the client's own cache. These are commits, listings and ranges."""

    def __init__(self, repository: str, scope: str) -> None:
        from huggingface_hub import constants

        self._folder = Path(constants.HF_ASSETS_CACHE, "pyjaxckpt", *repository.split("/"))
        self._scope = scope

    def _file(self, question: object) -> Path:
        return self._folder / hashlib.sha256(repr((self._scope, question)).encode()).hexdigest()

    def recall(self, *question: object) -> bytes | None:
        with suppress(OSError):
            return self._file(question).read_bytes()
        return None

    def keep(self, answer: bytes, *question: object) -> None:
        # A cache that is full or read-only must not stop a load.
        with suppress(OSError), atomic.replace(str(self._file(question))) as write:
            write([answer])
