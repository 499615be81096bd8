"""SPEC.md, "Runs": a directory of numbered checkpoints."""

import re

from ._format import container
from ._storage.base import Place
from ._threads import ordered_map

_ENTRY = re.compile(r"step-([0-9]{8}|[1-9][0-9]{8,15})\.jaxckpt")


def entry_name(number: int) -> str:
    return f"step-{number:08}.jaxckpt"


def is_committed(entry: Place) -> bool:
    kind = entry.kind()
    return _has_manifest(entry) if kind == "directory" else kind == "file"


def _has_manifest(directory: Place) -> bool:
    return directory.child(container.MANIFEST_NAME).kind() == "file"


def list_steps(place: Place) -> dict[int, Place]:
    """The committed steps, in rising order."""
    found = sorted(
        (int(match[1]), size)
        for name, size in place.list().items()
        if (match := _ENTRY.fullmatch(name))
    )
    steps = {number: place.child(entry_name(number)) for number, _ in found}
    directories = [number for number, size in found if size is None]
    workers = place.tuning.workers
    answers = list(ordered_map(_has_manifest, [steps[n] for n in directories], workers, workers))
    for number, has_manifest in zip(directories, answers):
        if not has_manifest:
            del steps[number]
    return steps
