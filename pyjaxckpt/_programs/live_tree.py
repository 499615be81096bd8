"""A tree that is being saved, and copies of it that hold tracers in the place of its arrays."""

import functools
from collections.abc import Mapping, Set
from typing import Any

import jax
import numpy as np

from .._arrays import jax_internals
from .._errors import CheckpointError
from .._format import dtypes
from .._format.graph import nodes, ordering, paths, traversal
from .._format.graph.nodes import Graph, Ref
from .._format.manifest import Array
from .._objects.decoding.build import Subgraph
from .._objects.decoding.copying import Copier, Original
from .._objects.encoding.encode import Encoded
from .._objects.encoding.template import encode_template
from .._objects.kinds.kind import Given
from .._objects.libraries import has_role
from .._weights.names import NameIndex
from .trials import Trial, Unread

_NO_TRIAL = Trial()


class LiveTree:
    """Pairs each node and array of a graph with the object that it was made from.

    As under `jax.jit`, each reference to a shared array is a value of its own. So `graph` numbers
    them apart, and `stored_numbers` has the number that each has in the file.
    """

    def __init__(self, encoded: Encoded, trial: Trial = _NO_TRIAL) -> None:
        self.encoded = encoded
        self._trial = trial
        self._kept: set[int] = set()  # the nodes that could not be copied around tracers
        self.graph, self.stored_numbers = _with_separate_arrays(encoded.graph)
        pairs = [(self.graph.root, encoded.live.root)]
        for index, node in enumerate(self.graph.nodes):
            pairs += zip(node.values(), encoded.live.values_of(index), strict=True)
        # Of each node and array. One that was skipped has the object that was left out.
        self.objects: dict[Ref, Any] = {
            value: obj
            for value, obj in pairs
            if type(value) is Ref and not (value.name or value.float)
        }
        self.objects |= {Ref(array=number): array for number, array in trial.arrays.items()}

    @functools.cached_property
    def index(self) -> NameIndex:
        return NameIndex(
            self.graph,
            lambda number: self.headers[number].kind == "scalar",
            lambda number: np.asarray(self.objects[Ref(array=number)]),
        )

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

        It reaches into closures and into classes that are not pytrees. Whatever a program changes
        in it leaves the original alone.
        """
        graph, originals = self._to_copy
        copier = _LenientCopier(graph, originals, arrays={**arrays, **self._trial.arrays})
        copier.needed = self._trial.needed
        copier.kept = self._kept
        return copier.build(
            Subgraph(graph, graph.root),
            lambda index: (paths.shown(traversal.path_of(self.graph, index)), ""),
        )

    @functools.cached_property
    def _to_copy(self) -> tuple[Graph, dict[int, Original]]:
        graph = self.graph
        live = self.encoded.live
        copied = self._nodes_to_copy() | self._trial.holders

        def to_copy(value: Any, obj: Any) -> Any:
            if type(value) is Ref and value.array >= 0:
                return value
            node = graph.node_of(value)
            if isinstance(node, nodes.Skipped):  # its arrays must not reach the file as constants
                return None if _holds_arrays(obj) else Given(obj)
            if node and value.node in self._trial.unread_nodes:
                return Given(Unread(obj))
            is_kept = _is_whole(node) and value.node not in self._trial.needed
            return value if node and value.node in copied and not is_kept else Given(obj)

        def copy_of(index: int, original: Original) -> nodes.Node:
            node = graph.nodes[index]
            values = list(map(to_copy, node.values(), original.values))
            for position, key in enumerate(node.hashed_values()):
                if type(key) is Ref and (key.array >= 0 or type(graph.node_of(key)) is nodes.Tuple):
                    values[position] = Given(original.values[position])  # a tracer has no hash
            for position in self._trial.unread_values.get(index, ()):
                values[position] = Given(Unread(original.values[position]))
            return node.refill(values)

        originals = {i: Original(live.objects[i], live.values_of(i)) for i in copied}
        refilled = {i: copy_of(i, original) for i, original in originals.items()}
        return Graph(to_copy(graph.root, live.root), graph.with_nodes(refilled).nodes), originals

    def _nodes_to_copy(self) -> set[int]:
        """Those with arrays, and the pytrees and containers in them, which a call may change."""

        def is_copied(value: Any) -> bool:
            if type(value) is not Ref or value.node < 0:
                return False
            if isinstance(self.graph.nodes[value.node], nodes.Skipped):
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

    def uncopied(self) -> set[int]:
        """The nodes with arrays that the copies so far have shared with the tree."""
        with_arrays = traversal.nodes_with_arrays(self.graph)
        return {i for i in with_arrays if i in self._kept or _is_whole(self.graph.nodes[i])}

    def skipped_weights(self) -> list[str]:
        """The paths of the skipped values that hold arrays."""
        return [
            traversal.path_of(self.graph, ref.node)
            for ref, obj in self.objects.items()
            if isinstance(self.graph.node_of(ref), nodes.Skipped) and _holds_arrays(obj)
        ]


class _LenientCopier(Copier):
    needed: Set[int]
    kept: set[int]

    def _build_whole(self, index: int) -> Any:
        try:
            return super()._build_whole(index)
        except (TypeError, ValueError, AttributeError, CheckpointError):
            if index in self.needed:
                raise
            # A hook that needs real values, as a data loader's may, must not stop the export.
            self.kept.add(index)
            return self.originals[index].obj


def _is_whole(node: nodes.Node | None) -> bool:
    """Such a value, a table for one, needs the contents of its arrays."""
    return type(node) is nodes.Codec and node.traits.in_template == "whole"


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
    return bool(encode_template(obj).arrays)
