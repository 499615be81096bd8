"""Make a mirror again for a model that has been upgraded.

A weight that the upgrade passed on is the very array that the file had, so it is known wherever
it has moved. Any other is new or changed.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...._errors import MismatchError, warn
from ...._format.graph import paths
from ...._runtime.display import bullets
from ...kinds.boxes import boxed_like, is_array
from ...libraries import NNX, OPTIMISER_STATES

_ALIKE = 0.5  # the cosine above which an average is taken for one of the weights


class Entry(NamedTuple):
    """One value of the model as it was saved, with what the mirror has for it."""

    name: str
    weight: Any
    held: Any
    box: Any = None  # the NNX variable around the weight


class Site(NamedTuple):
    """Where a mirror is."""

    state: str  # the path of what to make again if it cannot be followed
    field: str = ""  # of the Optax state that holds it
    is_moment: bool = False  # it is right for it to start at zero
    is_masked: bool = False
    is_factored: bool = False


class UnknownError(Exception):
    """The right value cannot be known, for the reason that it gives."""


class Outcome:
    """What a load has to say of its mirrors."""

    def __init__(self) -> None:
        self.restarted: dict[str, None] = {}
        self.unknown: dict[str, str] = {}

    def report(self, unwanted: Container[str]) -> None:
        unknown = {path: why for path, why in self.unknown.items() if path not in unwanted}
        if unknown:
            lines = (f"{paths.shown(path)}: {why}" for path, why in unknown.items())
            raise MismatchError(
                f"the model has changed, and this state cannot follow it:{bullets(lines)}\nLoad"
                f" with replace={dict.fromkeys(unknown)!r}, and make that state again from"
                " the loaded model. For load_into, name these paths in skip."
            )
        if self.restarted:
            warn(
                "an upgrade has changed these weights, so their optimiser state starts again at"
                f" zero:{bullets(self.restarted)}"
            )


def mirror_for(model: Any, entries: Sequence[Entry], site: Site) -> tuple[Any, list[str]]:
    """A mirror that is made of the model's own classes, and the names that start again in it."""
    whole = {id(e.weight) for e in entries if e.weight is not None and not is_array(e.weight)}
    treedef: Any
    flat, treedef = jax.tree.flatten_with_path(model, is_leaf=lambda value: id(value) in whole)
    named = [(name_of(path), leaf) for path, leaf in flat]
    follower = _Follower(entries, dict(named), site)
    values = [follower.value_for(name, leaf, lambda zeros: zeros) for name, leaf in named]
    return treedef.unflatten(values), follower.restarted()


def state_for(model: Any, entries: Sequence[Entry], site: Site) -> tuple[Any, list[str]]:
    """The same for a mirror that is an NNX `State`, which has only some types of variable."""
    covered = [entry for entry in entries if entry.held is not None]
    types = tuple({type(entry.box) for entry in covered})
    flat = {p: box for p, box in NNX.variables_of(model).items() if isinstance(box, types)}
    names = {path: paths.plain(".".join(map(str, path))) for path in flat}
    arrays = {names[path]: array_in(box) for path, box in flat.items()}
    present = set(map(id, arrays.values())) - {id(entry.weight) for entry in covered}
    uncovered = (entry for entry in entries if entry.held is None and isinstance(entry.box, types))
    left_out = [entry for entry in uncovered if id(entry.weight) in present]
    follower = _Follower([*covered, *left_out], arrays, site)
    example = covered[0].held

    def boxing(box: Any) -> Callable[[Any], Any]:
        if is_array(example):
            return lambda zeros: zeros
        return lambda zeros: NNX.as_state_like(example, boxed_like(box, zeros))

    held = {
        p: follower.value_for(names[p], arrays[names[p]], boxing(box)) for p, box in flat.items()
    }
    state = NNX.state_of({path: value for path, value in held.items() if value is not None})
    return state, follower.restarted()


def name_of(path: Any) -> str:
    return paths.plain(jax.tree_util.keystr(path, simple=True, separator="."))


def array_in(value: Any) -> Any:
    """An array itself, or the one in a box. None for what stands in a mirror for no array."""
    leaves = jax.tree.leaves(value)
    return leaves[0] if len(leaves) == 1 and is_array(leaves[0]) else None


def have_same_shapes(entries: Sequence[Entry]) -> bool:
    pairs = ((entry.weight, array_in(entry.held)) for entry in entries if is_array(entry.weight))
    return all(held is None or held.shape == weight.shape for weight, held in pairs)


class _Follower:
    def __init__(self, entries: Sequence[Entry], now: Mapping[str, Any], site: Site) -> None:
        self._entries = entries
        self._now = now
        self._site = site
        self._by_name = {entry.name: entry for entry in entries}
        self._by_id = defaultdict(list)
        for entry in entries:
            self._by_id[id(entry.weight)].append(entry)
        self._changed: list[str] = []
        self._added: list[str] = []

    def restarted(self) -> list[str]:
        """A new weight counts if an old one has gone, since it may be that one in another form."""
        present = set(map(id, self._now.values()))
        trained = (entry for entry in self._entries if array_in(entry.held) is not None)
        has_lost = any(id(e.weight) not in present and e.name not in self._now for e in trained)
        return self._changed + (self._added if has_lost else [])

    def value_for(self, name: str, leaf: Any, box: Callable[[Any], Any]) -> Any:
        old = self._by_name.get(name)
        if old is not None and old.weight is leaf:
            return old.held
        if jax.tree_util.all_leaves([leaf]) and not is_array(leaf):
            return self._for_setting(old, leaf)
        moved = [e for e in self._by_id[id(leaf)] if self._now.get(e.name) is not leaf]
        if len({id(entry.held) for entry in moved}) > 1:
            raise UnknownError(f"{name} was one array at several paths, each with its own state")
        if moved:
            return moved[0].held
        if old is None or not is_array(old.weight):
            return box(self._zeros_for(name, leaf)) if self._is_trained(name, leaf) else None
        if array_in(old.held) is None:
            return old.held
        self._changed.append(name)
        if (old.weight.shape, old.weight.dtype) != (leaf.shape, leaf.dtype):
            return box(self._zeros_for(name, leaf))
        self._check_starts_at_zero(name)
        return jax.tree.map(lambda held: _zeros(held, held.shape, held.dtype), old.held)

    def _for_setting(self, old: Entry | None, leaf: Any) -> Any:
        if old is not None and not is_array(old.weight):
            return old.held
        # An optimiser that was given an unfiltered model has a moment for each Python number.
        alike = (e.held for e in self._entries if type(e.weight) is type(leaf) and is_array(e.held))
        return next((_zeros(held, (), held.dtype) for held in alike), None)

    def _peers(self, leaf: Any) -> list[Entry]:
        arrays = (entry for entry in self._entries if is_array(entry.weight))
        return [entry for entry in arrays if _is_inexact(entry.weight) == _is_inexact(leaf)]

    def _is_trained(self, name: str, leaf: Any) -> bool:
        has_state = [array_in(entry.held) is not None for entry in self._peers(leaf)]
        if not _is_inexact(leaf) and not any(has_state):
            return False
        if self._site.is_masked or not all(has_state):
            raise UnknownError(f"it covers only some weights, and {name} may or may not be one")
        self._added.append(name)
        return True

    def _zeros_for(self, name: str, leaf: Any) -> Any:
        self._check_starts_at_zero(name)
        shape = leaf.shape
        if self._site.is_factored and len(shape) > 1:
            raise UnknownError(f"only the optimiser knows whether it factors the matrix {name}")
        if self._site.is_factored:
            shape = shape if self._site.field == OPTIMISER_STATES.unfactored else (1,)
        elif not have_same_shapes(self._entries):
            raise UnknownError(f"only the optimiser knows the shape of its state for {name}")
        pairs = [(entry.weight, array_in(entry.held)) for entry in self._peers(leaf)]
        others = {held.dtype for w, held in pairs if held is not None and held.dtype != w.dtype}
        return _zeros(leaf, shape, others.pop() if len(others) == 1 else leaf.dtype)

    def _check_starts_at_zero(self, name: str) -> None:
        is_average = self._site.field == OPTIMISER_STATES.average
        if not self._site.is_moment or (is_average and self._resembles_weights()):
            raise UnknownError(
                f"{name} is new or changed, and the file does not show whether this is a copy of"
                " the weights or starts at zero"
            )

    def _resembles_weights(self) -> bool:
        sums = np.zeros(3)
        for entry in self._entries:
            held = array_in(entry.held)
            if isinstance(held, jax.Array | np.ndarray) and held.shape == np.shape(entry.weight):
                one, other = (jnp.asarray(x, "float32") for x in (held, entry.weight))
                sums += [
                    float((a * b).sum()) for a, b in ((one, other), (one, one), (other, other))
                ]
        return bool(sums[0] > _ALIKE * np.sqrt(sums[1] * sums[2]))


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _zeros(like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Of the same kind and placement as `like`."""
    if isinstance(like, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct(shape, dtype)
    if not isinstance(like, jax.Array):
        return np.zeros(shape, dtype)
    return jnp.zeros_like(like, dtype) if shape == like.shape else jnp.zeros(shape, dtype)
