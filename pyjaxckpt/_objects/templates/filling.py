"""Fill the leaves of a template with the values that a document has at the same paths."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding
from msgspec import structs

from ..._arrays import jax_internals
from ..._arrays.restore import restore
from ..._arrays.targets import Target, TargetChooser, abstract
from ..._errors import MismatchError
from ..._format import dtypes, scalars
from ..._format.graph import nodes, paths, traversal
from ..._format.graph.nodes import Ref
from ..._io.document import Document
from ..._runtime.display import bullets
from ..decoding.build import Builder, Subgraph
from ..decoding.decode import LoadOptions, decode
from ..decoding.field_changes import rename_fields
from ..kinds import enums
from ..kinds.kind import Loading
from ..reflect.lookup import ABSENT
from ..trust.policy import Policy
from .pairing import SCALARS, Pairing, Slot, is_stored_scalar


def fill(
    document: Document, like: Any, skip: Sequence[tuple[str, ...]], options: LoadOptions
) -> Any:
    """Return a copy of the template with the document's leaves. Neither is changed."""
    _, start = traversal.Index(document.graph).find(options.select)
    options = options.for_file(document.contents.libraries)
    renamed = rename_fields(document.graph, options.renames, runs_upgrades=False)
    document = document._replace(graph=renamed)
    pairing = Pairing(document.graph, like)
    for steps in skip:
        pairing.skip(start, steps, options.select)
    graph = pairing.pair(start, paths.join(options.select))
    filler = _Filler(document, options)
    filler.match(pairing)
    filler.build_whole_values()
    filler.read_arrays()
    # The template's classes are the caller's own choice.
    loading = Loading(graph, Policy(list(pairing.classes.values())))
    loading.objects.update(pairing.classes)
    builder = Builder(graph, loading, {})
    return builder.build(Subgraph(graph, graph.root), lambda _: ("the template", "Try load."))


class _Filler:
    """Checks each slot against the file, and then gives it its value."""

    def __init__(self, document: Document, options: LoadOptions) -> None:
        self._document, self._graph, self._options = document, document.graph, options
        self._chooser = TargetChooser(document.contents.shardings, options.arrays)
        self._is_casting = options.arrays.dtype is not None
        self._targets: dict[tuple[Any, ...], tuple[Target, list[Slot]]] = {}
        self._whole: list[Slot] = []  # values such as dates and sets, which are built as in `load`

    def match(self, pairing: Pairing) -> None:
        found = [("extra", path, "only in the file") for path in pairing.extra]
        for slot in pairing.slots:
            problem = self._match(slot)
            if problem:
                found.append((problem[0], slot.path, problem[1]))
        if found:
            lines = (f"{kind}: {paths.shown(path)} ({why})" for kind, path, why in sorted(found))
            raise MismatchError(
                f"the checkpoint does not fit the template:{bullets(lines)}\n"
                "Keep the template's value, or ignore the file's, with skip=[path]. Cast floating"
                " arrays with dtype=, and match moved fields with select= or rename=."
            )

    def _match(self, slot: Slot) -> tuple[str, str] | None:
        stored, like = slot.stored, slot.like
        node = self._graph.node_of(stored)
        if isinstance(node, nodes.Skipped):
            return "missing", "it was skipped when the file was saved"
        if stored is ABSENT or stored is None:
            return "missing", "only in the template"
        if type(stored) is Ref and stored.array >= 0 and slot.node is None:
            return self._match_array(slot, stored.array)
        if is_stored_scalar(self._graph, stored):
            value = node.value() if node else stored
            return self._match_scalar(
                slot, scalars.parse_float(value.float) if type(value) is Ref else value
            )
        if type(node) is not type(slot.node) or _form(node) != _form(slot.node):
            if isinstance(node, nodes.Codec) and node.record.is_boxed_array:
                slot.stored, slot.node = node.values()[0], None
                return self._match(slot)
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
        array = source.header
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
        elif isinstance(like, (np.ndarray, np.generic)):
            target = structs.replace(
                target, kind="numpy" if isinstance(like, np.ndarray) else "scalar"
            )
        else:
            sharding = _sharding_of(like)
            committed = sharding is not None and getattr(like, "committed", True)
            target = structs.replace(target, sharding=sharding, committed=committed)
        self._targets.setdefault((index, *structs.astuple(target)[1:]), (target, []))[1].append(
            slot
        )
        return None

    def build_whole_values(self) -> None:
        if not self._whole:
            return
        # They are built together, so that one error has all the names to trust.
        holder = nodes.Dict([(slot.path, slot.stored) for slot in self._whole])
        graph = nodes.Graph(Ref(len(self._graph.nodes)), (*self._graph.nodes, holder))
        values = decode(self._document._replace(graph=graph), graph.root, "", self._options)
        for slot in self._whole:
            slot.filled.obj = values[slot.path]

    def read_arrays(self) -> None:
        wanted = [self._targets[key] for key in sorted(self._targets, key=lambda key: key[0])]
        values = restore([target for target, _ in wanted], self._options.arrays)
        for value, (_, slots) in zip(values, wanted):
            for slot in slots:
                slot.filled.obj = value


def _form(node: Any) -> str:
    return str(getattr(node, "codec", getattr(node, "kind", "a name or an array")))


def _shown(value: Any) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype.name}{list(value.shape)}"
    return type(value).__name__


def _is_same_kind(number: Any, dtype: Any) -> bool:
    kinds = {bool: jnp.bool_, int: jnp.integer, float: jnp.floating, complex: jnp.complexfloating}
    return type(number) in kinds and bool(jnp.issubdtype(dtype, kinds[type(number)]))


def _sharding_of(like: Any) -> Any:
    sharding = like.sharding
    if isinstance(like, jax.Array) and not like.committed:
        return None if jax_internals.is_on_one_device(sharding) else sharding
    if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, AbstractMesh):
        mesh = jax.sharding.get_mesh()  # eval_shape keeps only the names of the current mesh
        if sharding.mesh.empty:
            return None
        if mesh.empty:
            raise MismatchError(
                "the template is sharded over an abstract mesh, which has no devices."
                " Call load_into inside `with jax.set_mesh(mesh)`.",
                "sharding",
            )
        return NamedSharding(mesh, sharding.spec)
    return sharding
