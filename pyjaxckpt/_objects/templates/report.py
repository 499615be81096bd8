"""What `load_into` does with each path: load it, keep it, ignore it or refuse it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

from ..._errors import MismatchError, warn
from ..._format.graph import paths
from ..._format.graph.nodes import Graph, Ref
from ..._io.opened import ForeignFile, Opened
from ..._runtime.display import bullets
from ..._runtime.gc_pause import deferred_collection
from ..._weights.names import plain
from ..._weights.table import PathTable
from .matching import Matching, has_value
from .pairing import Pairing, Slot
from .stored_leaves import Leaf
from .subtree_advice import subtree_holding

_MOST_LINES = 40
_ADVICE = {
    "missing": "Match moved paths with select=, paths= or rename=, or pass missing='keep'.",
    "extra": "Pass over all that only the file has with extra='ignore'.",
    "retyped": "Cast floating arrays with dtype=, and others with a Mapped in paths=.",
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

    def __post_init__(self) -> None:
        if self.missing not in ("error", "keep"):
            raise ValueError(f"missing is 'error' or 'keep', not {self.missing!r}")
        if self.extra not in ("error", "ignore"):
            raise ValueError(f"extra is 'error' or 'ignore', not {self.extra!r}")
        if not (self.report is None or callable(self.report)):
            raise TypeError(f"report is a function, such as print, not {self.report!r}")


@deferred_collection()
def account_for(
    opened: Opened,
    pairing: Pairing,
    matching: Matching,
    match: Callable[[Slot], tuple[str, str] | None],
    options: FillOptions,
    prefix: str,
) -> LoadReport:
    """Say what becomes of every value on both sides, or raise one error with all that misfits."""
    holds_only_arrays = isinstance(opened, ForeignFile) and opened.holds_only_arrays
    graph, loaded, kept = matching.graph, [], []
    misfits = [
        (
            "tied",
            paths.extend(prefix, slot.name),
            f"it is {paths.shown(other.name)} in the template, and has its own value in the file",
        )
        for slot, other in matching.untied
    ]
    filled_arrays = {
        id(s.like): s.name for s in pairing.slots if s.is_array and has_value(graph, s)
    }
    for slot in pairing.slots:
        if has_value(graph, slot):
            problem = match(slot)
            loaded.append(slot)
        else:
            may_lack = (
                slot.is_skipped
                or options.missing == "keep"
                or (holds_only_arrays and not slot.is_array)
            )
            was_skipped = graph.node_of(slot.stored) is not None
            why = (
                "it was skipped when the file was saved" if was_skipped else "only in the template"
            )
            twin = filled_arrays.get(id(slot.like))
            why += f"; if it is tied to {twin}, give both one name with paths=" if twin else ""
            problem = None if may_lack else ("missing", why)
            kept.append(slot)
        if problem:
            misfits.append((problem[0], paths.extend(prefix, slot.name), problem[1]))
    left = matching.left_over()
    if isinstance(opened, ForeignFile):
        functions = tuple(f"{plain(paths.extend(prefix, p))}." for p in pairing.function_paths)
        left = [_as_in_foreign_file(opened, leaf, functions) for leaf in left]
    unexpected = [leaf for leaf in left if not leaf.is_skipped and options.extra == "error"]
    misfits += [
        ("extra", leaf.path, "only in the file") for leaf in unexpected if not leaf.is_in_function
    ]
    lacking = [slot for slot in kept if not slot.is_skipped]
    if misfits:
        is_mostly_lacking = len(lacking) > len(loaded)
        advice = _select_advice(graph, lacking, left) if is_mostly_lacking else ""
        raise _misfit(misfits, advice or _general_advice(misfits, opened))
    _check_something_is_loaded(graph, loaded, lacking, left)
    if unexpected and options.report is None:
        warn(
            "the file's functions hold these arrays, and the template's own functions stay as they"
            " are. Use load to get them, or pass extra='ignore':"
            + bullets((leaf.path for leaf in unexpected), most=10)
        )
    return LoadReport(
        tuple(slot.name for slot in loaded),
        (*(slot.name for slot in kept), *pairing.other_settings),
        tuple(leaf.path for leaf in left),
    )


def _as_in_foreign_file(opened: ForeignFile, leaf: Leaf, functions: tuple[str, ...]) -> Leaf:
    """An array under its own name, which alone can tell that a function held it."""
    if type(leaf.value) is not Ref or leaf.value.array < 0:
        return leaf
    path = opened.manifest.arrays[leaf.value.array].path
    return leaf._replace(path=path, is_in_function=plain(path).startswith(functions))


def _select_advice(graph: Graph, lacking: list[Slot], left: list[Leaf]) -> str:
    wanted = [slot.name for slot in lacking if slot.is_array]
    subtree = subtree_holding(graph, wanted, [leaf.path for leaf in left])
    if subtree is None:
        return ""
    return f"The file has the template's arrays under {subtree}. Pass select={subtree!r}."


def _general_advice(misfits: list[tuple[str, str, str]], opened: Opened) -> str:
    advice = [text for kind, text in _ADVICE.items() if any(m[0] == kind for m in misfits)]
    advice.append("Keep the template's value, or ignore the file's, with skip=[path].")
    if not isinstance(opened, ForeignFile):
        advice.append("To get a value as it was saved, such as a list that has grown, use load.")
    return " ".join(advice)


def _misfit(misfits: list[tuple[str, str, str]], advice: str) -> MismatchError:
    lines = (f"{kind}: {paths.shown(path)} ({why})" for kind, path, why in sorted(misfits))
    return MismatchError(f"the checkpoint does not fit the template:{bullets(lines)}\n{advice}")


def _check_something_is_loaded(
    graph: Graph, loaded: list[Slot], lacking: list[Slot], left: list[Leaf]
) -> None:
    """Lenient options must not hide a file that has nothing to do with the template."""
    lacking_arrays = [slot for slot in lacking if slot.is_array]
    is_useless = not any(slot.is_array for slot in loaded) if lacking_arrays else not loaded
    unused = [leaf.path for leaf in left if not leaf.is_skipped]
    if is_useless and (lacking or unused):
        wanted = [slot.name for slot in lacking_arrays or lacking]
        raise MismatchError(
            f"the file fills nothing. The template has {', '.join(wanted[:3]) or 'no leaves'}, and"
            f" the file has {', '.join(unused[:3]) or 'nothing else'}. "
            + (_select_advice(graph, lacking, left) or "Match them with select= or paths=.")
        )
