"""The steps of a run that Orbax's CheckpointManager or Flax's save_checkpoint has written."""

import re
from contextlib import closing, suppress

from .._storage.base import Place

_NAME = re.compile(r"(?:.*?[^0-9.])??([0-9]+)(\.[0-9]+)?")  # such as 100 or checkpoint_100
_ORBAX_MARKS = {"_CHECKPOINT_METADATA", "_METADATA", "commit_success.txt", "manifest.ocdbt"}


def list_steps(run: Place) -> list[tuple[float, Place]]:
    """The finished ones, in rising order. Flax allows fractions, and several prefixes."""
    found: list[tuple[float, Place]] = []
    for name, size in sorted(run.list().items()):
        match, entry = _NAME.fullmatch(name), run.child(name)
        if match is None or ".orbax-checkpoint-tmp" in name:
            continue
        with suppress(OSError):
            if _is_orbax_step(entry) if size is None else _is_flax_file(entry):
                found.append((float(match[1] + match[2]) if match[2] else int(match[1]), entry))
    return sorted(found, key=lambda step: step[0])


def _is_orbax_step(directory: Place) -> bool:
    if _is_marked(directory):
        return True
    # Older versions mark only the items of a step.
    items = [name for name, size in directory.list().items() if size is None]
    return any(_is_marked(directory.child(name)) for name in items)


def _is_marked(directory: Place) -> bool:
    entries = directory.list()
    if not _ORBAX_MARKS.isdisjoint(entries):
        return True
    return bool(entries.get("checkpoint")) and _is_flax_file(directory.child("checkpoint"))


def _is_flax_file(file: Place) -> bool:
    """Whether it begins as a msgpack map whose first key is a string."""
    with closing(file.open()) as source:
        head = bytes(source.read(0, min(source.size, 6)))
    return re.match(rb"(?s)([\x81-\x8f]|\xde..|\xdf....)[\xa1-\xbf\xd9]", head) is not None
