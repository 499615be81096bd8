"""Each process's own state: one small checkpoint for each, inside the directory of a step."""

from collections.abc import Callable
from typing import Any

from .._errors import CheckpointError, MismatchError
from .._io import checkpoint, local_files
from .._objects.encoding.encode import Encoded
from .._saving.job import prepare_save
from .._saving.options import SaveOptions
from .._saving.payload import Payload
from .._storage.base import Place


def prepare_payload(entry: Place, local: Any, foresee_load: Callable[[Encoded], None]) -> Payload:
    options = SaveOptions(collective=False, progress=False)
    try:
        return prepare_save(entry, local, options, foresee_load=foresee_load).payload
    except CheckpointError as error:
        error.add_note("This is in `local`, which `skip` does not reach, and not in the tree.")
        raise


def load_all(entry: Place, load: Callable[[Place], Any]) -> list[Any]:
    def read(opened: checkpoint.Checkpoint) -> list[Any]:
        return [local_files.read(file, load) for file in local_files.beside(opened)]

    return checkpoint.read(entry, read)


def load_own(entry: Place, process: int, count: int, load: Callable[[Place], Any]) -> Any:
    def read(opened: checkpoint.Checkpoint) -> Any:
        files = local_files.beside(opened)
        if files and len(files) != count:
            raise MismatchError(
                f"{entry.name} has the local state of {len(files)} processes, and this program"
                f" has {count}. Read all of them with load_all_local, and share them out anew."
            )
        return local_files.read(files[process], load) if files else None

    return checkpoint.read(entry, read)
