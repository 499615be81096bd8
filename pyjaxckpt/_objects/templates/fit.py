"""Check a stored value against its slot, and say what to make of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from msgspec import structs

from ..._arrays import jax_internals
from ..._arrays.dtype_kinds import is_key
from ..._arrays.targets import ArrayOptions, Target, TargetChooser, abstract, with_devices
from ..._format import dtypes
from ..._format.graph import nodes, paths
from ..._format.graph.nodes import Ref
from ..._io.array_source import ArraySource
from ..._weights.lazy_array import LazyArray
from ..._weights.names import Leaf
from ..._weights.roles import WEIGHTS, Role
from ..._weights.to_model import Expected
from ..decoding import sharding_trees
from ..kinds import enums
from ..kinds.kind import Given
from ..reflect.contents import SCALARS
from .slots import Slot, TemplateIndex, form_of, is_scalar, scalar_of
from .stored_tree import StoredTree


class Misfit(NamedTuple):
    kind: str
    reason: str


class Whole(NamedTuple):
    """A stored value that is built as `load` builds it, such as a date or a set."""

    stored: Ref
    targets: dict[int, Target]  # of the arrays inside it


class Fitter:
    """Applies the caller's options to the slots of one template."""

    def __init__(
        self,
        template: TemplateIndex,
        stored: StoredTree,
        options: ArrayOptions,
        casts_to_template: bool,
    ) -> None:
        self._template = template
        self._stored = stored.selected
        self._prefix = stored.prefix
        self._chooser = TargetChooser(stored.document.contents.shardings, options)
        self._float_name = options.float_name
        self._casts_to_template = casts_to_template
        self._rule = options.sharding
        self._placements = sharding_trees.placements(self._rule, template, template.graph.root)
        self._has_options = casts_to_template or self._float_name or self._rule is not None

    def expected(self, slot: Slot) -> Expected:
        """What a rule's function must give for a slot."""
        like = self._template.template.arrays[slot.value.array]
        dtype = like.dtype.name
        cast_to = self._float_name if dtypes.is_floating(dtype) else None
        if self._casts_to_template and not is_key(like.dtype):
            cast_to = dtype
        path = self._template.spell(slot).short_path
        return Expected(path, tuple(like.shape), dtype, cast_to, self._casts_to_template)

    def fit(
        self, slot: Slot, stored: Any, arrays: list[ArraySource]
    ) -> Target | Given | Whole | Misfit:
        graph = self._stored.graph
        like = self._template.live_value(slot.visit, slot.position)
        own = None if slot.is_array else self._template.node_of(slot.value)
        takes_array = own is None or isinstance(own, nodes.Scalar)
        if type(stored) is Ref and stored.array >= 0 and takes_array:
            return self._fit_array(slot, like, arrays[stored.array])
        if is_scalar(graph, stored):
            return _fit_scalar(like, scalar_of(graph, stored))
        node = graph.node_of(stored)
        if form_of(node) == "shape_dtype_struct" and isinstance(like, jax.ShapeDtypeStruct):
            return Whole(stored, {})
        if node is None or form_of(node) != form_of(own):
            if isinstance(node, nodes.Codec) and node.record.is_boxed_array and slot.is_array:
                return self.fit(slot, node.values()[0], arrays)
            return Misfit("retyped", f"{form_of(node)} in the file, {_shown(like)} in the template")
        if not isinstance(node, nodes.Enum):
            return Whole(stored, self._targets_inside(slot, stored, arrays))
        gone = set(node.members) - set(type(like).__members__)
        if gone:
            return Misfit("retyped", f"the template's enum has no member {min(gone)}")
        return Given(enums.member_of(node, type(like)))

    def _targets_inside(
        self, slot: Slot, stored: Ref, arrays: list[ArraySource]
    ) -> dict[int, Target]:
        """The arrays of a whole value are read as they were saved, but for the caller's options."""
        own = self._template.leaves(start=Leaf("", "", slot.value, Role.WEIGHT))
        likes = {leaf.name: self._template.template.arrays[leaf.number] for leaf in own}
        targets: dict[int, Target] = {}
        for leaf in self._stored.leaves(start=Leaf("", "", stored, Role.WEIGHT)):
            source = arrays[leaf.number]
            like = likes.get(leaf.name) if leaf.role in WEIGHTS else None
            target = Target(source, source.header.kind, self._dtype_for(leaf.role, like, source))
            targets.setdefault(leaf.number, self._placed(slot, None, target, leaf.path))
        return targets

    def _fit_array(self, slot: Slot, like: Any, source: ArraySource) -> Target | Misfit:
        if source.problem:
            return Misfit("unreadable", source.problem)
        array = source.header
        if not self._has_options and _is_plainly_alike(source, like):  # the commonest case by far
            return Target(source, "jax", array.dtype)
        if array.kind != "key" and array.dtype == "uint32" and _is_key(like):
            source = _as_keys(source, like)
            if source.header.kind != "key":
                return Misfit("reshaped", _both(abstract(Target(source, "jax", "uint32")), like))
        kind = "key" if source.header.kind == "key" else "jax"
        target = Target(source, kind, self._dtype_for(slot.context.role, like, source))
        stored = abstract(target)
        if type(like) in SCALARS:
            if stored.shape or not _is_same_kind(like, stored.dtype):
                return Misfit("reshaped" if stored.shape else "retyped", _both(stored, like))
            return self._placed(slot, like, structs.replace(target, kind=array.kind))
        if stored.shape != tuple(like.shape):
            return Misfit("reshaped", _both(stored, like))
        is_cast = target.dtype == self._float_name and slot.context.role in WEIGHTS
        if stored.dtype.name != like.dtype.name and not (
            is_cast and dtypes.is_floating(like.dtype.name)
        ):
            return Misfit("retyped", _both(stored, like))
        if isinstance(like, (np.ndarray, np.generic, LazyArray)):
            return structs.replace(
                target, kind="scalar" if isinstance(like, np.generic) else "numpy"
            )
        return self._placed(slot, like, target)

    def _dtype_for(self, role: Role, like: Any, source: ArraySource) -> str:
        array = source.header
        has_numbers = hasattr(like, "dtype") and array.kind != "key" and not _is_key(like)
        if self._casts_to_template and has_numbers:
            return dtypes.name_of(np.dtype(like.dtype)) or array.dtype
        return self._chooser.dtype_for(array) if role in WEIGHTS else array.dtype

    def _placed(self, slot: Slot, like: Any, target: Target, inner_path: str = "") -> Target:
        if not target.is_on_jax:
            return target
        sharding = _sharding_of(like, is_saved=target.array.sharding >= 0)
        if sharding is not None:
            committed = getattr(like, "committed", True)
            layout = _layout_of(like, target.dtype) if committed else None
            target = structs.replace(target, sharding=sharding, committed=committed, layout=layout)
        if self._placements is not None:
            return self._chooser.placed(target, "", self._placement_for(slot))
        steps = [self._template.spell(slot).path, inner_path] if callable(self._rule) else []
        return self._chooser.placed(target, paths.join([self._prefix, *steps]), self._rule)

    def _placement_for(self, slot: Slot) -> Any:
        """What a pytree of shardings has at a slot's path, or at the nearest path above it."""
        assert self._placements is not None
        path = self._template.spell(slot).path
        visit = slot.visit
        while path not in self._placements and visit.holder is not None:
            path = self._template.spell_visit(visit).path
            visit = visit.holder
        return self._placements[path].placement if path in self._placements else None


def _fit_scalar(like: Any, value: Any) -> Given | Misfit:
    # jit and eval_shape turn Python numbers into arrays, such as a step counter.
    is_traced_number = getattr(like, "shape", None) == () and _is_same_kind(value, like.dtype)
    if type(value) is not type(like) and not is_traced_number:
        return Misfit("retyped", _both(value, like))
    return Given(value)


def _is_plainly_alike(source: ArraySource, like: Any) -> bool:
    """Whether both sides have an array of one type on the default device."""
    array = source.header
    if array.kind == "key" or array.sharding >= 0:
        return False
    if not jax_internals.is_device_array_class(type(like)) or like.committed:
        return False
    is_same_type = like.shape == array.shape and dtypes.name_of(like.dtype) == array.dtype
    return is_same_type and jax_internals.is_on_one_device(like.sharding)


def _as_keys(source: ArraySource, like: Any) -> ArraySource:
    """Take integers for the random keys that a template has there, if they have the right shape."""
    if source.shape != (*like.shape, *jax_internals.key_data_shape(like.dtype)):
        return source
    return source.with_header(kind="key", prng=jax_internals.prng_name(like.dtype), sharding=-1)


def _both(stored: Any, like: Any) -> str:
    return f"{_shown(stored)} in the file, {_shown(like)} in the template"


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
    layout = None if isinstance(like, jax.core.Tracer) else jax_internals.layout_of(like)
    if layout is None or like.dtype.name == dtype:
        return layout
    return type(layout)(layout.major_to_minor)  # its tiling is for another size of element


def _sharding_of(like: Any, *, is_saved: bool) -> Any:
    """Where a template's array asks to be. None if it says nothing of that."""
    if type(like) in SCALARS or isinstance(like, jax.core.Tracer):
        return None
    sharding = like.sharding
    if isinstance(like, jax.Array) and not like.committed:
        return None if jax_internals.is_on_one_device(sharding) else sharding
    if not (isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, AbstractMesh)):
        return sharding
    # eval_shape keeps only the names of the current mesh, and a spec only for its explicit axes.
    is_vague = not any(sharding.spec) and AxisType.Explicit not in sharding.mesh.axis_types
    return None if sharding.mesh.empty or (is_vague and is_saved) else with_devices(sharding)
