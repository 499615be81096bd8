"""What a run's checkpoints are loaded with, and a warning if that will not be enough."""

from collections.abc import Iterable
from typing import Any

from .._errors import warn
from .._objects.decoding.renames import Rename, Renames
from .._objects.encoding.encode import Encoded
from .._objects.rehearsal import arguments, rehearse
from .._objects.trust.grants import entries_of


class Resuming:
    def __init__(self, trust: Iterable[Any], rename: Rename) -> None:
        Renames(rename)  # so that a mistake shows now, and not at the resume
        self._own: dict[str, Any] = {"trust": entries_of(trust), "rename": dict(rename or {})}
        self._last_used = self._own
        self._rehearsed: set[str] = set()
        self._is_quiet = False

    def load_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """The options of one load, with the manager's own `trust` and `rename` added."""
        trust = [*self._own["trust"], *entries_of(given.get("trust", ()))]
        return given | {
            "trust": trust,
            "rename": self._own["rename"] | dict(given.get("rename") or {}),
        }

    def note_load(self, options: dict[str, Any]) -> None:
        """A program that has resumed with these options will use them again."""
        self._last_used = options

    def note_template(self) -> None:
        """A program that resumes into a template needs none of the stored code."""
        self._is_quiet = True

    def foresee(self, encoded: Encoded) -> None:
        """Rehearse a resume at the first save, and again whenever a tree brings new names."""
        if self._is_quiet or self._rehearsed.issuperset(encoded.names):
            return
        self._rehearsed.update(encoded.names)
        trust = self._last_used["trust"]
        rename = self._last_used["rename"]
        report = rehearse(encoded, trust, rename, builds=False)
        if report.ok:
            return
        self._is_quiet = True
        if report.refused:
            warn(f"resuming from this step would fail. {report}")
        else:
            warn(
                "resuming from this step would fail, since a load will not find or trust all of its"
                " code. The step itself is not affected. Pass these to load, or to the manager:\n"
                f"    Manager(..., {arguments(report, trust)})"
            )
