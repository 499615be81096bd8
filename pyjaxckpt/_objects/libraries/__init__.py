"""What is known about each library: one short file apiece, none of which imports it early."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..reflect import lookup
from . import (
    diffrax,
    equinox,
    flax,
    jax,
    jaxopt,
    jaxtyping,
    lineax,
    numpy,
    optax,
    optimistix,
    pandas,
    python,
)
from .library import Adapter, ClassRole, Guard, Library

_KNOWN = (diffrax, equinox, flax, jax, jaxopt, lineax, numpy, optax, optimistix)
LIBRARIES: dict[str, Library] = {file.LIBRARY.package: file.LIBRARY for file in _KNOWN}
LIBRARIES |= {"jaxlib": jax.LIBRARY, "ml_dtypes": numpy.ML_DTYPES}

STANDARD_NAMES = python.NAMES
IN_SOURCE = python.IN_SOURCE.union(*(one.in_source for one in LIBRARIES.values()))
SAFE_METHODS = python.SAFE_METHODS.union(*(one.safe_methods for one in LIBRARIES.values()))
UNSAFE_ATTRIBUTES = python.UNSAFE_ATTRIBUTES.union(
    *(one.unsafe_attributes for one in LIBRARIES.values())
)
CHANGING_METHODS = frozenset().union(*(one.changing_methods for one in LIBRARIES.values()))
MUTATORS = python.MUTATORS
PRIMITIVES = equinox.PRIMITIVES
MIRRORS = frozenset(name for file in _KNOWN for name in file.LIBRARY.mirrors)
OPTIMISER_STATES = optax.STATES
NNX = flax
CODECS = [codec for file in _KNOWN for codec in file.LIBRARY.codecs]
# These have codecs, and are otherwise like any installed package: none of their names is trusted.
CODECS += [*jaxtyping.CODECS, *pandas.CODECS]

_ADAPTERS = {name: found for one in LIBRARIES.values() for name, found in one.adapters.items()}
_ROLES = {name: found for one in LIBRARIES.values() for name, found in one.roles.items()}
_BOXES = {name: found for one in LIBRARIES.values() for name, found in one.boxes.items()}
_PROXIES = {name: found for one in LIBRARIES.values() for name, found in one.proxies.items()}
_WITH_EFFECTS = {
    "module": "types:ModuleType",
    "path": "pathlib:Path",
    "logger": "logging:Logger",
    "pandas": "pandas:DataFrame",
}
_PASSIVE = {name for one in LIBRARIES.values() for name in one.passive}
_GUARDS = {name: found for one in LIBRARIES.values() for name, found in one.guards.items()}


def library_of(module: str) -> Library | None:
    return LIBRARIES.get(module.partition(".")[0])


def is_own(module: str) -> bool:
    """Whether a module is the program's own code. A known library never is, however installed."""
    return library_of(module) is None and lookup.is_users_own(module)


def own_modules() -> list[str]:
    return _own_among(len(sys.modules), next(reversed(sys.modules)))


@functools.lru_cache(maxsize=1)
def _own_among(count: int, newest: str) -> list[str]:
    """The arguments only say when the answer may have changed."""
    return [name for name in list(sys.modules) if name != "__mp_main__" and is_own(name)]


@lookup.cached_by_class
def proxy_for(cls: type) -> Callable[[Any], Any] | None:
    """The function that gives what is stored in the place of an instance, if anything is."""
    return next((_PROXIES[name] for name in lookup.base_names(cls) if name in _PROXIES), None)


def stored_class(obj: Any) -> type:
    proxy = proxy_for(type(obj))
    return type(proxy(obj) if proxy else obj)


@lookup.cached_by_class
def adapter_for(cls: type) -> Adapter | None:
    """The adapter of the nearest base class that has one."""
    return next((_ADAPTERS[name] for name in lookup.base_names(cls) if name in _ADAPTERS), None)


def token_name(cls: type) -> str | None:
    """The global that stands for every instance of a class, if the class is a library's token."""
    if not equinox.is_token_class(cls):
        return None
    homes = ((home, lookup.own_dict(sys.modules.get(home))) for home in lineax.TOKEN_HOMES)
    found = (f"{home}:{n}" for home, held in homes for n, v in held.items() if type(v) is cls)
    return next(found, None)


def guard_for(function: Any) -> Guard | None:
    """The check that each call of this method needs, once a file has got hold of it."""
    return next((guard for name, guard in _GUARDS.items() if lookup.find(name) is function), None)


def guarded_methods() -> set[str]:
    return {name.rpartition(".")[2] for name in _GUARDS}


def effects_of(codec: str, fields: Sequence[Any]) -> str:
    """The name to trust, if a codec's value has methods that reach files or the program."""
    is_pure_path = codec == "path" and fields[0] != "native"
    return "" if is_pure_path else _WITH_EFFECTS.get(codec, "")


def takes_names(name: str) -> bool:
    """Whether a stored name is of, or in, a class that takes attributes by names that it holds."""
    module, _, qualname = name.partition(":")
    cls = f"{lookup.package_of(module)}:{qualname.partition('.')[0]}"
    return _ROLES.get(cls) in ("fetches_names", "attribute_items")


def is_active(cls: type) -> bool:
    """Whether a known library's code in the class may call methods of what an instance holds."""
    bases = zip(cls.__mro__, lookup.base_names(cls))
    known = (name for base, name in bases if library_of(str(base.__module__)))
    return not issubclass(cls, tuple) and not _PASSIVE.issuperset(known)


def has_role(cls: type, role: ClassRole, *, inherited: bool = True) -> bool:
    return role in _roles_of(cls)[: None if inherited else 1]


@lookup.cached_by_class
def _roles_of(cls: type) -> tuple[ClassRole | None, ...]:
    # A full name tells a class from another of its package that has the same bare name.
    bases = zip(map(lookup.plain_name, cls.__mro__), lookup.base_names(cls))
    return tuple(_ROLES.get(full) or _ROLES.get(short) for full, short in bases)


def boxed_attribute(cls: type) -> str | None:
    """The attribute that holds the array, if the class is a box around one."""
    return next((_BOXES[name] for name in lookup.base_names(cls) if name in _BOXES), None)
