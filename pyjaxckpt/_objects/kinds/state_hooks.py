"""Classes that say with `__getstate__` and `__setstate__` what of an instance is its state.

The attributes that the state holds are still stored under their own names. So arrays keep their
paths, and `replace`, `rename` and `load_into` reach them, whatever shape the class gives its state.
"""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET

from ..._errors import UnsupportedError
from ..._format.graph import nodes
from ..._format.scalars import is_unicode
from ..libraries import adapter_for, is_own
from ..reflect import lookup
from ..reflect.classes import ClassLayout, ClassLayouts
from ..reflect.contents import SCALARS, holds_arrays
from ..reflect.lookup import ABSENT
from ..reflect.nested import Position, entries, value_at, with_values
from .codecs.recipes import has_own_recipe, written_hook

_GENERATED_BY = ("attr", "dataclasses")
_SEARCH_DEPTH = 4


class Hooks(NamedTuple):
    getstate: Any  # None where the class has none of its own
    setstate: Any


class Stored(NamedTuple):
    """What to store of an instance: its named values, and further members of its node."""

    attributes: dict[str, Any]
    members: dict[str, Any]


@lookup.cached_by_class
def hooks_of(cls: type) -> Hooks | None:
    """The class's own hooks. None also for a class whose recipe passes its state some other way."""

    hooks = Hooks(written_hook(cls, "__getstate__"), written_hook(cls, "__setstate__"))
    if not any(hooks) or has_own_recipe(cls) or (adapter_for(cls) and not hooks.getstate):
        return None
    return hooks


def stored_form(obj: Any, layout: ClassLayout, hooks: Hooks) -> Stored:
    live = layout.attributes_of(obj)
    state = state_of(obj, layout)
    if state is None or hooks.setstate is None:
        return Stored(_as_attributes(state), {})
    places = _places(obj, layout, state)
    frame = with_values(state, dict.fromkeys(places.values()))
    extras = [value for *_, value in _leaves([frame]) if not is_empty(value)]
    is_whole = all(name in places or _holds(state, live[name]) for name in live)
    if is_whole and adapter_for(layout.cls):
        return Stored(live, {})
    if not is_whole and not extras and _loses_nothing_without_setstate(layout, live, places):
        return Stored(live, {})
    is_generated = lookup.package_of(lookup.home_of(hooks.setstate)) in _GENERATED_BY
    if is_whole and is_generated and not extras:
        return Stored(live, {})
    if _is_by_name(state, places, layout):
        is_exact = is_whole and state.keys() == places.keys()
        return Stored(dict(state), {"setstate": "optional" if is_exact else "required"})
    # A number beside the attributes is taken for a version, unless the class keeps values apart.
    carries_more = extras and (layout.tables_by_instance or set(map(type, extras)) - set(SCALARS))
    need = "optional" if is_whole and not carries_more else "required"
    named = {name: value for name, value in live.items() if is_whole or name in places}
    routes = [(name, list(position)) for name, position in places.items()]
    return Stored(named, {"setstate": need, "state": frame, "places": routes})


def template_form(obj: Any, layout: ClassLayout, hooks: Hooks) -> tuple[Stored, set[str]]:
    """What to copy of a template's object, and the names of the attributes that a save leaves out.

    With no `__setstate__` to make those again they stay, unless they look like a cache of arrays
    that the object can do without.
    """
    live = layout.attributes_of(obj)
    try:
        stored = stored_form(obj, layout, hooks)
    except UnsupportedError:  # as when the hook needs values, and the template is abstract
        return Stored(live, {}), set()
    saved = stored.attributes
    omitted = {
        name for name in live if saved.get(name) is not live[name] and is_empty(saved.get(name))
    }
    omitted |= live.keys() - saved.keys()
    if stored.members:
        return stored, omitted - saved.keys()
    layouts = ClassLayouts()

    def is_cache(name: str) -> bool:
        has_other = name in saved or lookup.class_member(layout.cls, name) is not ABSENT
        return has_other and holds_arrays(live[name], layouts)

    kept = {name: live[name] for name in live if name in omitted and not is_cache(name)}
    return Stored(saved | kept, {}), (omitted - saved.keys()) | kept.keys()


def state_of(obj: Any, layout: ClassLayout) -> Any:
    """Call `__getstate__`, and undo what a careless one does to the object's own attributes."""
    own = lookup.own_dict(obj)
    before = layout.attributes_of(obj)
    try:
        state = layout.cls.__getstate__(obj)  # type: ignore[call-arg]
        return dict(state) if state is own else state
    except Exception as error:
        kind = layout.cls.__qualname__
        raise UnsupportedError(f"a {kind} whose __getstate__ fails ({error}).") from error
    finally:
        after = layout.attributes_of(obj)
        if after.keys() != before.keys() or any(after[name] is not before[name] for name in after):
            own.clear()
            layout.set(obj, list(before.items()))


def _as_attributes(state: Any) -> dict[str, Any]:
    """The state of a class with no `__setstate__`: a dictionary, and perhaps one of its slots."""
    parts = state if type(state) is tuple and len(state) == 2 else (state,)
    if not all(part is None or isinstance(part, dict) for part in parts):
        raise UnsupportedError(
            "an object whose __getstate__ gives no dictionary, and that has no __setstate__."
        )
    return {name: value for part in parts for name, value in (part or {}).items()}


def _leaves(
    holder: Any, stop: frozenset[int] = frozenset(), position: Position = ()
) -> Iterator[tuple[Position, Any, Any]]:
    """The position, key and value of each item in nested containers, not entering `stop`."""
    for index, (key, value) in enumerate(entries(holder) or ()):
        is_entered = entries(value) and id(value) not in stop and len(position) < _SEARCH_DEPTH
        if is_entered:
            yield from _leaves(value, stop, (*position, index))
        else:
            yield (*position, index), key, value


def _places(obj: Any, layout: ClassLayout, state: Any) -> dict[str, Position]:
    """Where in the state each attribute is, as far as that is certain."""
    live = layout.attributes_of(obj)
    holders = collections.defaultdict(list)
    for name, value in live.items():
        holders[id(value)].append(name)
    places = {}
    unkeyed = collections.defaultdict(list)
    for position, key, value in _leaves(state, frozenset(holders)):
        if type(key) is str and key not in places and live.get(key, ABSENT) is value:
            places[key] = position
        elif id(value) in holders:
            unkeyed[id(value)].append(position)
    for identity, positions in unkeyed.items():
        names = [name for name in holders[identity] if name not in places]
        # A small number or None may be one object by chance, as a version number may be.
        is_sure = len(names) == 1 and (len(positions) == 1 or type(live[names[0]]) not in SCALARS)
        if is_sure:
            places[names[0]] = positions[0]
        else:
            found = ((name, _traced_place(obj, layout, name, positions)) for name in names)
            places.update((name, position) for name, position in found if position)
    return places


def _traced_place(obj: Any, layout: ClassLayout, name: str, candidates: list[Position]) -> Position:
    """Give a twin of the object another value for one attribute, and see where that turns up."""
    attributes = layout.attributes_of(obj)
    value = attributes[name]
    tracer = value.view() if isinstance(value, np.ndarray) else object()
    try:
        twin = layout.native.__new__(layout.cls)
        layout.set(twin, list((attributes | {name: tracer}).items()))
        found = _leaves(state_of(twin, layout), frozenset(map(id, attributes.values())))
        return next(place for place, _, held in found if held is tracer and place in candidates)
    except Exception:  # the hook computes with it, or leaves it out, so it has no place
        return ()


def _holds(state: Any, scalar: Any) -> bool:
    return (
        type(scalar) in SCALARS
        and type(state) is not dict
        and any(v is scalar for *_, v in _leaves(state))
    )


def is_empty(value: Any) -> bool:
    return value is None or (type(value) in (dict, list, set, tuple) and not value)


def _loses_nothing_without_setstate(
    layout: ClassLayout, live: dict[str, Any], places: dict[str, Position]
) -> bool:
    """Whether an installed pytree node leaves out only empty caches, and so need not be trusted."""
    left_out = [value for name, value in live.items() if name not in places]
    are_empty = all(map(is_empty, left_out))
    return are_empty and layout.is_node and not is_own(lookup.home_of(layout.cls))


def _is_by_name(state: Any, places: dict[str, Position], layout: ClassLayout) -> bool:
    """Whether the state is a dictionary that has each attribute under the attribute's own name."""
    if type(state) is not dict:
        return False
    if not all(type(key) is str and is_unicode(key) and not layout.objection(key) for key in state):
        return False
    keys = list(state)
    return all(
        (len(position) == 1 and keys[position[0]] == name)
        or type(value_at(state, position)) in SCALARS
        for name, position in places.items()
    )


def restore(obj: Any, node: nodes.Object, layout: ClassLayout) -> None:
    """Give the class's `__setstate__` the state that its `__getstate__` gave."""
    named = dict(node.named())
    if node.state is UNSET:
        state = named
    else:
        placed = {tuple(where): named.pop(name) for name, where in node.places}
        if len(placed) < len(node.places):
            raise TypeError("two of its attributes have one place in its state")
        state = with_values(node.state, placed)
        layout.set(obj, list(named.items()))
    layout.cls.__setstate__(obj, state)  # type: ignore[attr-defined]
