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
    from ._background import save_async
    from ._info import Info, info
    from ._load import load, loads
    from ._load_arrays import load_arrays
    from ._load_into import load_into
    from ._manager import Manager
    from ._objects.registry import register
    from ._save import dumps, save
    from ._verify import verify

# Imported on first use, so that looking inside a file never starts JAX.
_HOMES = {
    "Info": "_info",
    "Manager": "_manager",
    "dumps": "_save",
    "info": "_info",
    "load": "_load",
    "load_arrays": "_load_arrays",
    "load_into": "_load_into",
    "loads": "_load",
    "register": "_objects.registry",
    "save": "_save",
    "save_async": "_background",
    "verify": "_verify",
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
