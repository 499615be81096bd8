"""Each process's own state: one small checkpoint for each, inside the directory of a step."""

from collections.abc import Callable
from typing import Any

from .._errors import CheckpointError, FormatError, MismatchError
from .._io import checkpoint
from .._objects.encoding.encode import Encoded
from .._saving import directories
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
    return checkpoint.read(entry, lambda opened: [_load(file, load) for file in _files(opened)])


def load_own(entry: Place, process: int, count: int, load: Callable[[Place], Any]) -> Any:
    def read(opened: checkpoint.Checkpoint) -> Any:
        files = _files(opened)
        if files and len(files) != count:
            raise MismatchError(
                f"{entry.name} has the local state of {len(files)} processes, and this program"
                f" has {count}. Read all of them with load_all_local, and share them out anew."
            )
        return _load(files[process], load) if files else None

    return checkpoint.read(entry, read)


def _files(opened: checkpoint.Checkpoint) -> list[Place]:
    save_id = directories.save_id_of(opened.manifest)
    if save_id is None:
        return []
    names = opened.place.list()
    own = (directories.LOCAL_NAME.fullmatch(name) for name in names if name.startswith(save_id))
    count = max((int(match[1]) for match in own if match), default=0)
    if not count and not _is_still(opened.place, save_id):
        raise FormatError("it was replaced while it was being read.", "unstable")
    return [opened.place.child(directories.local_name(save_id, i, count)) for i in range(count)]


def _is_still(entry: Place, save_id: str) -> bool:
    return checkpoint.read(entry, lambda now: directories.save_id_of(now.manifest) == save_id)


def _load(file: Place, load: Callable[[Place], Any]) -> Any:
    try:
        return load(file)
    except FileNotFoundError:
        raise FormatError(f"{file.name} is missing. Copy it too.", "part") from None
