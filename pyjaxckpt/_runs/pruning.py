"""Delete the steps of a run that no rule keeps."""

from contextlib import suppress

from .._errors import FormatError, warn
from .._format.manifest import Step
from .._io import steps
from .._saving import directories
from .._storage.base import Place
from .records import manifest_of, record_of
from .retention import Retention


class Pruner:
    """Applies the retention rules to one run, after each of its saves."""

    def __init__(self, place: Place, retention: Retention) -> None:
        self._place, self._retention = place, retention
        self._records: dict[int, Step] = {}  # so that a save does not read every manifest again

    def after_saving(self, saved: Step) -> None:
        if self._retention.keeps_all:
            return
        try:
            entries = steps.list_steps(self._place)
            known = self._records | {saved.number: saved}
            records = (
                known.get(number) or record_of(number, entries[number]) for number in entries
            )
            self._records = {record.number: record for record in records if record}
            for record in self._retention.expired(list(self._records.values())):
                if record.number != saved.number:  # or a save after going back would vanish
                    self._remove(record, entries[record.number])
        except OSError as error:
            warn(f"step {saved.number} is saved, but older steps could not be deleted: {error}")

    def _remove(self, record: Step, entry: Place) -> None:
        del self._records[record.number]
        with suppress(FormatError, FileNotFoundError):
            manifest = manifest_of(entry)
            if manifest.step != record:  # another program has replaced it
                return
            if entry.kind() == "directory":
                directories.remove(entry, manifest)
            else:
                entry.remove()
