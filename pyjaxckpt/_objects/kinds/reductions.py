"""Classes that say with `__reduce__` or its like how they are rebuilt, and so what is left out."""

import enum
import sys
from collections.abc import Iterator
from typing import Any

from ..._errors import UnsupportedError
from ..libraries import adapter_for, is_own
from ..reflect import contents, lookup, nested_functions
from ..reflect.classes import ClassLayout, ClassLayouts, base_value
from ..reflect.lookup import ABSENT
from . import codecs, equality
from .cached_hashes import NO_HASH_YET
from .codecs import recipes
from .state_hooks import is_empty


def kept_attributes(obj: Any, layouts: ClassLayouts) -> dict[str, Any] | None:
    """The attributes to store, or None if only the class's recipe can bring the object back.

    An attribute that the recipe does not hold is stored only if following the recipe gives it too,
    and would in any process. It must have no text, which might be a secret that the class fetches.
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
    if layout.has_base and not given.holds(base_value(obj, layout.native)):
        return None
    if not omitted:
        return None if _is_interned(obj, recipe) else attributes
    twin = _twin(obj, recipe)
    if twin is obj:
        return None
    again = _prepared(twin, layout)
    derived = {}
    for name in omitted:
        value = again.get(name, ABSENT)
        is_hash = name in layout.hash_attributes
        if value is ABSENT:
            del attributes[name]
        elif is_empty(value) or (is_hash and type(value) is int and value in NO_HASH_YET):
            attributes[name] = value
        else:
            derived[name] = value
    is_unfit = (
        layout.is_made_with_a_hash
        or given.lacks_text_of(value)
        or any(_has_no_data_form(held, layouts) for held in contents.values_in(value, layouts))
        or _is_machinery(value, obj, layouts)
        or _differ(live[name], value, layouts)
        for name, value in derived.items()
    )
    return None if any(is_unfit) else attributes


def _has_no_data_form(value: Any, layouts: ClassLayouts) -> bool:
    """Whether it is something like a lock or an open file."""
    is_data = isinstance(value, (*contents.SCALARS, *contents.SHAPED, dict, list, set, tuple))
    is_stored = is_data or callable(value) or isinstance(value, (enum.Enum, frozenset))
    return not (is_stored or layouts[type(value)].is_plain or codecs.for_value(value))


def _is_machinery(value: Any, holder: Any, layouts: ClassLayouts) -> bool:
    """Whether a derived value has a library's objects, where no weight needs to keep its path."""
    homes = (lookup.home_of(type(held)) for held in contents.values_in(value, layouts))
    is_own_class = is_own(lookup.home_of(type(holder)))
    has_objects = any(lookup.package_of(home) not in sys.stdlib_module_names for home in homes)
    needs_paths = layouts[type(holder)].is_node or contents.holds_arrays(holder, layouts)
    return has_objects and not (is_own_class or needs_paths)


def _is_interned(obj: Any, recipe: recipes.Recipe) -> bool:
    """Whether following the recipe gives this very object, as for a name that is made once."""
    cls = type(obj)
    hooks = (recipes.written_hook(cls, "__new__"), recipes.written_hook(type(cls), "__call__"))
    is_plain_call = recipe.function is cls or lookup.home_of(recipe.function) == "copyreg"
    try:
        return (any(hooks) or not is_plain_call) and recipe.function(*recipe.args) is obj
    except Exception:  # the attributes are all in the recipe, so nothing needs it to work
        return False


def _prepared(obj: Any, layout: ClassLayout) -> dict[str, Any]:
    attributes = layout.attributes_of(obj)
    adapter = adapter_for(layout.cls)
    if adapter:
        adapter.prepare(obj, attributes)
    return attributes


def _differ(first: Any, second: Any, layouts: ClassLayouts) -> bool:
    return equality.difference(first, second, layouts, codecs.for_value) is not None


def _twin(obj: Any, recipe: recipes.Recipe) -> Any:
    name = type(obj).__qualname__
    try:
        twin = recipe.function(*recipe.args)
        if type(twin) is type(obj):
            if twin is not obj:
                recipes.complete(twin, *recipe[2:])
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
