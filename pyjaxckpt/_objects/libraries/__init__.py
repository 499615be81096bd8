"""What is known about each library: one short file apiece, none of which imports it early."""

import functools

from ..reflect import lookup
from . import diffrax, equinox, flax, jax, jaxopt, lineax, numpy, optax, optimistix, python
from .library import Adapter, Library

_KNOWN = (diffrax, equinox, flax, jax, jaxopt, lineax, numpy, optax, optimistix)
LIBRARIES: dict[str, Library] = {file.LIBRARY.package: file.LIBRARY for file in _KNOWN}
LIBRARIES |= {"jaxlib": jax.LIBRARY, "ml_dtypes": numpy.ML_DTYPES}

STANDARD_NAMES = python.NAMES


def library_of(module: str) -> Library | None:
    return LIBRARIES.get(module.partition(".")[0])


def is_own(module: str) -> bool:
    return library_of(module) is None and lookup.is_users_own(module)


@functools.lru_cache(maxsize=1024)
def adapter_for(cls: type) -> Adapter | None:
    """The adapter of the nearest base class that has one."""
    for name in lookup.base_names(cls):
        library = library_of(name.partition(":")[0])
        if library and name in library.adapters:
            return library.adapters[name]
    return None
