"""The copy of a template that a match leads to: its graph, and the arrays that it needs."""

from collections.abc import Mapping
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec import structs

from ..._arrays import views
from ..._arrays.restore import restore
from ..._arrays.targets import ArrayOptions, Target
from ..._format.graph import nodes, ordering, paths, traversal
from ..._format.graph.nodes import Graph, Ref
from ..._format.graph.values import LITERALS
from ..._io.document import OWN_FORMATS
from ..._runtime.gc_pause import usual_collection
from ..._weights.casts import Casts
from ..._weights.roles import Role
from ..decoding.build import Subgraph
from ..decoding.copying import Copier, Original
from ..decoding.plan import LoadOptions, LoadPlan, plan_load
from ..kinds.kind import Given, Loading
from ..libraries import has_role
from . import settings
from .fit import Whole
from .report import Account
from .slots import TOP, Slot


class _Placed(NamedTuple):
    """Inside a whole value, an object that is also a part of the template."""

    copy: int


class Result(NamedTuple):
    """All that is left to do once a template and a file have been found to fit."""

    graph: Graph
    originals: dict[int, Original]
    loading: Loading | None  # for the stored nodes of whole values
    targets: dict[int, Target]  # by the numbers that the graph gives them, in the file's order
    casts: Casts
    libraries: Mapping[str, str]

    def build(self, options: ArrayOptions) -> Any:
        arrays = dict(zip(self.targets, restore(list(self.targets.values()), options)))
        self.casts.report()
        views.rejoin(arrays, lambda number: self.targets[number].array.path, self.libraries)
        copier = Copier(self.graph, self.originals, self.loading, arrays)
        return copier.build(Subgraph(self.graph, self.graph.root), self._explain)

    def _explain(self, index: int) -> tuple[str, str]:
        advice = "" if index in self.originals else "Keep the template's value with skip=[path]."
        return paths.shown(traversal.path_of(self.graph, index)), advice


def plan_result(account: Account, fits: Mapping[Slot, Any], options: LoadOptions) -> Result:
    """`fits` has a `Target`, a `Given` or a `Whole` for each slot that is loaded."""
    whole = {slot: fit.stored for slot, fit in fits.items() if type(fit) is Whole}
    with usual_collection():  # since it may import libraries
        plan = _plan_whole_values(account, whole, options) if whole else None
    inside = {n: t for slot in whole for n, t in fits[slot].targets.items()}
    wanted = [(n, n, inside[n]) for n in (plan.subgraph.arrays if plan else ())]
    values: dict[Slot, Any] = {slot: fit for slot, fit in fits.items() if type(fit) is Given}
    values |= whole | _number_arrays(account, fits, wanted)
    values |= {slot: values[twin] for slot, twin in account.match.links.items()}
    graph, originals = _graph_of_result(account, values, plan)
    targets = {number: target for _, number, target in sorted(wanted, key=itemgetter(0))}
    loading = plan.loading if plan else None
    libraries = account.file.document.contents.libraries
    return Result(graph, originals, loading, targets, account.match.casts, libraries)


def _number_arrays(
    account: Account, fits: Mapping[Slot, Any], wanted: list[tuple[int, int, Target]]
) -> dict[Slot, Ref]:
    """Add to `wanted` each form in which a slot needs an array, with its old and new numbers."""
    sources = account.match.sources
    knows_sharing = account.file.document.format in OWN_FORMATS
    first = len(account.match.arrays)
    numbers: dict[tuple[Any, ...], Ref] = {}
    values = {}
    for slot, target in fits.items():
        if type(target) is not Target:
            continue
        stored = sources[slot]
        # A write to a NumPy array shows at all its paths, so one side must have shared it so.
        is_apart = target.kind == "numpy" and not (knows_sharing and target.array.kind == "numpy")
        key = (stored, slot.value if is_apart else None, *structs.astuple(target)[1:])
        if key not in numbers:
            numbers[key] = Ref(-1, first + len(numbers))
            wanted.append((stored.array, numbers[key].array, target))
        values[slot] = numbers[key]
    return values


def _plan_whole_values(
    account: Account, whole: Mapping[Slot, Ref], options: LoadOptions
) -> LoadPlan:
    """Plan them together, so that one error has all the names to trust."""
    graph = account.file.document.graph
    template = account.template
    placed = {
        visit.stored: Given(_Placed(visit.copy))
        for visit in reversed(account.pairing.visits)
        if visit.context.role is Role.WEIGHT and graph.node_of(visit.stored) is not None
        if settings.has_identity(template.template, visit.node)
    }

    def successors(number: int) -> list[int]:
        return ordering.targets(v for v in graph.nodes[number].values() if v not in placed)

    inside, _ = ordering.finish_order(ordering.targets(whole.values()), successors)
    edited = {
        number: graph.nodes[number].refill([placed.get(v, v) for v in graph.nodes[number].values()])
        for number in inside
    }
    holder = nodes.Dict([(template.spell(slot).path, stored) for slot, stored in whole.items()])
    graph = Graph(Ref(len(graph.nodes)), (*graph.with_nodes(edited).nodes, holder))
    options = options._replace(select=(), up_to_date=account.file.up_to_date)
    return plan_load(graph, graph.root, options, account.file.document.contents.libraries)


def _graph_of_result(
    account: Account, values: Mapping[Slot, Any], plan: LoadPlan | None
) -> tuple[Graph, dict[int, Original]]:
    """The stored nodes of whole values, followed by a node for each copy that has changed."""
    template = account.template.template
    copies = account.pairing.copies
    stored = list(plan.graph.nodes) if plan else []
    offset = len(stored)
    changed = _changed_copies(account, values)
    contents: dict[int, dict[int, Any]] = {number: {} for number in changed | {0}}
    for slot, value in values.items():
        contents[slot.visit.copy][slot.position] = value

    def value_for(number: int) -> Any:
        is_copied = number in changed
        return (
            Ref(offset + number) if is_copied else Given(template.live.objects[copies[number].node])
        )

    for index in plan.subgraph.order if plan else ():
        held = stored[index].values()
        is_placed = [type(value) is Given and type(value.obj) is _Placed for value in held]
        if any(is_placed):
            refs = [value_for(v.obj.copy) if yes else v for v, yes in zip(held, is_placed)]
            stored[index] = stored[index].refill(refs)
    built: list[Any] = [nodes.Skipped()] * len(copies)
    originals = {}
    root: Any = None
    for number, filling in contents.items():
        copy = copies[number]
        is_top = copy.node == TOP
        live = [template.live.root] if is_top else template.live.values_of(copy.node)
        held = [value if type(value) in LITERALS else Given(value) for value in live]
        for position, child in copy.children.items():
            if child in changed:
                held[position] = Ref(offset + child)
        for position, value in filling.items():
            held[position] = value
        if is_top:
            root = held[0]
        else:
            built[number] = template.graph.nodes[copy.node].refill(held)
            originals[offset + number] = Original(template.live.objects[copy.node], live)
    return Graph(root, (*stored, *built)), originals


def _changed_copies(account: Account, values: Mapping[Slot, Any]) -> set[int]:
    """The copies that must be new objects: those with a new value, and all that lead to one."""
    copies = account.pairing.copies
    objects = account.template.template.live.objects
    starts = {slot.visit.copy for slot in values}
    starts.update(
        slot.visit.copy for slot in account.match.lacking if slot.context.role is Role.WEIGHT
    )
    # NNX changes its objects in place, so training the result would train the template.
    starts.update(
        visit.copy
        for visit in account.pairing.visits
        if visit.context.is_skipped and visit.context.role is Role.WEIGHT
        if has_role(type(objects[visit.node]), "reference")
    )
    holders: list[list[int]] = [[] for _ in copies]
    for number, copy in enumerate(copies):
        for child in copy.children.values():
            holders[child].append(number)
    changed = ordering.with_all_holders(starts, holders.__getitem__)
    # An instance of a built-in type's subclass can be made empty only if its base is made too.
    for copy in [copies[number] for number in changed if copies[number].node != TOP]:
        node = account.template.graph.nodes[copy.node]
        if node.has_base and len(node.named()) in copy.children:
            changed.add(copy.children[len(node.named())])
    return changed
