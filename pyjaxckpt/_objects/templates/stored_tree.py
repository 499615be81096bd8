"""The file as a template meets it: with fields under today's names, and with upgrades run."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from ..._arrays.targets import ArrayOptions
from ..._errors import MismatchError
from ..._format.graph import nodes, ordering, traversal
from ..._format.graph.nodes import Graph, Node, Ref
from ..._io.document import Document
from ..._weights.names import DocumentIndex, NameIndex
from ..decoding import upgraded_holder
from ..decoding.decode import read_arrays
from ..decoding.field_changes import rename_fields
from ..decoding.mirrors import keys, planning
from ..decoding.plan import LoadOptions, plan_load
from ..encoding.encode import attempt
from ..encoding.live_document import document_of
from ..kinds import upgrades
from ..trust.policy import Policy


class StoredTree(NamedTuple):
    document: Document  # with the file's own field names, from which `load` would begin
    whole: NameIndex  # with today's
    selected: NameIndex  # the part of that which the template stands for
    prefix: str  # the path of that part
    outdated: set[int]  # the nodes in it that need an upgrade
    up_to_date: Container[int] = ()  # those that have had one, and those that upgrades have made
    holder: upgraded_holder.Holder | None = None  # of the selected part, if it needs an upgrade


def stored_tree(document: Document, options: LoadOptions) -> StoredTree:
    # As in `load`, `select` uses the file's own field names.
    part, prefix = DocumentIndex(document).subtree(options.select)
    document = document.edited(graph=Graph(document.graph.root, part.graph.nodes))
    graph = rename_fields(document.graph, options.renames)
    if graph is document.graph:
        return _indexed(document, graph, part, prefix, set())
    plain = ((n, upgrades.without_mark(node)) for n, node in enumerate(graph.nodes))
    marked = {n: node for n, node in plain if node is not graph.nodes[n]}
    holder = upgraded_holder.find(document.graph, graph, options.select)
    tied = keys.renamed_among_ties(document.graph, graph)
    outdated = {holder.node} if holder else set()
    if (marked or tied) and not holder:
        changed = upgrades.nodes_to_upgrade(graph)
        mirrors = planning.follow(graph, changed, tied, len(options.select)).computed
        outdated = _nodes_under(graph, part.graph.root, mirrors) & {*marked, *mirrors}
    stored = _indexed(document, graph.with_nodes(marked), part, prefix, outdated)
    return stored._replace(holder=holder)


def _nodes_under(graph: Graph, start: Any, mirrors: set[int]) -> set[int]:
    """A mirror counts as one node, whatever is inside it."""

    def successors(number: int) -> list[int]:
        return [] if number in mirrors else ordering.targets(graph.nodes[number].values())

    return set(ordering.finish_order(ordering.targets([start]), successors)[0])


def _indexed(
    document: Document, graph: Graph, part: NameIndex, prefix: str, outdated: set[int]
) -> StoredTree:
    whole = DocumentIndex(document.edited(graph=graph))
    selected = document.edited(
        graph=Graph(part.graph.root, graph.nodes), names_by_value=part.names_by_value
    )
    return StoredTree(
        document, whole, DocumentIndex(selected) if prefix else whole, prefix, outdated
    )


def upgraded(
    stored: StoredTree, due: Sequence[int], options: LoadOptions, trust: list[Any]
) -> StoredTree:
    """Put what `load` makes of some nodes in their place.

    An upgrade takes built values, so those nodes are loaded, and then encoded again.
    """
    document = stored.document
    objects, arrays = _load(document, due, options, trust)
    encoded = attempt(objects).encoded
    new = document_of(encoded)
    # An array that an upgrade has passed on is read again from the file, where the template asks.
    stored_numbers = {id(array): number for number, array in arrays.items()}
    array_numbers = [
        stored_numbers.get(id(array), len(document.arrays) + number)
        for number, array in enumerate(encoded.table.values)
    ]
    starts = [start.node for start in new.graph.nodes[0].values()]
    node_numbers = dict(zip(starts, due))

    def moved(value: Any) -> Any:
        if type(value) is Ref and value.node >= 0:
            return Ref(node_numbers.get(value.node, len(document.graph.nodes) + value.node))
        is_array = type(value) is Ref and value.array >= 0
        return Ref(array=array_numbers[value.array]) if is_array else value

    added = [node.refill(list(map(moved, node.values()))) for node in new.graph.nodes]
    replaced = {number: added[start] for start, number in zip(starts, due)}
    joined = _with_arrays_of(new, document).edited(graph=_spliced(document.graph, replaced, added))
    graph = _spliced(stored.whole.graph, replaced, added)
    up_to_date = {*due, *range(len(document.graph.nodes), len(graph.nodes))}
    part = stored.selected
    if stored.holder:
        try:
            part, _ = DocumentIndex(joined.edited(graph=graph)).subtree(stored.holder.steps)
        except MismatchError:
            raise upgraded_holder.moved_away(stored.holder) from None
        graph = Graph(graph.root, part.graph.nodes)
    result = _indexed(joined, graph, part, stored.prefix, set())
    return result._replace(up_to_date=up_to_date)


def _load(
    document: Document, due: Sequence[int], options: LoadOptions, trust: list[Any]
) -> tuple[list[Any], dict[int, Any]]:
    old = document.graph
    paths = {ref.node: path for ref, path in traversal.first_visits(old, old.root)}
    holder = nodes.Dict([(paths[number], Ref(number)) for number in due])
    graph = Graph(old.root, (*old.nodes, holder))
    # The template supplies the classes, so those that are inside these nodes may be missing.
    as_saved = ArrayOptions(progress=options.arrays.progress)
    options = options._replace(policy=Policy(trust), arrays=as_saved, stand_ins=True)
    plan = plan_load(graph, Ref(len(old.nodes)), options, document.contents.libraries)
    arrays = read_arrays(document, plan, options)
    built = plan.build(arrays, lambda _: "Mend its upgrade, or name its path in skip.")
    return list(built.values()), arrays


def _with_arrays_of(new: Document, old: Document) -> Document:
    shardings = old.contents.shardings
    arrays = [
        array.with_header(sharding=len(shardings) + array.header.sharding)
        if array.header.sharding >= 0
        else array
        for array in new.arrays
    ]
    contents = structs.replace(old.contents, shardings=shardings + new.contents.shardings)
    return old.edited(contents=contents, arrays=[*old.arrays, *arrays])


def _spliced(graph: Graph, replaced: Mapping[int, Node], added: list[Any]) -> Graph:
    return Graph(graph.root, (*graph.with_nodes(replaced).nodes, *added))
