"""The steps of a run that Orbax's CheckpointManager or Flax's save_checkpoint has written."""

import math
import re
from contextlib import suppress
from typing import Any

from .._errors import FormatError
from .._io import recognition
from .._storage.base import Place
from .orbax import commits, steps
from .sources import read_json

# Such as 100 or checkpoint_100. Flax spells any int or float as Python does.
_NAME = re.compile(r"(?:.*?[^0-9.])??((?:(?<![^_])-)?[0-9]+)((?:\.[0-9]+)?(?:e[-+][0-9]+)?)")


def list_steps(run: Place, above: float = -math.inf) -> list[tuple[float, Place]]:
    """List the finished steps in rising order. Flax allows fractions, and several prefixes."""
    named = []
    for name, size in run.list().items():
        match = _NAME.fullmatch(name)
        if match and not commits.is_temporary(name):
            number = float(match[1] + match[2]) if match[2] else int(match[1])
            named.append((number, name, size))
    found: list[tuple[float, Place]] = []
    are_marked = False
    for number, name, size in sorted(step for step in named if step[0] > above):
        entry = run.child(name)
        with suppress(FileNotFoundError, PermissionError):
            if size is None and steps.is_step(entry, entries := entry.list()):
                if _may_be_finished(entry, entries, are_marked):
                    found.append((number, entry))
                are_marked = are_marked or commits.MARK in entries
            elif size and recognition.is_msgpack_map(entry):
                found.append((number, entry))
    return found


def _may_be_finished(step: Place, entries: recognition.Entries, needs_a_mark: bool) -> bool:
    try:
        return commits.is_finished(step, entries, needs_a_mark=needs_a_mark)
    except FormatError:  # a damaged step is still a step, and reading it says what is wrong
        return True


def metadata_of(run: Place) -> dict[str, Any]:
    """What a CheckpointManager was given as `metadata`, in the layout of any release."""
    folder = run.child("metadata")
    entries = folder.list() if folder.kind() == "directory" else {}
    content: Any = None
    if "_ROOT_METADATA" in entries:
        root = read_json(folder.child("_ROOT_METADATA"), "Orbax's _ROOT_METADATA")
        content = root.get("custom_metadata") or root.get("custom") if type(root) is dict else root
    if not content and entries.get("metadata"):
        content = read_json(folder.child("metadata"), "the run's metadata")
    return content if isinstance(content, dict) else {"metadata": content} if content else {}
