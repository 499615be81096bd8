"""What `load_into` says of a match: its report, one error with every misfit, or one warning."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ..._errors import MismatchError
from ..._format.graph import nodes, paths
from ..._io.document import OWN_FORMATS
from ..._runtime.display import bullets
from ..._weights.names import Leaf, without_box
from ..._weights.roles import Role
from ..._weights.table import PathTable
from . import settings
from .fit import Misfit
from .match import Match
from .pairing import Pairing
from .slots import Slot, TemplateIndex, Visit
from .stored_tree import StoredTree

_MOST_LINES = 40
_MOST_PREFIXES_TRIED = 16
_ADVICE = {
    "missing": "Match moved paths with select=, paths= or rename=, or pass missing='keep'.",
    "extra": "Pass over all that only the file has with extra='ignore'.",
    "retyped": "Cast arrays to the template's dtypes with dtype='template'.",
    "tied": "Untie the template, or send both paths to one name with paths=.",
}


@dataclasses.dataclass(frozen=True, repr=False)
class LoadReport:
    """What `load_into` gives to its `report` function. It prints as a short list.

    Attributes:
        loaded: The template's paths that were filled from the file.
        kept: The template's paths that still have their own values. Static settings, which are
            never loaded, are listed if the file has other values for them.
        ignored: The file's paths or names that were not used.
    """

    loaded: tuple[str, ...]
    kept: tuple[str, ...]
    ignored: tuple[str, ...]

    def __repr__(self) -> str:
        parts = [f"Loaded {len(self.loaded):,} from the file."]
        for what, listed in (
            ("Kept {:,} of the template's", self.kept),
            ("Ignored {:,} of the file's", self.ignored),
        ):
            if listed:
                parts.append(
                    f"{what.format(len(listed))}:{bullets(map(paths.shown, listed), _MOST_LINES)}"
                )
        return "\n".join(parts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillOptions:
    """The options that only `load_into` has."""

    skip: Sequence[tuple[str, ...]]
    table: PathTable | None
    missing: Literal["error", "keep"]
    extra: Literal["error", "ignore"]
    report: Callable[[LoadReport], object] | None
    casts_to_template: bool
    trust: list[Any]

    def __post_init__(self) -> None:
        if self.missing not in ("error", "keep"):
            raise ValueError(f"missing is 'error' or 'keep', not {self.missing!r}")
        if self.extra not in ("error", "ignore"):
            raise ValueError(f"extra is 'error' or 'ignore', not {self.extra!r}")
        if not (self.report is None or callable(self.report)):
            raise TypeError(f"report is a function, such as print, not {self.report!r}")


class Account(NamedTuple):
    """A match, with all that is needed to put it into words."""

    template: TemplateIndex
    file: StoredTree
    pairing: Pairing
    match: Match
    options: FillOptions

    def report(self) -> LoadReport:
        match = self.match
        kept = {*match.lacking, *match.skipped}
        return LoadReport(
            tuple(self._path(slot) for slot in self.pairing.slots if slot in match.sources),
            (
                *(self._path(slot) for slot in self.pairing.slots if slot in kept),
                *self._differing(),
            ),
            tuple(self._path_in_file(leaf) for leaf, _ in match.left_over),
        )

    def check(self, misfits: Mapping[Slot, Misfit]) -> None:
        """Raise one error with all that does not fit."""
        found = [(kind, self._path(slot), why) for slot, (kind, why) in misfits.items()]
        found += self._untied() + self._missing() + self._reshaped_objects()
        found = [(kind, paths.extend(self.file.prefix, path), why) for kind, path, why in found]
        extra = [leaf for leaf in self._unexpected() if leaf.role is not Role.CAPTURED]
        found += [("extra", self._path_in_file(leaf), "only in the file") for leaf in extra]
        if found:
            is_mostly_lacking = len(self.match.lacking) > len(self.match.sources)
            advice = (is_mostly_lacking and self._select_advice()) or self._general_advice(found)
            lines = (f"{kind}: {paths.shown(path)} ({why})" for kind, path, why in sorted(found))
            raise MismatchError(
                f"the checkpoint does not fit the template:{bullets(lines)}\n{advice}"
            )
        self._check_something_is_loaded()

    def differences(self) -> str:
        """A warning of the static data and the code that differ from the file's, if any do."""
        lines = [
            f"{paths.shown(path)} is {settings.shown(self.template.graph, slot.value)} in the"
            f" template, and {settings.shown(self.file.selected.graph, slot.stored)} in the file"
            for path, slot in self._differing().items()
        ]
        lines += [
            f"{paths.shown(self.template.spell_visit(visit).path)} is another function in the"
            " file, and has taken that one's arrays"
            for visit in self._functions_with_other_code()
        ]
        if self.options.missing == "error":
            held = (slot for slot in self.match.lacking if slot.context.role is Role.CAPTURED)
            lines += [f"{self._path(slot)} is not in the file" for slot in held]
        held_in_file = (leaf for leaf in self._unexpected() if leaf.role is Role.CAPTURED)
        lines += [f"only the file's function holds {leaf.path}" for leaf in held_in_file]
        if not lines:
            return ""
        return (
            "the result has the template's static data and functions, and they differ from the"
            f" file's:{bullets(lines, _MOST_LINES)}\nIf you mean that, name these paths in skip,"
            " or pass report=. To get what was saved, use load."
        )

    def _functions_with_other_code(self) -> list[Visit]:
        filled = (slot.visit for slot in self.match.sources if slot.context.role is Role.CAPTURED)
        own = self.template.graph.nodes
        return [
            visit
            for visit in dict.fromkeys(filled)
            if settings.code_differs(own[visit.node], self.file.selected.node_of(visit.stored))
        ]

    def _path(self, slot: Slot) -> str:
        return self.template.spell(slot).short_path

    def _path_in_file(self, leaf: Leaf) -> str:
        is_foreign = self.file.document.format not in OWN_FORMATS and leaf.number >= 0
        return self.match.arrays[leaf.number].header.path if is_foreign else leaf.path

    def _differing(self) -> dict[str, Slot]:
        slots = [*self.pairing.differing, *self.match.differing]
        return {self.template.spell(slot).path: slot for slot in slots}

    def _unexpected(self) -> list[Leaf]:
        left = self.match.left_over if self.options.extra == "error" else ()
        return [leaf for leaf, is_skipped in left if not is_skipped]

    def _untied(self) -> list[tuple[str, str, str]]:
        why = "it is {} in the template, and has its own value in the file"
        return [
            ("tied", self._path(slot), why.format(paths.shown(self._path(other))))
            for slot, other in self.match.untied
        ]

    def _missing(self) -> list[tuple[str, str, str]]:
        if self.options.missing == "keep" or not self.match.lacking:
            return []
        sources = self.match.sources
        twins = {slot.value: slot for slot in sources if slot.is_array}
        begun = {self._whole_around(slot) for slot in sources if slot.context.role is Role.PART}
        found = []
        for slot in self.match.lacking:
            if self._may_lack(slot, begun):
                continue
            was_skipped = type(self.file.selected.node_of(slot.stored)) is nodes.Skipped
            why = (
                "it was skipped when the file was saved" if was_skipped else "only in the template"
            )
            if slot.is_array and slot.value in twins:
                twin = self._path(twins[slot.value])
                why += f"; if it is tied to {twin}, give both one name with paths="
            found.append(("missing", self._path(slot), why))
        return found

    def _may_lack(self, slot: Slot, begun: set[Visit | None]) -> bool:
        if slot.context.role is Role.CAPTURED:  # other code may have written the file
            return True
        if not self.file.document.holds_only_arrays:
            return False
        # Such a file is not expected to have a table, unless it has a part of that one.
        whole = self._whole_around(slot) if slot.context.role is Role.PART else None
        return not slot.is_array or (whole is not None and whole not in begun)

    def _whole_around(self, slot: Slot) -> Visit | None:
        """The visit to the table or the like that a slot is a part of."""
        visit = slot.visit
        while visit.context.role is Role.PART and visit.holder is not None:
            visit = visit.holder
        is_whole = type(self.template.graph.nodes[visit.node]) is nodes.Codec
        return visit if is_whole else None

    def _reshaped_objects(self) -> list[tuple[str, str, str]]:
        """An object with a `shape` must match as an array does, if it takes the file's arrays."""
        graph = self.file.selected.graph
        found = {}
        for slot in self.pairing.shapes:
            shape = self.template.live_value(slot.visit, slot.position)
            node = graph.node_of(slot.stored)
            stored = node.items if type(node) is nodes.Tuple else None
            is_plain = type(shape) is tuple and {*map(type, [*shape, *(stored or ())])} <= {int}
            if stored is not None and is_plain and list(shape) != stored:
                found[slot.visit] = f"{stored} in the file, {list(shape)} in the template"
            saved = _sparse_layout(graph.node_of(slot.visit.stored))
            wanted = _sparse_layout(self.template.graph.nodes[slot.visit.node])
            if saved and wanted and saved != wanted:
                found[slot.visit] = f"laid out as {saved} in the file, {wanted} in the template"
        reshaped = {}
        for slot, source in self.match.sources.items() if found else ():
            visit: Visit | None = slot.visit if slot.is_array and source == slot.stored else None
            while visit is not None:
                if visit in found and not visit.context.skip:
                    reshaped[visit] = found[visit]
                visit = visit.holder
        return [("reshaped", self.template.spell_visit(v).path, why) for v, why in reshaped.items()]

    def _general_advice(self, misfits: list[tuple[str, str, str]]) -> str:
        kinds = {kind for kind, _, _ in misfits}
        if self.options.casts_to_template:
            kinds.discard("retyped")
        advice = [text for kind, text in _ADVICE.items() if kind in kinds]
        advice.append("Keep the template's value, or ignore the file's, with skip=[path].")
        if self.file.document.format in OWN_FORMATS:
            advice.append(
                "To get a value as it was saved, such as a list that has grown, use load."
            )
        return " ".join(advice)

    def _select_advice(self) -> str:
        """Name the `select` that the caller has forgotten: the template is a part of the file."""
        wanted = [self.template.spell(slot).name for slot in self.match.lacking if slot.is_array]
        start = paths.plain(self.file.prefix)
        spare = {without_box(paths.extend(start, leaf.name)) for leaf, _ in self.match.left_over}
        endings = [f".{name}" for name in wanted[:1] + wanted[-1:]]
        prefixes = {
            name.removesuffix(end) for name in spare for end in endings if name.endswith(end)
        }
        shortest = sorted(prefixes, key=lambda prefix: (prefix.count("."), prefix))
        for prefix in shortest[:_MOST_PREFIXES_TRIED]:
            found = sum(f"{prefix}.{name}" in spare for name in wanted)
            if 2 * found > len(wanted) and self._can_select(prefix):
                return f"The file has the template's arrays under {prefix}. Pass select={prefix!r}."
        return ""

    def _can_select(self, path: str) -> bool:
        try:
            self.file.whole.subtree(paths.parse(path))
        except MismatchError:
            return False
        return True

    def _check_something_is_loaded(self) -> None:
        """Lenient options must not hide a file that has nothing to do with the template."""
        loaded = self.match.sources
        lacking = self.match.lacking
        arrays = [slot for slot in lacking if slot.is_array and slot.context.role is Role.WEIGHT]
        is_useless = not any(slot.is_array for slot in loaded) if arrays else not loaded
        unused = [leaf for leaf, is_skipped in self.match.left_over if not is_skipped]
        if is_useless and (lacking or unused):
            wanted = ", ".join(map(self._path, (arrays or lacking)[:3])) or "no leaves"
            offered = ", ".join(map(self._path_in_file, unused[:3])) or "nothing else"
            raise MismatchError(
                f"the file fills nothing. The template has {wanted}, and the file has {offered}. "
                + (self._select_advice() or "Match them with select= or paths=.")
            )


def _sparse_layout(node: nodes.Node | None) -> str:
    """Such as CSR or CSC, whose arrays have the same names and other meanings."""
    module, _, name = (node.own_name if node else "").partition(":")
    return name.partition("_")[0].upper() if module.endswith(".sparse") else ""
