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
    PeerTimeoutError,
    StepExistsError,
    StepNotFoundError,
    UnsupportedError,
    UntrustedError,
)
from ._version import __version__

if TYPE_CHECKING:
    from ._api.average import average
    from ._api.check import check
    from ._api.formerly import formerly
    from ._api.info import info
    from ._api.load import load, load_into, loads
    from ._api.manager import Manager
    from ._api.programs import load_program, program
    from ._api.read import load_arrays, verify
    from ._api.reader import Reader
    from ._api.register import register
    from ._api.save import dumps, save, save_async
    from ._api.save_arrays import save_arrays
    from ._api.trust import trust
    from ._arrays.targets import ArraysAs, ShardingRule
    from ._format.graph.paths import TreePath
    from ._inspect.info import ArrayInfo, Info, ProgramInfo, ShardingInfo
    from ._objects.decoding.edits import Replace
    from ._objects.decoding.renames import Rename
    from ._objects.kinds.stand_ins import StandIn
    from ._objects.rehearsal import Report
    from ._objects.templates.report import LoadReport
    from ._objects.trust.grants import TrustGrant
    from ._programs.running import Program
    from ._programs.specs import ProgramSpec
    from ._runtime.progress import Progress
    from ._storage.locate import Location, StorageOptions
    from ._weights.lazy_array import LazyArray
    from ._weights.names import Selection
    from ._weights.table import Mapped, PathTable

# Imported on first use, so that looking inside a file never starts JAX.
_HOMES = {
    "ArrayInfo": "_inspect.info",
    "ArraysAs": "_arrays.targets",
    "Info": "_inspect.info",
    "LazyArray": "_weights.lazy_array",
    "LoadReport": "_objects.templates.report",
    "Location": "_storage.locate",
    "Manager": "_api.manager",
    "Mapped": "_weights.table",
    "PathTable": "_weights.table",
    "Program": "_programs.running",
    "ProgramInfo": "_inspect.info",
    "ProgramSpec": "_programs.specs",
    "Progress": "_runtime.progress",
    "Reader": "_api.reader",
    "Rename": "_objects.decoding.renames",
    "Replace": "_objects.decoding.edits",
    "Report": "_objects.rehearsal",
    "Selection": "_weights.names",
    "ShardingInfo": "_inspect.info",
    "ShardingRule": "_arrays.targets",
    "StandIn": "_objects.kinds.stand_ins",
    "StorageOptions": "_storage.locate",
    "TreePath": "_format.graph.paths",
    "TrustGrant": "_objects.trust.grants",
    "average": "_api.average",
    "check": "_api.check",
    "dumps": "_api.save",
    "formerly": "_api.formerly",
    "info": "_api.info",
    "load": "_api.load",
    "load_arrays": "_api.read",
    "load_into": "_api.load",
    "load_program": "_api.programs",
    "loads": "_api.load",
    "program": "_api.programs",
    "register": "_api.register",
    "save": "_api.save",
    "save_arrays": "_api.save_arrays",
    "save_async": "_api.save",
    "trust": "_api.trust",
    "verify": "_api.read",
}
__all__ = [
    "ArrayInfo",
    "ArraysAs",
    "CheckpointError",
    "CheckpointWarning",
    "FormatError",
    "Info",
    "LazyArray",
    "LoadReport",
    "Location",
    "Manager",
    "Mapped",
    "MismatchError",
    "PathTable",
    "PeerTimeoutError",
    "Program",
    "ProgramInfo",
    "ProgramSpec",
    "Progress",
    "Reader",
    "Rename",
    "Replace",
    "Report",
    "Selection",
    "ShardingInfo",
    "ShardingRule",
    "StandIn",
    "StepExistsError",
    "StepNotFoundError",
    "StorageOptions",
    "TreePath",
    "TrustGrant",
    "UnsupportedError",
    "UntrustedError",
    "__version__",
    "average",
    "check",
    "dumps",
    "formerly",
    "info",
    "load",
    "load_arrays",
    "load_into",
    "load_program",
    "loads",
    "program",
    "register",
    "save",
    "save_arrays",
    "save_async",
    "trust",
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
