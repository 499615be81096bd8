"""Give back a function that the program holds, in the place of an exact copy of it.

Functions compare by identity. So with a copy, a loaded `nn.Dense(4)` would not equal a new one, and
a table that is keyed by functions would not have the loaded one.
"""

import collections
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...._errors import UnsupportedError
from ...._format.graph import nodes
from ...code.own_code import module_of
from ...libraries import library_of, own_modules
from ...reflect import global_references, lookup, nested_functions, source
from ...reflect.contents import SCALARS
from .. import static_functions
from ..kind import Loading, Saving
from ..static_functions import Keys, shape_of
from .translate import DoesNotFit, translate

_DEFAULT = "default"
_ELSEWHERE = "elsewhere"


def original_of(copy: Any, node: nodes.Closure | nodes.Lambda, loading: Loading) -> Any:
    """The one such function that equals a loaded one, or else what all loads have for it."""
    if node.own_name in loading.objects:
        return copy
    if loading.held_functions is None:
        loading.held_functions = _held_functions(loading)
    is_closure = isinstance(node, nodes.Closure)
    form = copy.__code__ if is_closure else tuple((p.name, p.kind) for p in node.parameters)  # type: ignore[union-attr]
    is_same = _is_same_closure if is_closure else _is_same_lambda
    for place in () if node.shared else (_DEFAULT, _ELSEWHERE):
        candidates = loading.held_functions.get((place, form), ())
        equal = {f: None for _, f in candidates if is_same(f, copy, node, loading)}
        if len(equal) > 1 and place == _ELSEWHERE:
            equal = {f: None for spelt, f in candidates if f in equal and spelt in loading.places}
        if len(equal) == 1 or (equal and place == _DEFAULT):
            return next(iter(equal))
    return static_functions.first_like(copy, node, loading)


def _held_functions(loading: Loading) -> dict[Any, list[Any]]:
    """By their place, and by their code or their parameters."""
    found: dict[Any, list[Any]] = collections.defaultdict(list)
    for place, spelling, function in _places_and_values(loading):
        if type(function) is types.FunctionType and "<" in function.__code__.co_qualname:
            code = function.__code__
            found[place, code].append((spelling, function))
            if code.co_name == "<lambda>":
                found[place, tuple(source.parameters_of(code))].append((spelling, function))
    return found


def _places_and_values(loading: Loading) -> Iterator[tuple[str, str, Any]]:
    classes = list(filter(lookup.is_class, loading.objects.values()))
    for cls in classes:
        arguments = global_references.defaults_of(lookup.class_member(cls, "__init__"))
        yield from ((_DEFAULT, "", value) for _, value in arguments)
        yield from (
            (_DEFAULT, "", lookup.class_member(cls, f)) for f in loading.layouts[cls].defaults
        )
    homes = [*map(lookup.home_of, classes), *(site.module for site in loading.sites.values())]
    yield from ((_ELSEWHERE, spelling, value) for spelling, value in _held_near(homes))


def _held_near(homes: Iterable[str]) -> Iterator[tuple[str, Any]]:
    modules = [*own_modules(), *(home for home in homes if not library_of(home))]
    return global_references.held_in_classes_and_tables(modules)


def places_of(names: Sequence[str], objects: Sequence[Any]) -> list[str]:
    """Where tables hold those of a tree's closures that have twins, which only that tells apart."""
    closures = (obj for obj in objects if type(obj) is types.FunctionType and obj.__closure__)
    wanted = {f for f in closures if not library_of(module_of(f.__globals__))}
    if not wanted:
        return []
    held = _held_near(name.partition(":")[0] for name in names)
    functions = {place: f for place, f in held if type(f) is types.FunctionType}
    twins = collections.Counter(function.__code__ for function in set(functions.values()))
    return sorted(place for place, f in functions.items() if f in wanted and twins[f.__code__] > 1)


def _is_same_closure(function: Any, copy: Any, node: Any, loading: Loading) -> bool:
    def values_of(one: Any) -> tuple[Any, ...]:
        return (*nested_functions.cells_of(one), *source.defaults_of(one), *vars(one).items())

    keys = Keys(loading.layouts)
    is_same = keys.of(values_of(function)) == keys.of(values_of(copy))
    return is_same and function.__globals__ is copy.__globals__


def _is_same_lambda(function: Any, copy: Any, node: Any, loading: Loading) -> bool:
    try:
        written, _ = translate(function, Saving())
    except (DoesNotFit, UnsupportedError):
        return False
    # The program may yet give a global another value, and the loaded function must keep its own.
    data = (name for name, value in written.captures if type(value) in (*SCALARS, tuple))
    if vars(function) or any(name in function.__globals__ and not name.isupper() for name in data):
        return False
    keys = Keys(loading.layouts)
    is_same = shape_of(written) == shape_of(node)
    is_same = is_same and keys.of(tuple(written.values())) == keys.of(tuple(node.values()))
    # Unlike the loaded one, it is not checked at each step as it runs.
    return is_same and loading.trust.may_hold(function)
