"""A tree that is being saved, and copies of it that hold tracers in the place of its arrays."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .._arrays import jax_internals
from .._errors import CheckpointError, UnsupportedError
from .._format import dtypes
from .._format.graph import nodes, ordering, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._format.manifest import Array
from .._objects.decoding.build import Subgraph
from .._objects.decoding.compare import fit_to_program
from .._objects.decoding.renames import Renames
from .._objects.decoding.resolve import resolve
from .._objects.decoding.stand_in_builder import StandInBuilder, nodes_to_keep
from .._objects.encoding.describe import Describer
from .._objects.encoding.encode import Encoded
from .._objects.encoding.live_paths import ARRAY_LIKES
from .._objects.kinds.kind import Given
from .._objects.kinds.stand_ins import StandIn
from .._objects.libraries import has_role
from .._objects.reflect.contents import SCALARS
from .._objects.trust.policy import Policy


class LiveTree:
    """Pairs each node, name and array of a graph with the object that it was made from.

    As under `jax.jit`, each reference to a shared array is a value of its own. So `graph` numbers
    them apart, and `stored_numbers` has the number that each has in the file.
    """

    def __init__(self, tree: Any, encoded: Encoded) -> None:
        self.encoded = encoded
        self.graph, self.stored_numbers = _with_separate_arrays(encoded.graph)
        self.objects: dict[Ref, Any] = {}
        describer, pending = Describer(), [(self.graph.root, tree)]
        while pending:
            value, obj = pending.pop()
            if type(value) is not Ref or value.float or value in self.objects:
                continue
            self.objects[value] = obj
            node = self.graph.node_of(value)
            if node is not None and node.values():
                live = describer.describe(obj)
                if type(live) is not type(node):  # the encoder fell back on the class's hooks
                    live = describer.by_hooks(obj)
                pending += zip(node.values(), live.values(), strict=True)  # type: ignore[union-attr]

    @functools.cached_property
    def paths(self) -> dict[int, str]:
        return traversal.array_paths(self.graph, self.graph.root)

    @functools.cached_property
    def headers(self) -> list[Array]:
        stored = self.encoded.table.records()[0]
        return [stored[number] for number in self.stored_numbers]

    def array_types(self) -> dict[int, jax.ShapeDtypeStruct]:
        """The arrays that JAX can trace, typed as they are in memory and with no sharding."""
        arrays = {ref.array: obj for ref, obj in self.objects.items() if ref.array >= 0}
        in_file_order = sorted(arrays, key=lambda index: (self.stored_numbers[index], index))
        return {index: self._type_of(index, arrays[index]) for index in in_file_order}

    def _type_of(self, index: int, array: Any) -> jax.ShapeDtypeStruct:
        header = self.headers[index]
        if header.prng:
            wrap = functools.partial(jax.random.wrap_key_data, impl=header.prng)
            keys = jax.eval_shape(wrap, jax.ShapeDtypeStruct(header.shape, np.uint32))
            return jax.ShapeDtypeStruct(keys.shape, keys.dtype)
        native = dtypes.numpy_dtype(dtypes.name_of(array.dtype) or header.dtype)
        dtype = jax.dtypes.canonicalize_dtype(native)
        return jax.ShapeDtypeStruct(header.shape, dtype, weak_type=header.weak)

    def with_arrays(self, arrays: Mapping[int, Any]) -> Any:
        """A copy of the tree with other arrays. Static data that holds no array is not copied.

        The loader makes it, so it keeps sharing and cycles, and reaches into closures and into
        classes that are not pytrees. Whatever a program changes in it leaves the original alone.
        """
        graph = self._graph_to_copy()
        subgraph = Subgraph(graph, graph.root)
        real = [i for i in subgraph.order if not isinstance(self.objects[Ref(i)], StandIn)]
        # These are the program's own live objects. A stand-in's names still get no trust.
        names = {graph.nodes[index].own_name for index in real} - {""}
        loading = resolve(subgraph, Policy(names), Renames(self.encoded.unfindable), stand_ins=True)
        kept = nodes_to_keep(subgraph, loading)
        graph = fit_to_program(subgraph, "", loading, {}, kept)
        copier = _Copier(graph, loading, arrays, kept, {})
        copier.originals = self.objects
        return copier.build(subgraph, lambda i: (paths.shown(traversal.path_of(self.graph, i)), ""))

    def _graph_to_copy(self) -> Graph:
        graph, copied = self.graph, self._nodes_to_copy()

        def to_copy(value: Any) -> Any:
            if type(value) is not Ref or value.float or value.array >= 0:
                return value
            node, obj = graph.node_of(value), self.objects[value]
            if isinstance(node, nodes.Skipped):  # its arrays must not reach the file as constants
                return value if _holds_arrays(obj) else Given(obj)
            # Such a value, a table for one, needs the contents of its arrays.
            is_whole = type(node) is nodes.Codec and node.traits.in_template == "whole"
            return value if value.node in copied and not is_whole else Given(obj)

        refilled = {
            index: graph.nodes[index].refill(list(map(to_copy, graph.nodes[index].values())))
            for index in copied
        }
        return Graph(to_copy(graph.root), graph.with_nodes(refilled).nodes)

    def _nodes_to_copy(self) -> set[int]:
        """Those with arrays, and the pytrees and containers in them, which a call may change."""

        def is_copied(value: Any) -> bool:
            if type(value) is not Ref or value.node < 0:
                return False
            cls = type(self.objects[value])
            is_container = self.graph.nodes[value.node].traits.role == "container"
            return is_container or jax_internals.is_pytree_node(cls) or has_role(cls, "call_state")

        def children(index: int) -> list[int]:
            node = self.graph.nodes[index]
            static = node.static_positions()
            return [v.node for i, v in enumerate(node.values()) if i not in static and is_copied(v)]

        starts = ordering.targets(list(filter(is_copied, [self.graph.root])))
        with_arrays = traversal.nodes_with_arrays(self.graph)
        return set(ordering.finish_order([*starts, *with_arrays], children)[0])

    def skipped_weights(self) -> list[str]:
        """The paths of the skipped values that hold arrays."""
        return [
            traversal.path_of(self.graph, ref.node)
            for ref, obj in self.objects.items()
            if isinstance(self.graph.node_of(ref), nodes.Skipped) and _holds_arrays(obj)
        ]


class _Copier(StandInBuilder):
    originals: Mapping[Ref, Any]

    def _build_whole(self, index: int) -> Any:
        try:
            return super()._build_whole(index)
        except (TypeError, ValueError, AttributeError, CheckpointError):
            # A hook that needs real values, as a data loader's may, must not stop the export.
            return self.originals[Ref(index)]


def _with_separate_arrays(graph: Graph) -> tuple[Graph, list[int]]:
    """A graph in which no array has two references, and the old number of each of its arrays."""
    old_numbers: list[int] = []

    def separate(value: Any) -> Any:
        if type(value) is not Ref or value.array < 0:
            return value
        old_numbers.append(value.array)
        return Ref(array=len(old_numbers) - 1)

    root = separate(graph.root)
    refilled = tuple(node.refill(list(map(separate, node.values()))) for node in graph.nodes)
    return Graph(root, refilled), old_numbers


def _holds_arrays(obj: Any) -> bool:
    describer, pending, seen = Describer(), [obj], {id(obj)}
    for held in pending:
        if isinstance(held, ARRAY_LIKES):
            return True
        with contextlib.suppress(UnsupportedError):
            node = None if type(held) in SCALARS else describer.describe(held)
            for child in node.values() if isinstance(node, nodes.Node) else ():
                if id(child) not in seen:
                    seen.add(id(child))
                    pending.append(child)
    return False
