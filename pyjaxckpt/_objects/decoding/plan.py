"""The one sequence of a load: rename, audit and fit a graph, and then build it."""

import sys
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, Self

from msgspec import UNSET, UnsetType

from ..._arrays.targets import ArrayOptions
from ..._errors import MismatchError, UntrustedError
from ..._format import hints
from ..._format.graph import nodes, paths, traversal
from ..._format.graph.nodes import Graph
from ..._format.graph.source import Source
from ..._runtime.display import bullets
from ..._weights.lazy_array import Handle
from ..history import HISTORIES
from ..kinds import upgrades
from ..kinds.kind import Loading
from ..kinds.stand_ins import Origin
from ..trust.policy import Policy
from . import compare, late_edits
from .build import Builder, Subgraph
from .edits import Edit
from .field_changes import rename_fields
from .mirrors import keys, planning
from .mirrors.following import Outcome
from .renames import Renames
from .resolve import resolve
from .stand_in_builder import StandInBuilder, nodes_to_keep


class LoadOptions(NamedTuple):
    """The options that every way of loading shares, parsed and checked."""

    policy: Policy
    renames: Renames
    select: tuple[str, ...] = ()
    arrays: ArrayOptions = ArrayOptions()
    stand_ins: bool = False
    handle: Handle | None = None  # the hold on the file that lazy arrays share
    edits: Sequence[Edit] = ()  # those of `replace`
    up_to_date: Container[int] = ()  # the nodes that have been upgraded already
    unwanted: Container[str] = ()  # the paths at which a template keeps its own values

    def for_file(self, libraries: Mapping[str, str]) -> Self:
        renames = self.renames.for_file(libraries, self.policy)
        return self._replace(renames=renames)


class LoadPlan(NamedTuple):
    """What is under one value of a graph, trusted and fitted to today's classes."""

    graph: Graph
    subgraph: Subgraph
    loading: Loading
    kept: set[int] | None  # the nodes that will be stand-ins, if those were asked for
    prefix: str
    libraries: dict[str, str]
    finish: Callable[[Any], Any]  # reports on the mirrors, and makes the last edits

    def build(
        self,
        arrays: Mapping[int, Any],
        advice_for: Callable[[str], str] | None = None,
        programs: Sequence[str] = (),
        source: Source | UnsetType = UNSET,
    ) -> Any:
        """Make the objects. `advice_for` is given the path of one that could not be made."""

        def explain(index: int) -> tuple[str, str]:
            where = traversal.path_of(self.graph, index, self.subgraph.start, self.prefix)
            return paths.shown(where), (advice_for or self._usual_advice)(where)

        if self.kept is None:
            builder = Builder(self.graph, self.loading, arrays)
        else:
            origin = Origin(self.libraries, self.loading.shared_cells, programs, source)
            builder = StandInBuilder(self.graph, self.loading, arrays, self.kept, origin)
        return self.finish(builder.build(self.subgraph, explain))

    def _usual_advice(self, where: str) -> str:
        return (
            f"{compare.versions_then_and_now(self.libraries)}\nSupply it with"
            f" replace={{{where!r}: value}}, or take the rest with select= or load_arrays."
        )


def plan_load(
    graph: Graph, start: Any, options: LoadOptions, libraries: dict[str, str], prefix: str = ""
) -> LoadPlan:
    """Do all of a load that needs no array. `prefix` is the path of `start`, for errors."""
    options = options.for_file(libraries)
    while True:
        # The audit may import a class that has `formerly`, or a field that a pattern supplies.
        known = _what_is_known(options)
        renamed = rename_fields(graph, options.renames, options.up_to_date)
        late = late_edits.under_new_names(renamed, options.edits, options.renames)
        subgraph = Subgraph(late.graph, start)
        loading = _audit(subgraph, options)
        if _what_is_known(options) == known:
            break
    if late.errors:
        raise late.errors[0]
    kept = nodes_to_keep(subgraph, loading) if options.stand_ins else None
    fits = compare.fits_of(subgraph, loading, kept)
    changed = {index for index, fit in fits.items() if fit.defaulted} | late.supplied
    if renamed is not graph:
        changed |= upgrades.nodes_to_upgrade(late.graph)
    outcome = Outcome()
    tied = keys.renamed_among_ties(graph, renamed)
    if changed or tied:
        followed, _, outcome = planning.follow(late.graph, changed, tied, len(options.select))
        subgraph = Subgraph(followed, start)
        loading = _audit(subgraph, options)
        kept = nodes_to_keep(subgraph, loading) if options.stand_ins else None
        fits = compare.fits_of(subgraph, loading, kept)
    loading.places = hints.decoded(libraries, hints.HELD, frozenset[str]) or ()
    missing = loading.missing if kept is None else {}
    fitted = compare.fitted(subgraph, fits, missing, prefix, loading, libraries)

    def finish(tree: Any) -> Any:
        outcome.report(options.unwanted)
        edits = late.after_build
        return late_edits.after_build(tree, edits, options.select) if edits else tree

    return LoadPlan(fitted, subgraph, loading, kept, prefix, libraries, finish)


def _what_is_known(options: LoadOptions) -> tuple[int, ...]:
    needs_classes = options.edits or options.renames.ages.listed
    given = len(options.policy.given) if HISTORIES else 0
    return len(HISTORIES), given, len(sys.modules) if needs_classes else 0


def _audit(subgraph: Subgraph, options: LoadOptions) -> Loading:
    """Judge and look up each name."""
    try:
        return resolve(subgraph, options.policy, options.renames, stand_ins=options.stand_ins)
    except UntrustedError as error:
        _check_codecs(subgraph, error, options.renames)
        raise


def _check_codecs(subgraph: Subgraph, error: UntrustedError, renames: Renames) -> None:
    """Ask for a codec, and not for trust, where a class was saved by one. A codec implies trust."""
    used = (subgraph.graph.nodes[index] for index in subgraph.order)
    classes = {renames.apply(node.cls).name for node in used if isinstance(node, nodes.Custom)}
    lacking = sorted(classes.intersection(error.names))
    if lacking:
        raise MismatchError(
            f"each of these classes was saved by a codec, and has none here:{bullets(lacking)}\n"
            "Call pyjaxckpt.register for it before loading."
        ) from None
