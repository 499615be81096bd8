"""SPEC.md, "Runs": a directory of numbered checkpoints."""

import re
from contextlib import suppress

from .._format import container
from .._runtime.threads import ordered_map
from .._storage.base import Place

_ENTRY = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,15})\.jaxckpt")
PREFIX = "step-"
_MAX_SCANS = 10
_FEW = 4  # asking after so few steps is no dearer than another listing


def entry_name(number: int) -> str:
    return f"step-{number:08}.jaxckpt"


def manifest_path(number: int) -> str:
    """From the run, for a step that is a directory."""
    return f"{entry_name(number)}/{container.MANIFEST_NAME}"


def number_of(name: str) -> int | None:
    """The step that an entry of this name would be."""
    match = _ENTRY.fullmatch(name)
    return int(match[1]) if match else None


def is_committed(entry: Place) -> bool:
    kind = entry.kind()
    return _has_manifest(entry) if kind == "directory" else kind == "file"


def _has_manifest(directory: Place) -> bool:
    return directory.child(container.MANIFEST_NAME).kind() == "file"


def list_steps(place: Place) -> dict[int, Place]:
    """The committed steps, in rising order."""
    # A scan is not atomic: it can miss both a new step and the old one that is then deleted.
    numbers = _scan(place, set())
    for _ in range(_MAX_SCANS):
        before = numbers
        numbers = _scan(place, numbers)
        if numbers == before:
            break
    return {number: place.child(entry_name(number)) for number in sorted(numbers)}


def list_runs(place: Place) -> dict[str, Place]:
    """The folders directly inside this one that have entries named like steps."""
    folders = {
        name: place.child(name) for name, size in sorted(place.list().items()) if size is None
    }

    def is_run(folder: Place) -> bool:
        with suppress(PermissionError):
            return any(number_of(name) is not None for name in folder.list())
        return False

    workers = place.tuning.workers
    answers = ordered_map(is_run, folders.values(), workers, 2 * workers)
    return {name: folders[name] for name, answer in zip(folders, list(answers)) if answer}


def _scan(place: Place, known: set[int]) -> set[int]:
    sizes = {
        int(match[1]): size
        for name, size in place.list().items()
        if (match := _ENTRY.fullmatch(name))
    }
    doubtful = [number for number, size in sizes.items() if size is None and number not in known]
    files = place.versions_within(PREFIX) if len(doubtful) > _FEW else None
    if files is not None:
        return set(sizes) - {number for number in doubtful if manifest_path(number) not in files}
    entries = [place.child(entry_name(n)) for n in doubtful]
    workers = place.tuning.workers
    answers = list(ordered_map(_has_manifest, entries, workers, 2 * workers))
    return set(sizes) - {number for number, answer in zip(doubtful, answers) if not answer}
