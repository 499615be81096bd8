"""Talk JSON lines to an adapter, and start it again if it crashes or hangs."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from .._errors import CheckpointError
from .._runtime.display import one_line

_MAX_REPLY_BYTES = 64 << 20
_GRACE_SECONDS = 2


class AdapterError(CheckpointError):
    """The adapter broke the protocol."""

    code = "adapter"


class AdapterProcess:
    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self._command = command
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        if self._process is None:
            self._start()
            if request["op"] != "hello":  # each process is greeted first
                self.ask({"op": "hello"})
        try:
            line = self._thread.submit(self._exchange, request).result(self._timeout)
        except TimeoutError:
            raise self._broken(f"gave no answer in {self._timeout:g} s", 0) from None
        if not line:
            raise self._broken("stopped", _GRACE_SECONDS)
        with suppress(ValueError, RecursionError):
            reply = json.loads(line)
            if isinstance(reply, dict):
                return reply
        shown = one_line(line.decode(errors="replace").strip(), 100)
        raise self._broken(f"wrote a line that is not a JSON object: '{shown}'", 0)

    def _start(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # In a group of its own, so that what a wrapper script starts can be ended with it.
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError:
            self._errors.close()
            raise
        self._thread = ThreadPoolExecutor(1)

    def _exchange(self, request: dict[str, Any]) -> bytes:
        """On a thread, because writing blocks too if the adapter has stopped reading."""
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
        except OSError:
            return b""
        return process.stdout.readline(_MAX_REPLY_BYTES)

    def _broken(self, problem: str, grace: float) -> AdapterError:
        return AdapterError(f"the adapter {problem}{self._stop(grace)}")

    def _stop(self, grace: float) -> str:
        """Returns its exit status and its last words, if it has any."""
        process = self._process
        self._process = None
        assert process and process.stdin and process.stdout
        try:
            status = f" (exit status {process.wait(grace)})"
        except subprocess.TimeoutExpired:
            status = ""
        with suppress(OSError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self._thread.shutdown()
        for pipe in (process.stdin, process.stdout):
            with suppress(OSError):
                pipe.close()
        with self._errors as errors:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 600))
            words = " ".join(errors.read().decode(errors="replace").split())
        return f"{status}; its stderr ends: {words}" if words else status

    def close(self, grace: float = _GRACE_SECONDS) -> None:
        if self._process and self._process.stdin:
            if grace:
                with suppress(OSError):
                    self._process.stdin.close()
            self._stop(grace)

    def __enter__(self) -> "AdapterProcess":
        return self

    def __exit__(self, kind: type | None, *details: Any) -> None:
        self.close(0 if kind else _GRACE_SECONDS)
