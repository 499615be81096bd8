"""Save any JAX pytree, and load it with no template and no pickle.

>>> import jax.numpy as jnp, pyjaxckpt as ckpt
>>> ckpt.loads(ckpt.dumps({"weight": jnp.ones(2), "step": 3}))
{'weight': Array([1., 1.], dtype=float32), 'step': 3}
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import (
    CheckpointError,
    CheckpointWarning,
    FormatError,
    MismatchError,
    UnsupportedError,
    UntrustedError,
)
from ._version import __version__

if TYPE_CHECKING:
    from ._api.info import info
    from ._api.load import load, load_into, loads
    from ._api.manager import Manager
    from ._api.read import load_arrays, verify
    from ._api.register import register
    from ._api.save import dumps, save, save_async
    from ._inspect.info import Info

# Imported on first use, so that looking inside a file never starts JAX.
_HOMES = {
    "Info": "_inspect.info",
    "Manager": "_api.manager",
    "dumps": "_api.save",
    "info": "_api.info",
    "load": "_api.load",
    "load_arrays": "_api.read",
    "load_into": "_api.load",
    "loads": "_api.load",
    "register": "_api.register",
    "save": "_api.save",
    "save_async": "_api.save",
    "verify": "_api.read",
}
__all__ = [
    "CheckpointError",
    "CheckpointWarning",
    "FormatError",
    "Info",
    "Manager",
    "MismatchError",
    "UnsupportedError",
    "UntrustedError",
    "__version__",
    "dumps",
    "info",
    "load",
    "load_arrays",
    "load_into",
    "loads",
    "register",
    "save",
    "save_async",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return list(__all__)
