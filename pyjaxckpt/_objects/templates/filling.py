"""`load_into`: fill a template from a checkpoint."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding

from ..._arrays import jax_internals, restore
from ..._arrays.restore import Restorer, Target
from ..._errors import MismatchError
from ..._format import dtypes, scalars
from ..._format.graph import nodes, paths
from ..._format.graph.nodes import Ref
from ..._format.manifest import Array
from ..._runtime.display import bullets
from ..kinds import instances
from ..reflect.lookup import ABSENT
from .pairing import SCALARS, Pairing, Slot, is_stored_scalar


class Filler:
    def __init__(
        self, graph: nodes.Graph, arrays: list[Array], restorer: Restorer, is_casting: bool
    ) -> None:
        self._graph, self._arrays = graph, arrays
        self._restorer, self._is_casting = restorer, is_casting
        self._targets: dict[tuple[Any, ...], tuple[Target, list[Slot]]] = {}
        self.whole: list[Slot] = []

    def match(self, pairing: Pairing) -> None:
        found = [("extra", path, "only in the file") for path in pairing.extra]
        for slot in pairing.slots:
            if problem := self._match(slot):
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
            value = nodes.scalar_of(node) if node else stored
            return self._match_scalar(
                slot, scalars.parse_float(value.float) if type(value) is Ref else value
            )
        if type(node) is not type(slot.node) or _form(node) != _form(slot.node):
            if getattr(node, "codec", "") == "typed_literal":
                slot.stored, slot.node = node.values()[0], None
                return self._match(slot)
            return "retyped", f"{_form(node)} in the file, {type(like).__name__} in the template"
        if not isinstance(node, nodes.Enum):
            self.whole.append(slot)
        elif gone := set(node.members) - set(type(like).__members__):
            return "retyped", f"the template's enum has no member {min(gone)}"
        else:
            slot.filled.obj = instances.make_enum(node, type(like))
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
        array, like = self._arrays[index], slot.like
        kind = "key" if array.kind == "key" else "jax"
        target = Target(array, kind, self._restorer.dtype_for(array))
        stored = restore.abstract(target)
        both = f"{_shown(stored)} in the file, {_shown(like)} in the template"
        if type(like) in SCALARS:
            if stored.shape or not _is_same_kind(like, stored.dtype):
                return "reshaped" if stored.shape else "retyped", both
            target = target._replace(kind=array.kind)
        elif stored.shape != like.shape:
            return "reshaped", both
        elif stored.dtype.name != like.dtype.name and not (
            self._is_casting and all(dtypes.is_floating(x.dtype.name) for x in (stored, like))
        ):
            return "retyped", both
        elif isinstance(like, (np.ndarray, np.generic)):
            target = target._replace(kind="numpy" if isinstance(like, np.ndarray) else "scalar")
        elif (sharding := _sharding_of(like)) is not None:
            target = target._replace(sharding=sharding, committed=getattr(like, "committed", True))
        self._targets.setdefault((index, *target[1:]), (target, []))[1].append(slot)
        return None

    def read_arrays(self) -> None:
        wanted = [self._targets[key] for key in sorted(self._targets, key=lambda key: key[0])]
        values = self._restorer.restore([target for target, _ in wanted])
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
