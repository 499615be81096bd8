"""Keep `is` working for an instance that is a global, a class attribute or a default argument.

It is stored by value like any other, with its holder as a hint. A load returns the holder's object
in place of the copy only if the two are still equal.
"""

import sys
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from ..._format.graph import nodes
from ..libraries import is_own, library_of
from ..reflect import contents, global_references, lookup
from ..reflect.classes import ClassLayout
from ..reflect.lookup import MAIN
from . import codecs, equality
from .kind import Loading, Saving
from .state_hooks import hooks_of, state_of


def hint_for(obj: Any, layout: ClassLayout, saving: Saving) -> dict[str, str]:
    """The member of its node that names the object's holder, if it has one."""
    home = lookup.home_of(layout.cls)
    if saving.is_template or lookup.package_of(home) in sys.stdlib_module_names:
        return {}
    saving.namer.references.include(home)
    if library_of(home) and layout.is_node and layout.cls.__eq__ is not object.__eq__:
        return {}  # these libraries compare their nodes by value
    holder = _holder_of(obj, home, saving.namer.references)
    # A program's own global model must load as a copy: the program may go on training the global.
    if holder is None or (is_own(home) and contents.holds_arrays(obj, saving.layouts)):
        return {}
    module, _, name = holder.partition(":")
    return {"singleton": name} if module == home and name.isidentifier() else {"same_as": holder}


def possibly_held(objects: Sequence[Any], saving: Saving) -> list[int]:
    """The positions of the objects that may be a global, a class attribute or a default."""
    homes = {lookup.home_of(cls) for cls in set(map(type, objects))}
    held: set[int] = set()
    ids = set(map(id, objects))
    search = saving.namer.references
    for home in homes:
        package = lookup.package_of(home)
        if package not in sys.stdlib_module_names:
            search.include(home)
            held |= ids & search.globals_in(package).keys()
    held |= ids & search.ids_of_members()
    return [position for position, obj in enumerate(objects) if id(obj) in held] if held else []


def _holder_of(obj: Any, home: str, search: global_references.GlobalReferences) -> str | None:
    # A script's globals are its working variables, and not constants.
    places = [] if home == MAIN else search.globals_in(lookup.package_of(home)).get(id(obj))
    if not places:
        return search.member_that_is(obj)
    # Importing the class imports its module and those above it, so these are sure to be there.
    module, name = min(places, key=lambda p: (p[0] != home, not lookup.is_within(home, p[0]), p))
    return f"{module}:{name}"


def original_of(copy: Any, node: nodes.Object, loading: Loading) -> Any:
    """The object that a loaded one is an exact copy of, or else the loaded one."""
    if node.same_as:
        original = loading.find_holder(node.same_as)
    else:
        original = global_references.find(f"{lookup.home_of(type(copy))}:{node.singleton}")
    if type(original) is not type(copy):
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
