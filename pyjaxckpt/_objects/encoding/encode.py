"""A tree of live objects to a graph: what is left out of it, and what is said if it fails."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

from ..._arrays.table import ArrayTable
from ..._errors import CheckpointError, UnsupportedError, warn
from ..._format import plain_classes
from ..._format.graph import editing, paths
from ..._format.graph.nodes import Graph
from ..._runtime.display import bullets
from ..history import SUCCESSORS
from ..kinds.stand_ins import Origin
from ..reflect import lookup
from . import refusals, skips
from .describe import Describer
from .encoder import SKIPPED, Encoder, Live, encode_with
from .records import libraries_of

_MOST_TRIALS = 5


class Encoded(NamedTuple):
    graph: Graph
    names: list[str]
    libraries: dict[str, str]
    table: ArrayTable
    unfindable: dict[str, type]  # the classes that no name leads to
    live: Live
    as_values: frozenset[str]  # the names that are values, and not only the classes of instances
    origins: Collection[Origin]  # the files that its stand-ins came from
    is_regular: bool = False  # each node is simply its object's description
    narrowed: Mapping[int, set[int]] = MappingProxyType({})  # as the encoder has it, if regular
    repeats: Graph | None = None  # an earlier graph, from which this one differs only in scalars

    @property
    def needing_rename(self) -> dict[str, type]:
        """The classes that no name leads to, and that a load cannot make again."""
        described = plain_classes.read(self.libraries)
        return {name: cls for name, cls in self.unfindable.items() if name not in described}


class Attempt(NamedTuple):
    encoded: Encoded  # in which whatever is refused has been skipped
    refusals: list[refusals.Refusal]


def encode(tree: Any, skip: Sequence[tuple[str, ...]] = ()) -> Encoded:
    """Make the graph of a tree, or raise one error with all that cannot be saved."""
    encoded, refused = attempt(tree, skip)
    if refused:
        raise _explain(tree, skip, refused)
    return encoded


def attempt(tree: Any, skip: Sequence[tuple[str, ...]] = ()) -> Attempt:
    """Make the graph of all that can be saved of a tree, without the paths in `skip`."""
    describer = Describer()
    cuts = skips.find_cuts(tree, skip, describer.describe) if skip else skips.Cuts()
    root = SKIPPED if {(), (paths.ANY_STEPS,)} & set(skip) else tree
    encoder, graph = encode_with(partial(Encoder, root, describer, cuts))
    # A cut reference is gone from every path to its holder. Follow again those that a path
    # which is not skipped leads to, unless their values cannot be saved.
    restored: set[skips.Edge] = set()
    unsavable: set[skips.Edge] = set()
    while encoder.cut_nodes and not encoder.refusals:
        needed = _needed_elsewhere(encoder, graph, skip) - unsavable
        if not needed:
            break
        fewer = cuts.without(restored | needed)
        trial, trial_graph = encode_with(partial(Encoder, root, describer, fewer))
        if trial.refusals:
            culprits = {edge for edge in needed if id(cuts.values[edge]) in trial.around_refusals}
            unsavable |= culprits or needed
        else:
            restored |= needed
            encoder = trial
            graph = trial_graph
    if not restored:
        return _result(encoder, graph, encoder.live)
    skips.warn_of_kept_text(graph, skip)
    edited, _ = skips.cut_by_path(graph, skip)
    return _result(encoder, edited.graph, _renumbered(encoder.live, edited))


def _needed_elsewhere(
    encoder: Encoder, graph: Graph, skip: Sequence[tuple[str, ...]]
) -> set[skips.Edge]:
    """The cut references that some path reaches without being skipped."""
    edited, ends = skips.cut_by_path(graph, skip)
    cuts = encoder.cut_nodes
    reached = {cuts[origin] for origin in edited.origins if origin in cuts}
    # One that the graph's own paths do not lead to stays cut: it may hold a secret.
    return reached & {cuts[end] for end in ends if end in cuts}


def _renumbered(live: Live, edited: editing.Edited) -> Live:
    origins = edited.origins
    objects = [live.objects[origin] if origin >= 0 else None for origin in origins]
    return Live(live.root, objects, lambda i: live.values_of(origins[i]) if origins[i] >= 0 else [])


def _result(encoder: Encoder, graph: Graph, live: Live) -> Attempt:
    saving = encoder.describer.saving
    names = sorted(encoder.names_in(graph))
    unfindable = {n: saving.namer.unfindable[n] for n in names if n in saving.namer.unfindable}
    libraries = libraries_of(graph, names, live.objects, encoder.table.values, saving)
    is_regular = encoder.is_regular and live is encoder.live
    encoded = Encoded(
        graph,
        names,
        libraries,
        encoder.table,
        unfindable,
        live,
        frozenset(encoder.names_of_values()),
        saving.origins,
        is_regular,
        encoder.narrowed,
    )
    return Attempt(encoded, list(encoder.refusals))


def superseded(names: list[str]) -> dict[str, str]:
    """The names that `formerly` gives to another object, each with that object's own name."""
    return {
        name: lookup.plain_name(SUCCESSORS[name])
        for name in names
        if name in SUCCESSORS and SUCCESSORS[name] is not lookup.find(name)
    }


def refuse_superseded(names: list[str]) -> None:
    taken = [f"{name} would load as {new}" for name, new in superseded(names).items()]
    if taken:
        raise UnsupportedError(
            f"`formerly` has given these names to other classes or functions:{bullets(taken)}\n"
            "Give what you are saving a name of its own, or take the name out of `formerly`."
        )


def warn_of_names(encoded: Encoded) -> None:
    """Warn of the names that a plain load will not find."""
    unfindable = encoded.needing_rename
    if unfindable:
        lines = (_why_unfindable(name, cls) for name, cls in unfindable.items())
        warn(
            "no global holds these classes, so loading will need rename={name: class}. To avoid"
            " that, define or assign each at the top level of a module, or save with"
            f" source=True:{bullets(lines)}"
        )


def _why_unfindable(name: str, cls: type) -> str:
    current = lookup.find(lookup.plain_name(cls))
    is_redefined = lookup.is_class(current) and lookup.plain_name(current) == lookup.plain_name(cls)
    return f"{name}, which has been defined again with other code" if is_redefined else name


def _explain(
    tree: Any, skip: Sequence[tuple[str, ...]], refused: list[refusals.Refusal]
) -> UnsupportedError:
    """The error for a failed attempt. It offers a `skip` only after a trial shows that it works."""
    found = list(refused)
    wanted = dict.fromkeys(map(paths.join, skip))
    for _ in range(_MOST_TRIALS):
        additions = [refusal.to_skip for refusal in refused]
        if not all(additions):
            break
        wanted.update(dict.fromkeys(filter(None, additions)))
        try:
            refused = attempt(tree, paths.parse_all(wanted, "skip")).refusals
        except CheckpointError:
            break
        if not refused:
            return refusals.error(found, list(wanted), is_complete=True)
        found += refused
    return refusals.error(found, [], is_complete=len(found) < refusals.MOST)
