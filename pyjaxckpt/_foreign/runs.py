"""The steps of a run that Orbax's CheckpointManager or Flax's save_checkpoint has written."""

import re
from contextlib import suppress

from .._io.document import Loss
from .._storage.base import Place
from . import flax, orbax
from .sources import read_json

_NAME = re.compile(r"(?:.*?[^0-9.])??([0-9]+)(\.[0-9]+)?")  # such as 100 or checkpoint_100


def list_steps(run: Place, above: float = -1) -> list[tuple[float, Place]]:
    """List the finished steps in rising order. Flax allows fractions, and several prefixes."""
    found: list[tuple[float, Place]] = []
    for name, size in sorted(run.list().items()):
        match = _NAME.fullmatch(name)
        entry = run.child(name)
        if match is None or orbax.is_temporary(name):
            continue
        number = float(match[1] + match[2]) if match[2] else int(match[1])
        if number <= above:
            continue
        with suppress(OSError):
            if orbax.is_finished_step(entry) if size is None else flax.is_file(entry):
                found.append((number, entry))
    return sorted(found, key=lambda step: step[0])


def losses_of(run: Place) -> list[Loss]:
    """What a run has beside its steps."""
    file = run.child("metadata").child("_ROOT_METADATA")
    content = read_json(file, "Orbax's _ROOT_METADATA") if file.kind() == "file" else None
    has_metadata = isinstance(content, dict) and content.get("custom_metadata")
    return [Loss("the run's own metadata")] if has_metadata else []
