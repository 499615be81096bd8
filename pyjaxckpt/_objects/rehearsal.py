"""Rehearse the load of a tree that has only been encoded, with the loader's own steps."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from .._arrays.dtype_kinds import is_key
from .._errors import MismatchError, UnsupportedError, UntrustedError
from .._format.graph import paths, traversal
from .._format.manifest import Contents
from .._io import writer
from .._runtime.display import bullets
from .decoding.explanations import grants_for
from .decoding.plan import LoadOptions, LoadPlan, plan_load
from .decoding.renames import Rename, Renames
from .encoding.encode import Encoded, attempt, superseded
from .reflect import lookup
from .trust.policy import Policy


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `check` found. It prints as a list of things to do, and is true if there are none.

    Attributes:
        refused: The path of each value that cannot be saved or made again, with the reason.
        trust: The names that the load would need in `trust`, beyond those that were given.
        renames: The classes that no name leads to, by the name that `rename` would need.
    """

    refused: Mapping[str, str] = dataclasses.field(default_factory=dict)
    trust: tuple[str, ...] = ()
    renames: Mapping[str, type] = dataclasses.field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether the tree saves, and loads with the `trust` that was given."""
        return not (self.refused or self.trust or self.renames)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        parts = []
        if self.refused:
            lines = [f"{paths.shown(path)}: {reason}" for path, reason in self.refused.items()]
            parts.append(f"These will not come back:{bullets(lines)}")
        if self.trust or self.renames:
            needs = [*self.trust, *(f"{name}, which no global holds" for name in self.renames)]
            parts.append(f"A load needs to be told of:{bullets(needs)}\nPass {arguments(self)}")
        return "\n".join(parts) or "This tree saves and loads."


def arguments(report: Report, trust: Iterable[Any] = ()) -> str:
    """The arguments that a load lacks, as source text. `trust` is what it has already."""
    had = map(_spelling, trust)
    renames = ", ".join(f"{name!r}: {cls.__name__}" for name, cls in report.renames.items())
    needed = [f"trust={[*had, *grants_for(report.trust)]!r}"] if report.trust else []
    return ", ".join([*needed, f"rename={{{renames}}}"] if renames else needed)


def _spelling(entry: Any) -> str:
    if isinstance(entry, str):
        return entry
    return str(entry.__name__) if lookup.is_module(entry) else lookup.plain_name(entry)


def check_tree(tree: Any, skip: Sequence[tuple[str, ...]], trust: list[Any]) -> Report:
    try:
        encoded, refusals = attempt(tree, skip)
        arrays, shardings = encoded.table.records()
        writer.draft(Contents(names=encoded.names, shardings=shardings), arrays, encoded.graph)
    except UnsupportedError as error:
        return Report({"": str(error)})
    refused = {found.path: f"{found.problem} {found.advice}".strip() for found in refusals}
    report = rehearse(encoded, trust, None, builds=not refused)
    return dataclasses.replace(report, refused=refused or report.refused)


def rehearse(encoded: Encoded, trust: list[Any], rename: Rename, *, builds: bool) -> Report:
    """Try a load. Without `builds`, it stops before any code of the tree's classes would run."""
    policy = Policy(trust, as_in_new_process=True)
    given = Renames(rename)
    lacking = {
        name: cls
        for name, cls in encoded.needing_rename.items()
        if name not in policy.given and not lookup.is_class(given.find(name))
    }
    renames = Renames({**lacking, **(rename or {})})
    taken = [f"{name} would load as {new}." for name, new in superseded(encoded.names).items()]
    refused = {"": " ".join(taken)} if taken else {}
    try:
        options = LoadOptions(policy, renames)
        plan = plan_load(encoded.graph, encoded.graph.root, options, encoded.libraries)
        if builds:
            refused |= _build(encoded, plan) or _too_wide(encoded)
    except UntrustedError as error:
        return Report(refused, error.names, lacking)
    except MismatchError as error:
        refused[""] = str(error)
    return Report(refused, (), lacking)


def _build(encoded: Encoded, plan: LoadPlan) -> dict[str, str]:
    """Build with abstract arrays. Only if some hook needs values is it given the live ones."""
    where = [""]

    def note_place(path: str) -> str:
        where[0] = path
        return ""

    for stand_for in (_abstract, _safe_to_lend):
        try:
            arrays = dict(enumerate(map(stand_for, encoded.table.values)))
            plan.build(arrays, note_place)
        except MismatchError as error:
            reason = str(error).strip()
        else:
            return {}
    return {where[0]: reason}


def _too_wide(encoded: Encoded) -> dict[str, str]:
    """The 64-bit JAX arrays that a load would refuse, outside any `enable_x64` block."""
    arrays = list(enumerate(encoded.table.values))
    dtypes = {a.dtype for _, a in arrays if isinstance(a, jax.Array) and not is_key(a.dtype)}
    with ThreadPoolExecutor(1) as pool:  # such a block is in force only on its own thread
        narrowed = pool.map(jax.dtypes.canonicalize_dtype, dtypes)
        wide = {dtype for dtype, loaded in zip(dtypes, narrowed) if loaded != dtype}
    visits = traversal.first_visits(encoded.graph, encoded.graph.root) if wide else ()
    found = ((path, arrays[ref.array][1]) for ref, path in visits if ref.array >= 0)
    return {
        path: f"JAX would narrow this {array.dtype} array, because x64 is off. Call"
        " jax.config.update('jax_enable_x64', True) before the load."
        for path, array in found
        if isinstance(array, jax.Array) and array.dtype in wide
    }


def _abstract(array: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _safe_to_lend(array: Any) -> Any:
    return array.copy() if isinstance(array, np.ndarray) else array
