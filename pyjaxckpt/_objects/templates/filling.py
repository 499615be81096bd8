"""Fill the leaves of a template with the values that a document has at the same paths."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from msgspec import structs

from ..._arrays import jax_internals
from ..._arrays.dtype_kinds import is_key
from ..._arrays.restore import restore
from ..._arrays.targets import Target, TargetChooser, abstract, with_devices
from ..._format import dtypes
from ..._format.graph import nodes, paths, patterns, traversal
from ..._format.graph.nodes import Ref
from ..._format.manifest import Array
from ..._io.document import Document, document_of
from ..._io.opened import ForeignFile, Opened
from ..._weights.lazy_array import LazyArray
from ..._weights.table import Table
from ..decoding.build import Builder, Subgraph
from ..decoding.decode import LoadOptions, audit, decode
from ..decoding.field_changes import rename_fields
from ..kinds import enums
from ..kinds.kind import Loading
from ..trust.policy import Policy
from .matching import Matching
from .pairing import Pairing, Slot
from .report import FillOptions, account_for
from .stored_leaves import SCALARS, is_stored_scalar, stored_scalar


def fill(opened: Opened, like: Any, fill_options: FillOptions, options: LoadOptions) -> Any:
    """Return a copy of the template with the file's leaves. Neither is changed."""
    document, table = document_of(opened), Table(fill_options.table)
    steps, start = patterns.find_one(
        traversal.Index(document.graph), document.graph.root, options.select
    )
    options = options.for_file(document.contents.libraries)
    renamed = rename_fields(document.graph, options.renames, runs_upgrades=False)
    document = document._replace(graph=renamed)
    pairing = Pairing(document.graph, like, follows_every_path=bool(table.rules))
    for pattern in fill_options.skip:
        pairing.skip(start, pattern, options.select)
    graph = pairing.pair(start)
    matching = Matching(pairing, document, paths.join(steps), options.arrays.float_name)
    matching.run(table)
    filler = _Filler(
        document._replace(arrays=matching.arrays), options, isinstance(opened, ForeignFile)
    )
    report = account_for(opened, pairing, matching, filler.match, fill_options, paths.join(steps))
    filler.build_whole_values()
    filler.read_arrays()
    matching.importer.casts.report()
    # The template's classes are the caller's own choice.
    loading = Loading(graph, Policy(list(pairing.classes.values())))
    loading.objects.update(pairing.classes)
    builder = Builder(graph, loading, {})
    filled = builder.build(Subgraph(graph, graph.root), lambda _: ("the template", "Try load."))
    if fill_options.report:
        fill_options.report(report)
    return filled


class _Filler:
    """Checks each slot against the file, and then gives it its value."""

    def __init__(self, document: Document, options: LoadOptions, is_foreign: bool) -> None:
        self._is_foreign = is_foreign
        self._document, self._graph, self._options = document, document.graph, options
        self._chooser = TargetChooser(document.contents.shardings, options.arrays)
        self._is_casting = options.arrays.dtype is not None
        self._targets: dict[tuple[Any, ...], tuple[Target, list[Slot]]] = {}
        self._whole: list[Slot] = []  # values such as dates and sets, which are built as in `load`

    def match(self, slot: Slot) -> tuple[str, str] | None:
        """The kind of misfit and its reason, if the file's value cannot fill the slot."""
        stored, like = slot.stored, slot.like
        node = self._graph.node_of(stored)
        if type(stored) is Ref and stored.array >= 0 and slot.node is None:
            return self._match_array(slot, stored.array)
        if is_stored_scalar(self._graph, stored):
            return self._match_scalar(slot, stored_scalar(self._graph, stored))
        if type(node) is not type(slot.node) or _form(node) != _form(slot.node):
            if isinstance(node, nodes.Codec) and node.record.is_boxed_array:
                slot.stored, slot.node = node.values()[0], None
                return self.match(slot)
            return "retyped", f"{_form(node)} in the file, {type(like).__name__} in the template"
        if not isinstance(node, nodes.Enum):
            self._whole.append(slot)
            return None
        gone = set(node.members) - set(type(like).__members__)
        if gone:
            return "retyped", f"the template's enum has no member {min(gone)}"
        slot.filled.obj = enums.member_of(node, type(like))
        return None

    def _match_scalar(self, slot: Slot, value: Any) -> tuple[str, str] | None:
        like = slot.like
        # jit and eval_shape turn Python numbers into arrays, such as a step counter.
        is_traced_number = getattr(like, "shape", None) == () and _is_same_kind(value, like.dtype)
        if type(value) is not type(like) and not is_traced_number:
            return "retyped", f"{type(value).__name__} in the file, {_shown(like)} in the template"
        slot.filled.obj = value
        return None

    def _match_array(self, slot: Slot, index: int) -> tuple[str, str] | None:
        source, like = self._document.arrays[index], slot.like
        if source.problem:
            return "unreadable", source.problem
        if self._is_foreign and source.header.dtype == "uint32" and _is_key(like):
            # Other formats hold only the integers behind a key.
            source = source.with_header(kind="key", prng=jax_internals.prng_name(like.dtype))
        array = source.header
        if _is_plainly_alike(array, like) and not self._is_casting:  # the commonest case by far
            self._want(index, Target(source, "jax", array.dtype), slot)
            return None
        kind = "key" if array.kind == "key" else "jax"
        target = Target(source, kind, self._chooser.dtype_for(array))
        stored = abstract(target)
        both = f"{_shown(stored)} in the file, {_shown(like)} in the template"
        if type(like) in SCALARS:
            if stored.shape or not _is_same_kind(like, stored.dtype):
                return "reshaped" if stored.shape else "retyped", both
            target = structs.replace(target, kind=array.kind)
        elif stored.shape != like.shape:
            return "reshaped", both
        elif stored.dtype.name != like.dtype.name and not (
            self._is_casting and all(dtypes.is_floating(x.dtype.name) for x in (stored, like))
        ):
            return "retyped", both
        elif isinstance(like, (np.ndarray, np.generic, LazyArray)):
            target = structs.replace(
                target, kind="scalar" if isinstance(like, np.generic) else "numpy"
            )
        else:
            sharding = _sharding_of(like)
            committed = sharding is not None and getattr(like, "committed", True)
            layout = _layout_of(like, target.dtype) if committed else None
            target = structs.replace(target, sharding=sharding, committed=committed, layout=layout)
        self._want(index, target, slot)
        return None

    def _want(self, index: int, target: Target, slot: Slot) -> None:
        key = (index, *structs.astuple(target)[1:])
        self._targets.setdefault(key, (target, []))[1].append(slot)

    def build_whole_values(self) -> None:
        if not self._whole:
            return
        # They are built together, so that one error has all the names to trust.
        holder = nodes.Dict([(slot.path, slot.stored) for slot in self._whole])
        graph = nodes.Graph(Ref(len(self._graph.nodes)), (*self._graph.nodes, holder))
        values = decode(self._document, *audit(graph, graph.root, self._options), "", self._options)
        for slot in self._whole:
            slot.filled.obj = values[slot.path]

    def read_arrays(self) -> None:
        wanted = [self._targets[key] for key in sorted(self._targets, key=lambda key: key[0])]
        values = restore([target for target, _ in wanted], self._options.arrays)
        for value, (_, slots) in zip(values, wanted):
            for slot in slots:
                slot.filled.obj = value


def _is_plainly_alike(array: Array, like: Any) -> bool:
    """Whether the template has an array of this very type on the default device."""
    if array.kind == "key" or not jax_internals.is_device_array_class(type(like)) or like.committed:
        return False
    is_same_type = like.shape == array.shape and dtypes.name_of(like.dtype) == array.dtype
    return is_same_type and jax_internals.is_on_one_device(like.sharding)


def _form(node: Any) -> str:
    return str(getattr(node, "codec", getattr(node, "kind", "a name or an array")))


def _shown(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype.name}{list(value.shape)}"
    return type(value).__name__


def _is_key(like: Any) -> bool:
    return hasattr(like, "dtype") and is_key(like.dtype)


def _is_same_kind(number: Any, dtype: Any) -> bool:
    kinds = {bool: jnp.bool_, int: jnp.integer, float: jnp.floating, complex: jnp.complexfloating}
    return type(number) in kinds and bool(jnp.issubdtype(dtype, kinds[type(number)]))


def _layout_of(like: Any, dtype: str) -> Any:
    layout = jax_internals.layout_of(like)
    if layout is None or like.dtype.name == dtype:
        return layout
    return type(layout)(layout.major_to_minor)  # its tiling is for another size of element


def _sharding_of(like: Any) -> Any:
    sharding = like.sharding
    if isinstance(like, jax.Array) and not like.committed:
        return None if jax_internals.is_on_one_device(sharding) else sharding
    if sharding is None or (isinstance(sharding, NamedSharding) and sharding.mesh.empty):
        return None
    return with_devices(sharding)  # eval_shape keeps only the names of the current mesh
