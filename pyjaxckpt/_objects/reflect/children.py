"""SPEC.md, "Treedefs": where among an object's attributes JAX finds its children."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.tree_util import DictKey, GetAttrKey, SequenceKey

from ..._arrays import jax_internals
from ..._format import limits
from ..._format.graph import paths
from ..._format.graph.nodes import Route
from ..._runtime.probes import InternalsChangedError
from .lookup import ABSENT
from .nested import MAPPINGS

_SEARCH_DEPTH = 4


class ChildPlace(NamedTuple):
    name: str
    positions: tuple[int, ...] = ()
    keys: tuple[Any, ...] = ()

    @property
    def route(self) -> Route:
        return (self.name, list(self.positions)) if self.positions else self.name


def flatten(obj: Any) -> tuple[list[tuple[Any, Any]], Any]:
    """One level: (key, child) pairs, with ABSENT where JAX has no real key, and the aux data."""
    keyed, aux = jax_internals.flatten_one_level(obj)
    return [
        (key.name if type(key) is GetAttrKey else _plain(key), child) for key, child in keyed
    ], aux


def _plain(key: Any) -> Any:
    kind = type(key)
    if kind is DictKey or kind is SequenceKey:
        return key.key if kind is DictKey else key.idx
    return key if kind in (str, int) else ABSENT


class Finder:
    """Finds values among attributes, and in the built-in containers that those hold."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._attributes = attributes
        self._index: dict[int, dict[Any, ChildPlace]] | None = None

    def find(self, key: Any, child: Any) -> ChildPlace | None:
        if type(key) in (str, int) and self._attributes.get(str(key), ABSENT) is child:
            return ChildPlace(str(key))
        if self._index is None:
            self._index = {}
            for place, value in self._places():
                by_key = self._index.setdefault(id(value), {})
                last = place.keys[-1] if place.keys else ABSENT
                by_key[place[:2] if last in by_key else last] = place
        places = self._index.get(id(child))
        if not places:
            return None
        chosen = key if key in places else next(iter(places))
        # One object may stand in several places: give each child its own where there is a choice.
        return places.pop(chosen) if len(places) > 1 else places[chosen]

    def _places(self) -> Iterator[tuple[ChildPlace, Any]]:
        level = [(ChildPlace(name), value) for name, value in self._attributes.items()]
        seen: set[int] = set()
        for _ in range(_SEARCH_DEPTH):
            yield from level
            deeper = []
            for (name, positions, keys), holder in level:
                if id(holder) not in seen:
                    seen.add(id(holder))
                    for position, (key, value) in enumerate(_entries(holder)):
                        deeper.append(
                            (ChildPlace(name, (*positions, position), (*keys, key)), value)
                        )
            level = deeper


def _entries(holder: Any) -> Any:
    if type(holder) in MAPPINGS:
        return holder.items()
    return enumerate(holder) if type(holder) in (list, tuple) else ()


def structure_of(obj: Any, attributes: dict[str, Any], dropped: set[str]) -> dict[str, Any]:
    """The `children`, `keys` and `through` of an object node. Empty if they are computed."""
    try:
        keyed = flatten(obj)[0]
    except InternalsChangedError:
        raise
    except Exception:  # as for a state that has been used up; its attributes still save
        return {}
    if all(type(key) is str and attributes.get(key, ABSENT) is child for key, child in keyed):
        return {"children": [key for key, _ in keyed]}
    usual = _in_a_box(keyed, attributes) or _in_one_dictionary(keyed, attributes)
    if usual:
        return usual
    finder = Finder(attributes)
    located = []
    pending = [
        pair for pair in reversed(keyed) if not (type(pair[0]) is str and pair[0] in dropped)
    ]
    while pending:
        key, child = pending.pop()
        place = finder.find(key, child)
        if place:
            located.append((key, place))
        elif type(child) in (list, tuple, *MAPPINGS) and len(pending) < limits.NODES:
            pending += [(ABSENT, inner) for _, inner in reversed(flatten(child)[0])]
        elif jax.tree.leaves(child):
            return {}
    return {"children": [place.route for _, place in located], **_steps(located, attributes)}


def _in_a_box(keyed: list[tuple[Any, Any]], attributes: dict[str, Any]) -> dict[str, Any] | None:
    """The quick way for one child that is one attribute under another name, as in NNX."""
    key, child = keyed[0]
    if len(keyed) > 1 or type(key) is not str or key in attributes or not key.isidentifier():
        return None
    names = [name for name, value in attributes.items() if value is child]
    return (
        {"children": names, "keys": [(names[0], key)]}
        if len(names) == 1 and isinstance(child, jax.Array)
        else None
    )


def _in_one_dictionary(
    keyed: list[tuple[Any, Any]], attributes: dict[str, Any]
) -> dict[str, Any] | None:
    """The quick way for a wrapper around a dictionary, whose keys are JAX's keys too."""
    if len(attributes) != 1:
        return None
    ((name, holder),) = attributes.items()
    if type(holder) is not dict or name in holder:
        return None
    if not all(key is not ABSENT and holder.get(key, ABSENT) is child for key, child in keyed):
        return None
    positions = dict(zip(holder, itertools.count()))
    return {"children": [(name, [positions[key]]) for key, _ in keyed], "through": name}


def _steps(located: list[tuple[Any, ChildPlace]], attributes: dict[str, Any]) -> dict[str, Any]:
    """Make paths follow JAX's keys, where that leaves each step unambiguous."""
    holders = {place.name for _, place in located}
    if len(holders) == 1 and all(len(p.keys) == 1 and p.keys[0] == k for k, p in located):
        return through(holders.pop(), attributes)
    keys: dict[str, Any] = {}
    taken = {paths.key_step(name) for name in attributes}
    for key, place in located:
        step = paths.key_step(key) if type(key) in (str, int) else None
        if step and step not in taken and not place.positions and place.name not in keys:
            keys[place.name] = key
            taken.add(step)
    return {"keys": list(keys.items())}


def through(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    holder = attributes[name]
    if type(holder) not in (list, tuple, *MAPPINGS):
        return {}
    collides = type(holder) in MAPPINGS and any(other in holder for other in attributes)
    return {} if collides else {"through": name}
