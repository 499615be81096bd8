"""The record that describes a library."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from ..leaf_codec import LeafCodec
from ..reflect.lookup import ABSENT, own_dict

ClassRole: TypeAlias = Literal[
    "array",  # has the attributes and methods of an array
    "index_update",  # what `array.at[index]` gives
    "mapping",  # has the methods of a dictionary
    "function",  # is code, which a stored lambda may call and may not look into
    "bound_method",  # must be kept from a stored lambda, as Python's own are
    "enumeration",  # its subclasses are sets of names, as enums are
    "plain_hooks",  # its flatten, unflatten and hash move values about, and call none of them
    "fetches_names",  # takes attributes by names that it holds, which its adapter checks
    "passes_names",  # takes attributes by names among its arguments, which nothing can check
    "frozen",  # its attributes cannot be assigned to, though it is no frozen dataclass
    "reference",  # two paths to one instance are a tie, though it is a pytree
    "call_state",  # a call of its holder changes it, so a program must trace a copy
    "attribute_items",  # `obj[name]` gives any attribute
]
Guard: TypeAlias = Callable[[Any, dict[str, Any]], None]
# Keywords that code which only computes may not pass, since their values are paths or names.
UNSAFE_KEYWORDS = frozenset({"compiler_options", "method"})


class Adapter(NamedTuple):
    """Special care for a class with attributes that are live state, and not data."""

    prepare: Callable[[Any, dict[str, Any]], None]  # edits the attributes about to be saved
    # Undoes that on the loaded object. It may refuse the object, or return one for its place.
    finish: Callable[[Any], Any]
    # May refuse a node of a stored tree definition, given its class, aux data and children.
    check_treedef: Callable[[type, Any, list[Any]], None] | None = None


class OptimiserStates(NamedTuple):
    """What the states of a library's optimisers hold, where they repeat a model's shape."""

    prefixes: tuple[str, ...]  # of the names of its NamedTuples
    hole: str  # the end of the name of what stands for a weight that has no state
    masked: str  # the same for the state that covers only some weights
    factored: str  # and for the one that keeps rows and columns in the place of a matrix
    unfactored: str  # the field in which that one keeps the state of a vector
    moments: frozenset[str]  # the fields that start at zero
    average: str  # the field that averages updates in a chain, and often weights outside one
    weight_copies: frozenset[str]

    def includes(self, name: str) -> bool:
        return name.startswith(self.prefixes) and not name.endswith(self.hole)

    def is_mirror(self, field: str) -> bool:
        return field in self.moments or field == self.average


@dataclasses.dataclass(frozen=True)
class Library:
    """All that is known about one library, apart from its names in admitted.txt."""

    package: str
    # Where public names are looked for, best first. The default policy imports no other module.
    public: tuple[str, ...]
    # Private modules that no public parent imports, each with the public module that does.
    imported_by: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Functions that a file may not name, because an option of theirs can name a file or the like.
    # Code that only computes may call them, without those options.
    in_source: frozenset[str] = frozenset()
    # Methods of its values that such code may call, and attributes that it may not touch.
    safe_methods: frozenset[str] = frozenset()
    unsafe_attributes: frozenset[str] = frozenset()
    changing_methods: frozenset[str] = frozenset()  # it may call these only on what it has made

    # The tables below are keyed by the name of a base class, as `lookup.base_names` spells it.
    adapters: Mapping[str, Adapter] = dataclasses.field(default_factory=dict)
    roles: Mapping[str, ClassRole] = dataclasses.field(default_factory=dict)
    # Functions that give an object to store in the place of an instance. Its adapter undoes that.
    proxies: Mapping[str, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    # Base classes whose own code calls no method of what an instance holds.
    passive: frozenset[str] = frozenset()
    # Classes that wrap one array and pass its attributes on, with the attribute that holds it.
    boxes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Stored names of mappings that are keyed by the attribute names of a model, at every depth.
    mirrors: tuple[str, ...] = ()
    # Listed methods that take an attribute by a name among their keywords, and the check of each
    # call, which gets the instance and the keywords.
    guards: Mapping[str, Guard] = dataclasses.field(default_factory=dict)
    codecs: tuple[LeafCodec, ...] = ()
    # Its wrappers copy the private attributes of what they wrap, and these are not saved.
    copies_attributes: bool = False


def drop_copied(wrapper: Any, attributes: dict[str, Any]) -> None:
    """Leave out the private attributes that `functools.wraps` copied, as from a jitted function."""
    copied = own_dict(attributes.get("__wrapped__"))
    for name, value in list(attributes.items()):
        if name[:1] == "_" != name[1:2] and copied.get(name, ABSENT) is value:
            del attributes[name]


WRAPPER = Adapter(drop_copied, lambda wrapper: None)


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def names(table: dict[str, str]) -> frozenset[str]:
    """Spell out a table that has, for each module, its names with spaces between them."""
    return frozenset(f"{module}:{name}" for module, text in table.items() for name in text.split())
