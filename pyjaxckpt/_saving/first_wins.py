"""Of two writers that save one step without `overwrite`, the first to commit succeeds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._errors import FormatError, StepExistsError
from .._format import step_facts
from .._format.manifest import Manifest
from .._io import checkpoint
from .._storage.base import Place


@contextmanager
def committing(step: Place, draft: Manifest) -> Iterator[None]:
    """Around an exclusive write of a step's file or manifest."""
    try:
        yield
    except FileExistsError:
        # A request that is repeated after its reply was lost meets its own result.
        with suppress(FormatError, FileNotFoundError):
            stored = checkpoint.read(step, lambda opened: opened.manifest)
            if step_facts.read(stored.libraries) == step_facts.read(draft.libraries):
                return
        raise StepExistsError(
            f"another writer committed {step.name} during this save, and its version stays. Give"
            " each run a directory of its own."
        ) from None
