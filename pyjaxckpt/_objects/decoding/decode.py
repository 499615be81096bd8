"""A document to live objects: edit its graph, plan the load, read the arrays and build."""

import dataclasses
from typing import Any

from ..._arrays.restore import restore
from ..._arrays.targets import TargetChooser
from ..._format.graph import nodes, traversal
from ..._format.graph.nodes import Graph
from ..._io.document import Document
from ..._weights import casts
from ..._weights.lazy_array import lazy
from ..._weights.names import DocumentIndex
from . import edits, sharding_trees, upgraded_holder
from .field_changes import rename_fields
from .plan import LoadOptions, LoadPlan, plan_load


def load_tree(document: Document, options: LoadOptions, replace: edits.Replace = None) -> Any:
    """Build the selected subtree. The document is not changed."""
    programs = [program.name for program in document.graph.programs]
    if replace:
        edited, given = edits.replace(DocumentIndex(document), replace)
        document = document.edited(graph=edited)
        options = options._replace(edits=given)
    # Paths use the file's own field names, so fields are renamed after they are looked up.
    index, prefix = DocumentIndex(document).subtree(options.select)
    holder = _holder_of_selection(document, options)
    if holder:
        options = options._replace(select=options.select[: holder.depth])
        index, prefix = DocumentIndex(document).subtree(options.select)
    graph = Graph(document.graph.root, index.graph.nodes)
    plan = plan_load(graph, index.graph.root, options, document.contents.libraries, prefix)
    tree = plan.build(read_arrays(document, plan, options), programs=programs)
    return upgraded_holder.part_of(tree, holder) if holder else tree


def _holder_of_selection(document: Document, options: LoadOptions) -> upgraded_holder.Holder | None:
    if not options.select:
        return None
    renames = options.for_file(document.contents.libraries).renames
    renamed = rename_fields(document.graph, renames)
    return upgraded_holder.find(document.graph, renamed, options.select)


def read_arrays(document: Document, plan: LoadPlan, options: LoadOptions) -> dict[int, Any]:
    """The arrays that a plan needs, by their numbers."""
    graph = plan.subgraph.graph
    wanted = plan.subgraph.arrays
    rule = sharding_trees.as_function(options.arrays.sharding, document, graph, plan.subgraph.start)
    given = dataclasses.replace(options.arrays, sharding=rule)
    cast = set() if given.dtype is None else casts.castable(document.headers, document.graph)
    lazy_arrays = {}
    if given.arrays == "lazy":
        assert options.handle is not None
        built = (i for i in plan.subgraph.order if i not in (plan.kept or ()))
        wanted = wanted & traversal.arrays_inside(
            graph, (i for i in built if _needs_values(graph.nodes[i]))
        )
        for number in plan.subgraph.arrays - wanted:
            array = lazy(document.arrays[number], options.handle)
            lazy_arrays[number] = array.astype(given.dtype) if number in cast else array
        given = dataclasses.replace(given, arrays="saved")
    chooser = TargetChooser(document.contents.shardings, given)
    order = sorted(wanted)
    targets = [chooser.target(document.arrays[n], may_cast=n in cast) for n in order]
    return dict(zip(order, restore(targets, given))) | lazy_arrays


def _needs_values(node: nodes.Node) -> bool:
    """Whether building a node may compute with its arrays, which then cannot be lazy."""
    if isinstance(node, nodes.Codec):
        return not node.is_function
    return isinstance(node, nodes.Custom) or node.needs_setstate
