"""What is known about each library: one short file apiece, none of which imports it early."""

from . import diffrax, equinox, flax, jax, jaxopt, lineax, numpy, optax, optimistix, python
from .library import Library

_KNOWN = (diffrax, equinox, flax, jax, jaxopt, lineax, numpy, optax, optimistix)
LIBRARIES: dict[str, Library] = {file.LIBRARY.package: file.LIBRARY for file in _KNOWN}
LIBRARIES |= {"jaxlib": jax.LIBRARY, "ml_dtypes": numpy.ML_DTYPES}

STANDARD_NAMES = python.NAMES


def library_of(module: str) -> Library | None:
    return LIBRARIES.get(module.partition(".")[0])
