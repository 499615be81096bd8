"""Classes that say with `__reduce__` or its like how they are rebuilt, and so what is left out."""

from collections.abc import Iterator
from typing import Any

from ..._errors import UnsupportedError
from ..libraries import adapter_for
from ..reflect import contents, lookup, nested_functions
from ..reflect.classes import ClassLayout, ClassLayouts
from ..reflect.lookup import ABSENT
from . import codecs, equality
from .codecs import recipes
from .state_hooks import is_empty


def kept_attributes(obj: Any, layouts: ClassLayouts) -> dict[str, Any] | None:
    """The attributes to store, or None if only the class's recipe can bring the object back.

    An attribute that the recipe does not hold is stored only if following the recipe gives it too,
    and it has no text, which might be a secret that the class fetches.
    """
    layout = layouts[type(obj)]
    attributes = layout.attributes_of(obj)
    try:
        recipe = recipes.recipe_of(obj)
    except UnsupportedError:  # the class cannot be pickled, which says nothing of its attributes
        return attributes
    given = _Given(recipe[1:], layout, layouts)
    live = _prepared(obj, layout)
    omitted = [name for name, value in live.items() if not given.holds(value)]
    if not omitted:
        return attributes
    again = _prepared(_twin(recipe, layout), layout)
    for name in omitted:
        value = again.get(name, ABSENT)
        if value is ABSENT:
            del attributes[name]
        elif is_empty(value):
            attributes[name] = value
        elif given.lacks_text_of(value) or _differ(live[name], value, layouts):
            return None
    return attributes


def _prepared(obj: Any, layout: ClassLayout) -> dict[str, Any]:
    attributes = layout.attributes_of(obj)
    adapter = adapter_for(layout.cls)
    if adapter:
        adapter.prepare(obj, attributes)
    return attributes


def _differ(first: Any, second: Any, layouts: ClassLayouts) -> bool:
    return equality.difference(first, second, layouts, codecs.for_value) is not None


def _twin(recipe: tuple[Any, ...], layout: ClassLayout) -> Any:
    function, args, state, *_ = recipe
    name = layout.cls.__qualname__
    try:
        twin = function(*args)
        if type(twin) is layout.cls:
            recipes.set_state(twin, state)
            return twin
    except Exception as error:
        raise UnsupportedError(f"a {name} whose __reduce__ fails ({error}).") from error
    raise UnsupportedError(f"a {name} whose __reduce__ makes a {type(twin).__qualname__}.")


class _Given:
    """All that is in a recipe, or is written in the class's constructor."""

    def __init__(self, parts: tuple[Any, ...], layout: ClassLayout, layouts: ClassLayouts) -> None:
        self._layouts = layouts
        self._values = {id(value): value for value in self._contents(parts)}
        self._scalars = {(type(v), v) for v in self._values.values() if type(v) in contents.SCALARS}
        self._texts = {value for _, value in self._scalars} | set(_constants_of(layout.cls))

    def _contents(self, root: Any) -> Iterator[Any]:
        for value in contents.values_in(root, self._layouts):
            yield value
            yield from dict.keys(value) if isinstance(value, dict) else ()

    def holds(self, value: Any) -> bool:
        """Whether the recipe has the value, or has all that a plain container of values has."""
        if id(value) in self._values or value is None:
            return True
        if type(value) in contents.SCALARS:
            return (type(value), value) in self._scalars
        if type(value) not in (dict, list, set, frozenset, tuple):
            return False
        items = (*value, *value.values()) if type(value) is dict else value
        self._values[id(value)] = value  # for a container that holds itself
        is_held = all(map(self.holds, items))
        if not is_held:
            del self._values[id(value)]
        return is_held

    def lacks_text_of(self, value: Any) -> bool:
        texts = (one for one in self._contents(value) if type(one) in (str, bytes))
        return not self._texts.issuperset(texts)


def _constants_of(cls: type) -> Iterator[Any]:
    for name in ("__new__", "__init__"):
        for function in nested_functions.functions_behind(lookup.follow(cls, name)):
            code = function.__code__
            values = (*code.co_consts, *code.co_names, *(function.__defaults__ or ()))
            yield from (value for value in values if type(value) is str)
