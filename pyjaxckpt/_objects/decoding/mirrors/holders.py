"""Follow an upgrade of an object that holds both the weights and their Optax state.

A Flax `TrainState` is one. Its weights have no class of their own, so the upgrade is its holder's.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from ...._format.graph import paths
from ...kinds.boxes import is_array, is_box
from ...kinds.upgrades import Step
from ...libraries import OPTIMISER_STATES
from ...reflect import lookup
from .following import Entry, Outcome, Site, UnknownError, array_in, mirror_for, name_of, state_for
from .places import site_of_field

_Leaves = dict[str, tuple[Any, Any]]  # by name: each leaf, and the box that it is in or else itself


def following(step: Step, path: str, outcome: Outcome) -> Step:
    """The same step, after which the states that it left alone follow the weights."""

    def run(before: dict[str, Any]) -> dict[str, Any]:
        states = {id(value): name for name, value in before.items() if _holds_state(value)}
        # Listed first, since an upgrade may edit a dictionary in place.
        models = {name: _leaves(v) for name, v in before.items() if id(v) not in states}
        after = step(before)
        if not isinstance(after, dict):
            return after
        follower = _Follower(models, after, path, outcome)
        return {
            name: follower.follow(value, Site(paths.extend(path, states[id(value)])))
            if id(value) in states
            else value
            for name, value in after.items()
        }

    return run


def _is_state(value: Any) -> bool:
    return isinstance(value, tuple) and OPTIMISER_STATES.includes(lookup.plain_name(type(value)))


def _is_hole(value: Any) -> bool:
    return value is None or (isinstance(value, tuple) and not value and type(value) is not tuple)


def _holds_state(value: Any) -> bool:
    return any(map(_is_state, jax.tree.leaves(value, is_leaf=_is_state)))


def _leaves(tree: Any) -> _Leaves:
    found = jax.tree.leaves_with_path(tree, is_leaf=is_box)
    return {name_of(path): (array_in(v) if is_box(v) else v, v) for path, v in found}


class _Follower:
    def __init__(
        self, models: Mapping[str, _Leaves], after: Mapping[str, Any], path: str, outcome: Outcome
    ) -> None:
        self._models = models
        self._after = after
        self._now = {name: _leaves(v) for name, v in after.items() if not _holds_state(v)}
        self._path = path
        self._outcome = outcome

    def follow(self, tree: Any, site: Site) -> Any:
        def follow_state(state: Any) -> Any:
            name = lookup.plain_name(type(state))
            is_chained = state is not tree or bool(site.field)
            fields = {}
            for field, value in state._asdict().items():
                inner = site_of_field(name, field, site, is_chained=is_chained)
                follow = self.follow if _holds_state(value) else self._mirror
                fields[field] = follow(value, inner)
            is_same = all(new is old for new, old in zip(fields.values(), state))
            return state if is_same else state._replace(**fields)

        return _mapped(follow_state, tree)

    def _mirror(self, mirror: Any, site: Site) -> Any:
        flat = jax.tree.leaves_with_path(mirror, is_leaf=lambda v: _is_hole(v) or is_box(v))
        held = {name_of(path): value for path, value in flat}
        names = {name for name, value in held.items() if not _is_hole(value)} or held.keys()
        is_count = is_array(mirror) and not mirror.shape and not site.is_moment
        candidates = [name for name, leaves in self._models.items() if names <= leaves.keys()]
        if is_count or mirror is None or not held or not candidates:
            return mirror
        old = min(candidates, key=lambda name: name not in ("params", "model"))
        try:
            return self._for_model(old, mirror, held, site)
        except UnknownError as error:
            self._outcome.unknown.setdefault(site.state, str(error))
            return mirror

    def _for_model(self, old: str, mirror: Any, held: dict[str, Any], site: Site) -> Any:
        before = self._models[old]
        new = self._successor_of(old)
        if _identities(before) == _identities(self._now[new]):
            return mirror
        model = self._after[new]
        is_state = lookup.plain_name(type(mirror)).endswith(":State")
        entries = []
        for name, (leaf, box) in before.items():
            if site.is_masked and name not in held and not is_state and is_array(leaf):
                raise UnknownError(f"it masks a whole subtree around {name}")
            value = held.get(name)
            if is_box(box) and not is_state:
                name = paths.extend(name, paths.BOXED)
                value = jax.tree.leaves(value, is_leaf=_is_hole)[0]
            entries.append(Entry(name, leaf, value, box))
        result, restarted = (state_for if is_state else mirror_for)(model, entries, site)
        start = paths.extend(self._path, new)
        self._outcome.restarted.update((paths.extend(start, name), None) for name in restarted)
        return result

    def _successor_of(self, old: str) -> str:
        if old in self._now:
            return old
        arrays = {id(leaf) for leaf, _ in self._models[old].values() if is_array(leaf)}
        heirs = [
            n for n, now in self._now.items() if not arrays.isdisjoint(_identities(now).values())
        ]
        if len(heirs) != 1:
            raise UnknownError(f"an upgrade has split or dropped {old}, which it belongs to")
        return heirs[0]


def _identities(leaves: _Leaves) -> dict[str, int]:
    return {name: id(leaf) for name, (leaf, _) in leaves.items()}


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree with a function applied to its Optax states. The very tree, if none changes."""
    treedef: Any
    leaves, treedef = jax.tree.flatten(tree, is_leaf=_is_state)
    new = [function(leaf) if _is_state(leaf) else leaf for leaf in leaves]
    return tree if all(one is other for one, other in zip(new, leaves)) else treedef.unflatten(new)
