"""Keep `is` working for an instance that is a global, a class attribute or a default argument.

It is stored by value like any other, with its holder as a hint. A load returns the holder's object
in place of the copy only if the two are still equal, and if it is a constant and not state.
"""

import collections
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import UNSET

from ..._format.graph import nodes
from ..._runtime.cpython.reads import Step
from ..code import variables
from ..libraries import has_role, is_own, library_of
from ..reflect import classes, contents, global_references, lookup
from ..reflect.classes import ClassLayout
from ..reflect.lookup import MAIN
from . import codecs, equality
from .codecs import recipes
from .kind import Loading, Saving
from .state_hooks import hooks_of, state_of


def hint_for(obj: Any, layout: ClassLayout, saving: Saving) -> dict[str, str]:
    """The member of its node that names the object's holder, if it has one."""
    home = lookup.home_of(layout.cls)
    if saving.is_template or lookup.package_of(home) in sys.stdlib_module_names:
        return {}
    _search_bases(layout.cls, saving)
    declared = recipes.global_name_of(obj)
    if declared:
        return {"same_as": declared}
    if library_of(home) and layout.is_node and layout.cls.__eq__ is not object.__eq__:
        return {}  # these libraries compare their nodes by value
    holder = _holder_of(obj, home, saving.namer.references)
    # A program's own global model must load as a copy: the program may go on training the global.
    if holder is None or (is_own(home) and contents.holds_arrays(obj, saving.layouts)):
        return {}
    module, _, name = holder.partition(":")
    return {"singleton": name} if module == home and name.isidentifier() else {"same_as": holder}


def _search_bases(cls: type, saving: Saving) -> None:
    """Let the search cover each module whose defaults and attributes the class may have."""
    for module in _modules_of_bases(cls):
        saving.namer.references.include(module, is_library=library_of(module) is not None)


@lookup.cached_by_class
def _modules_of_bases(cls: type) -> list[str]:
    homes = map(lookup.home_of, cls.__mro__[1:])
    others = (h for h in homes if not library_of(h) and h not in sys.stdlib_module_names)
    return list(dict.fromkeys([lookup.home_of(cls), *others]))


def possibly_held(objects: Sequence[Any], saving: Saving) -> list[int]:
    """The positions of the objects that may be a global, a class attribute or a default."""
    held: set[int] = set()
    packages = set()
    ids = set(map(id, objects))
    search = saving.namer.references
    for cls in set(map(type, objects)):
        package = lookup.package_of(lookup.home_of(cls))
        if package not in sys.stdlib_module_names:
            _search_bases(cls, saving)
            packages.add(package)
    for package in packages:
        held |= ids & search.ids_of_globals(package)
    held |= ids & search.ids_of_members()
    return [position for position, obj in enumerate(objects) if id(obj) in held] if held else []


def _holder_of(obj: Any, home: str, search: global_references.GlobalReferences) -> str | None:
    # A script's globals are its working variables, and not constants.
    places = [] if home == MAIN else search.places_of(obj, lookup.package_of(home))
    if not places:
        return search.member_that_is(obj)
    # Importing the class imports its module and those above it, so these are sure to be there.
    module, name = min(places, key=lambda p: (p[0] != home, not lookup.is_within(home, p[0]), p))
    return f"{module}:{name}"


def original_of(copy: Any, node: nodes.Object, loading: Loading) -> Any:
    """The object that a loaded one is an exact copy of, or else the loaded one."""
    holder = node.same_as or f"{lookup.home_of(type(copy))}:{node.singleton}"
    original = (loading.find_holder if node.same_as else global_references.find)(holder)
    if type(original) is not type(copy) or _is_state(original, holder, loading):
        return copy
    layout = loading.layouts[type(copy)]
    # What a class recomputes may be there on one side only, and does not make the two differ.
    stored = {name for name, _ in node.named()}
    has_hooks = hooks_of(layout.cls) is not None
    ignored = {
        name
        for side in (copy, original)
        for name in layout.attributes_of(side)
        if layout.is_lazy(name) or (has_hooks and name not in stored and node.state is UNSET)
    }
    found = equality.difference(copy, original, loading.layouts, codecs.for_value, ignored)
    if found is None and has_hooks and node.setstate and loading.trust.may_run_code_of(layout.cls):
        # The state may hold values that are not among the attributes.
        states = state_of(copy, layout), state_of(original, layout)
        found = equality.difference(
            *states, loading.layouts, codecs.for_value, ignored - stored, (copy, original)
        )
    return original if found is None else copy


def _is_state(original: Any, holder: str, loading: Loading) -> bool:
    """Whether the program may go on to change one of its own objects, which a load must not see."""
    module, _, name = holder.partition(":")
    if not is_own(module) or recipes.global_name_of(original):
        return False
    layouts = loading.layouts
    data = contents.values_in(
        original, layouts, lambda value: value is original or not callable(value)
    )
    mutable = [value for value in data if _can_change(value, loading)]
    if not mutable:
        return False
    scope = lookup.own_dict(sys.modules.get(module))
    attributes = layouts[type(original)].attributes_of(original)
    steps = [[Step("attribute", attribute)] for attribute in attributes]
    is_changed = any(variables.is_variable(scope, name, one, original) for one in steps)
    home = lookup.own_dict(sys.modules.get(lookup.home_of(type(original))))
    if is_changed or any(variables.is_changed_attribute(home, one) for one in attributes):
        return True
    is_flat = len(mutable) == 1 and mutable[0] is original
    is_default = not name.isidentifier() and is_flat  # or an attribute of a class
    # A copy of a value with its own `__eq__` is as good. Any other copy is a different value.
    if type(original).__eq__ is not object.__eq__:
        return not is_default
    looks_constant = is_default or (name.isupper() and is_flat)
    return not (loading.is_static() or looks_constant)


def _can_change(value: Any, loading: Loading) -> bool:
    cls = type(value)
    if isinstance(value, (dict, list, set, bytearray, collections.deque, np.ndarray)):
        return True
    is_frozen = classes.is_frozen(cls) or has_role(cls, "frozen") or lookup.is_class(value)
    is_own_instance = is_own(lookup.home_of(cls)) and not is_frozen
    return is_own_instance and bool(loading.layouts[cls].attributes_of(value))
