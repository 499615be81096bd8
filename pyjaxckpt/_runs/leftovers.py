"""Remove what killed writers left in a run, and nothing of a writer that may be alive."""

import time
from contextlib import suppress

from .._errors import FormatError
from .._io import metric_files, steps
from .._saving import directories, step_locks
from .._storage.base import Place
from .._storage.local import LocalPlace
from . import late_metrics
from .records import read_record
from .run import Run


def clean(run: Run, older_than: float) -> list[str]:
    """Returns the paths of the files that it removed."""
    removed: list[Place] = []
    for name, size in sorted(run.place.list().items()):
        place = run.place.child(name)
        temporary = directories.TEMPORARY_NAME.fullmatch(name)
        number = steps.number_of(temporary[1] if temporary else name)
        with suppress(FileNotFoundError):  # its writer has moved on
            if size is None and number is None:
                removed += _clean_metrics(run, place, metric_files.step_of_folder(name))
            elif number is None or (size is None and run.is_a_link(number)):
                continue
            elif size is None:
                removed += _clean_step(run, number, older_than)
            elif temporary and _is_abandoned(run, number, [place], older_than):
                place.remove()
                removed.append(place)
    return [place.name for place in removed]


def _clean_step(run: Run, number: int, older_than: float) -> list[Place]:
    # In this order: a writer that starts later has other names, and one that has ended has
    # committed before the manifest is read.
    entry = run.entry(number)
    names = list(filter(directories.is_written_by_a_save, entry.list()))
    # A link has the time of the file that it shares, so only its folder shows that it is new.
    dated = [*map(entry.child, names), *([entry] if isinstance(entry, LocalPlace) else [])]
    if not _is_abandoned(run, number, dated, older_than):
        return []
    if run.has(number):
        try:
            save_id = read_record(entry).save_id
        except FormatError:  # so there is no telling which parts it needs
            return []
        names = [name for name in names if not (save_id and name.startswith(save_id))]
    directories.remove_files(entry, names)
    _remove_if_empty(entry)
    return [entry.child(name) for name in sorted(names)]


def _clean_metrics(run: Run, folder: Place, number: int | None) -> list[Place]:
    if number is None:
        return []
    names = late_metrics.own_files(folder)
    if run.has(number):
        return []
    directories.remove_files(folder, names)
    _remove_if_empty(folder)
    return [folder.child(name) for name in sorted(names)]


def _remove_if_empty(folder: Place) -> None:
    if not folder.list():
        with suppress(OSError):  # a writer has just put something there
            folder.remove()


def _is_abandoned(run: Run, number: int, files: list[Place], older_than: float) -> bool:
    is_claimed = step_locks.is_claimed(run.place, number)
    if is_claimed is not None or older_than == 0:
        return not is_claimed
    times = [file.modified() for file in files]
    return all(when is not None and time.time() - when >= older_than for when in times)
