"""A document to live objects: edit its graph, plan the load, read the arrays and build."""

import dataclasses
from typing import Any

from ..._arrays import views
from ..._arrays.restore import restore
from ..._arrays.targets import TargetChooser
from ..._errors import MismatchError, UntrustedError, warn
from ..._format import fingerprints
from ..._format.graph import nodes, traversal
from ..._format.graph.nodes import Graph
from ..._io.document import Document
from ..._weights import casts
from ..._weights.lazy_array import lazy
from ..._weights.names import DocumentIndex
from ..code.reach import NestedFunction
from ..kinds.functions import closures
from ..libraries import is_own
from ..reflect import lookup
from ..reflect.private_names import is_private
from . import code_changes, edits, sharding_trees, upgraded_holder
from .explanations import ways_without_code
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
    whole = (
        options.handle.file().index if options.handle and not replace else DocumentIndex(document)
    )
    index, prefix = whole.subtree(options.select)
    holder = _holder_of_selection(document, options)
    if holder:
        options = options._replace(select=options.select[: holder.depth])
        index, prefix = whole.subtree(options.select)
    graph = Graph(document.graph.root, index.graph.nodes)
    try:
        plan = plan_load(graph, index.graph.root, options, document.contents.libraries, prefix)
    except (MismatchError, UntrustedError) as error:
        ways = ways_without_code(document, options.for_file(document.contents.libraries).renames)
        error.args = ("\n".join([str(error), *ways]),)
        raise
    arrays = read_arrays(document, plan, options)
    tree = plan.build(arrays, programs=programs, source=document.graph.source)
    _warn_of_changed_code(document, plan, options)
    return upgraded_holder.part_of(tree, holder) if holder else tree


def _warn_of_changed_code(document: Document, plan: LoadPlan, options: LoadOptions) -> None:
    contents = document.contents
    if fingerprints.KEY not in contents.libraries:
        return
    loading = plan.loading
    sites = {
        name
        for name, site in loading.sites.items()
        if is_own(site.module) and not is_private(site.module)
    }
    stored = (plan.graph.nodes[index] for index in (plan.subgraph.order if sites else ()))
    distinct = {
        (n.site, n.fingerprint): n for n in stored if type(n) is nodes.Closure and n.site in sites
    }
    codes = ((node, closures.code_of(node, loading)) for node in distinct.values())
    nested = [
        NestedFunction(n, code, loading.sites[n.site].module_globals) for n, code in codes if code
    ]
    renames = options.for_file(contents.libraries).renames
    has_source = bool(document.graph.source)
    # Stored source is the very code that was saved.
    found = (
        (name, value) for name, value in loading.objects.items() if name not in loading.missing
    )
    named = {name: value for name, value in found if not is_private(lookup.home_of(value))}
    warning = code_changes.warning(contents, renames, named, nested, has_source)
    if warning:
        warn(warning)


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
    arrays = dict(zip(order, restore(targets, given)))
    views.rejoin(arrays, lambda n: document.headers[n].path, document.contents.libraries)
    return arrays | lazy_arrays


def _needs_values(node: nodes.Node) -> bool:
    """Whether building a node may compute with its arrays, which then cannot be lazy."""
    if isinstance(node, nodes.Codec):
        return not node.is_function
    return isinstance(node, nodes.Custom) or node.needs_setstate
