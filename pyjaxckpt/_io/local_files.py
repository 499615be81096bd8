"""The files in a step's directory that hold each process's own state."""

import re
from collections.abc import Callable
from typing import TypeVar

from msgspec import UNSET

from .._errors import FormatError
from .._format import step_facts
from .._format.manifest import Parts
from .._storage.base import Place
from . import checkpoint
from .checkpoint import Checkpoint

T = TypeVar("T")

# The count is bounded, since a place is made for each process that a name claims.
NAME = re.compile(r"[0-9a-f]{32}-local-[0-9]+-of-([0-9]{1,6})\.jaxckpt")


def name_for(save_id: str, process: int, count: int) -> str:
    return f"{save_id}-local-{process}-of-{count}.jaxckpt"


def beside(opened: Checkpoint) -> list[Place]:
    """One for each process that saved, also if some are missing. Empty if the step has none."""
    parts = opened.manifest.parts
    if parts is UNSET or opened.manifest.step is UNSET:
        return []
    count = step_facts.read(opened.manifest.libraries).local or _count_by_names(opened, parts)
    return [opened.place.child(name_for(parts.id, process, count)) for process in range(count)]


def _count_by_names(opened: Checkpoint, parts: Parts) -> int:
    """For the steps of release 1.1, which do not record it."""
    if step_facts.KEY in opened.manifest.libraries:
        return 0
    own = (NAME.fullmatch(name) for name in opened.place.list() if name.startswith(parts.id))
    count = max((int(match[1]) for match in own if match), default=0)
    if not count and checkpoint.read(opened.place, lambda now: now.manifest.parts) != parts:
        raise FormatError("it was replaced while it was being read.", "unstable")
    return count


def visible_beside(opened: Checkpoint) -> list[Place]:
    """As `beside`, but empty for credentials that may read and not list."""
    try:
        return beside(opened)
    except PermissionError:
        return []


def read(file: Place, action: Callable[[Place], T]) -> T:
    try:
        return action(file)
    except FileNotFoundError:
        raise FormatError(f"{file.name} is missing. Copy it too.", "part") from None
