"""Put a node that is computed from the upgraded model in the place of each mirror of it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from ...._format.graph import ordering, paths, traversal
from ...._format.graph.nodes import Graph, Node, Ref
from ...kinds import upgrades
from ...kinds.boxes import is_array
from ...libraries import MIRRORS, NNX
from ..build import computed, is_computed
from . import following, holders, keys, places, twins
from .following import Entry, Outcome, Site, UnknownError
from .twins import Twin

_Follow = Callable[[Any, Sequence[Entry], Site], tuple[Any, list[str]]]
_MOST_STEPS_COMPARED = 16


class Followed(NamedTuple):
    graph: Graph
    computed: set[int]
    outcome: Outcome


def follow(graph: Graph, changed: set[int], renamed: set[int], selected: int) -> Followed:
    """`changed` has the instances that gain a field or need an upgrade.

    `renamed` has further ones for which an NNX `State` must be made again. The first `selected`
    steps of each path are the caller's choice, and say nothing of its use.
    """
    return _Planner(graph, changed, renamed, selected).plan()


class _Planner:
    def __init__(self, graph: Graph, changed: set[int], renamed: set[int], selected: int) -> None:
        self._renamed = renamed
        self._graph = graph
        self._index = traversal.Index(graph)
        self._places = places.find_places(graph)
        self._changed = changed & self._places.paths.keys()
        self._outcome = Outcome()
        self._edited: dict[int, Node] = {}
        self._added: list[Any] = []
        self._sites = dict(self._places.sites)
        for number in self._changed - self._sites.keys():
            state = places.path_of_unknown_state(self._places.paths[number], selected)
            if state is not None:
                self._sites[number] = Site(state)
        # Models by their class and the end of their path, which a mirror's path repeats.
        self._models: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
        for number in sorted(self._changed - self._sites.keys()):
            for ending in self._endings(number):
                self._models[ending].append(number)

    def plan(self) -> Followed:
        for number, path in self._places.paths.items():  # each holder comes before its values
            node = self._graph.nodes[number]
            is_state = node.own_name in MIRRORS
            if not (is_state or number in self._changed) or self._is_inside_computed(number):
                continue
            if is_state:
                self._plan_state(number)
            elif number in self._sites:
                self._plan_mirror(number)
            elif places.is_named_as_a_copy(path):
                self._plan_copy(number)
            if number not in self._edited and number in self._around_states:
                wrap = functools.partial(holders.following, path=path, outcome=self._outcome)
                self._edited[number] = upgrades.with_steps_wrapped(node, wrap)
        graph = Graph(self._graph.root, (*self._graph.with_nodes(self._edited).nodes, *self._added))
        mirrors = {number for number, node in self._edited.items() if is_computed(node)}
        return Followed(graph, mirrors, self._outcome)

    def _holders_of(self, number: int) -> list[int]:
        found = []
        while number in self._places.holders:
            number = self._places.holders[number]
            found.append(number)
        return found

    def _is_inside_computed(self, number: int) -> bool:
        return any(is_computed(self._edited.get(n)) for n in self._holders_of(number))

    @functools.cached_property
    def _around_states(self) -> set[int]:
        node_of = self._graph.node_of
        return traversal.nodes_that_reach(self._graph, lambda v: places.is_state(node_of(v)))

    @functools.cached_property
    def _around_changes(self) -> set[int]:
        changed = self._changed | self._renamed
        reach = traversal.nodes_that_reach(
            self._graph, lambda v: type(v) is Ref and v.node in changed
        )
        return reach | changed

    def _endings(self, number: int) -> list[tuple[str, ...]]:
        steps = paths.words(self._places.paths[number])[-_MOST_STEPS_COMPARED:]
        name = self._graph.nodes[number].own_name
        return [(name, *steps[start:]) for start in range(len(steps) + 1)]

    def _twins_of(self, number: int) -> list[Twin]:
        excluded = {number, *self._holders_of(number)}
        for ending in self._endings(number):
            models = (Ref(model) for model in self._models.get(ending, ()) if model not in excluded)
            found = (twins.of_same_classes(self._index, Ref(number), model) for model in models)
            if matches := [twin for twin in found if twin]:
                return matches
        return []

    def _plan_mirror(self, number: int) -> None:
        found = self._twins_of(number)
        if not found and number not in self._places.sites:
            return  # its path alone was suspect
        site = self._sites[number]
        if not found:  # the model is in another file, so the mirror is upgraded in its place
            itself = twins.of_same_classes(self._index, Ref(number), Ref(number))
            assert itself is not None
            found = [Twin(self._copy_of(number), itself.entries)]
            site = site._replace(is_moment=site.is_moment and not site.is_factored)
        self._compute(number, found, site, following.mirror_for)

    def _plan_state(self, number: int) -> None:
        excluded = set(self._holders_of(number))
        models = (n for n in self._places.paths if n not in excluded and n not in self._sites)
        objects = (Ref(n) for n in models if keys.is_model(self._graph.nodes[n]))
        found = [twin for m in objects if (twin := twins.of_state(self._index, Ref(number), m))]
        # Another library's object may have attributes of the same names.
        own = [t for t in found if NNX.DATA_FLAGS in self._index.table_of(t.model)]
        found = own or found
        if any(twin.model.node in self._around_changes for twin in found):
            site = self._sites.get(number) or Site(self._places.paths[number])
            self._compute(number, found, site, following.state_for)

    def _plan_copy(self, number: int) -> None:
        """A copy of the arrays alone, as a moving average is, gets None for each new setting."""
        for twin in self._twins_of(number):
            settings = [e for e in twin.entries if not self._index.is_array(e.held)]
            is_filtered = any(self._is_setting(entry.weight) for entry in settings)
            if is_filtered and all(entry.held is None for entry in settings):
                self._edited[number] = computed(_only_arrays, self._copy_of(number))
                return

    def _is_setting(self, value: Any) -> bool:
        if value is None or self._index.is_array(value):
            return False
        return not traversal.arrays_inside(self._graph, ordering.targets([value]))

    def _copy_of(self, number: int) -> Ref:
        self._added.append(self._graph.nodes[number])
        return Ref(len(self._graph.nodes) + len(self._added) - 1)

    def _compute(self, number: int, found: list[Twin], site: Site, follow: _Follow) -> None:
        values: list[Any] = []
        for twin in found:
            values += [twin.model, *itertools.chain.from_iterable(twin.entries)]
        sizes = [len(twin.entries) for twin in found]
        where = [self._places.paths.get(twin.model.node, "") for twin in found]
        make = functools.partial(_make, follow, site, self._outcome, list(zip(where, sizes)))
        self._edited[number] = computed(make, *values)


def _only_arrays(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf if is_array(leaf) else None, tree)


def _make(
    follow: _Follow, site: Site, outcome: Outcome, models: list[tuple[str, int]], *values: Any
) -> Any:
    """Build one mirror. `values` has each model that it may stand for, and then its entries."""
    rest = iter(values)
    width = len(Entry._fields)
    built = [
        (path, next(rest), [Entry(*itertools.islice(rest, width)) for _ in range(size)])
        for path, size in models
    ]
    fitting = [twin for twin in built if following.have_same_shapes(twin[2])] or built
    try:
        results = [follow(model, entries, site) for _, model, entries in fitting]
        if len({(_shapes_of(mirror), *restarted) for mirror, restarted in results}) > 1:
            raise UnknownError("it fits several models, which have changed in different ways")
    except UnknownError as error:
        outcome.unknown.setdefault(site.state, str(error))
        return None
    mirror, restarted = results[0]
    outcome.restarted.update((paths.extend(fitting[0][0], name), None) for name in restarted)
    return mirror


def _shapes_of(tree: Any) -> tuple[Any, ...]:
    leaves = jax.tree.leaves_with_path(tree)
    return tuple((following.name_of(path), getattr(leaf, "shape", None)) for path, leaf in leaves)
