"""Save any JAX pytree, and load it with no template and no pickle.

>>> import jax.numpy as jnp, pyjaxckpt as ckpt
>>> ckpt.loads(ckpt.dumps({"weight": jnp.ones(2), "step": 3}))
{'weight': Array([1., 1.], dtype=float32), 'step': 3}
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import (
    CheckpointError as CheckpointError,
    CheckpointWarning as CheckpointWarning,
    FormatError as FormatError,
    MismatchError as MismatchError,
    PeerTimeoutError as PeerTimeoutError,
    StepExistsError as StepExistsError,
    StepNotFoundError as StepNotFoundError,
    UnsupportedError as UnsupportedError,
    UntrustedError as UntrustedError,
)
from ._runtime import source_texts as _source_texts
from ._runtime.gc_pause import deferred_collection as _deferred_collection
from ._version import __version__ as __version__

if TYPE_CHECKING:
    from ._api.average import average as average
    from ._api.check import check as check
    from ._api.formerly import formerly as formerly
    from ._api.info import info as info
    from ._api.load import load as load, loads as loads
    from ._api.load_into import load_into as load_into
    from ._api.load_with_source import load_with_source as load_with_source
    from ._api.manager import Manager as Manager
    from ._api.programs import load_program as load_program, program as program
    from ._api.read import load_arrays as load_arrays, verify as verify
    from ._api.reader import Reader as Reader
    from ._api.register import register as register
    from ._api.save import dumps as dumps, save as save, save_async as save_async
    from ._api.save_arrays import save_arrays as save_arrays
    from ._api.trust import trust as trust
    from ._arrays.targets import ArraysAs as ArraysAs, ShardingRule as ShardingRule
    from ._format.graph.paths import TreePath as TreePath
    from ._inspect.info import (
        ArrayInfo as ArrayInfo,
        Info as Info,
        ProgramInfo as ProgramInfo,
        ShardingInfo as ShardingInfo,
        SourceInfo as SourceInfo,
    )
    from ._objects.decoding.edits import Replace as Replace
    from ._objects.decoding.renames import Rename as Rename
    from ._objects.kinds.stand_ins import StandIn as StandIn
    from ._objects.rehearsal import Report as Report
    from ._objects.templates.report import LoadReport as LoadReport
    from ._objects.trust.grants import TrustGrant as TrustGrant
    from ._programs.running import Program as Program
    from ._programs.specs import ProgramSpec as ProgramSpec
    from ._runtime.progress import Progress as Progress
    from ._saving.result import SaveResult as SaveResult
    from ._storage.locate import Location as Location, StorageOptions as StorageOptions
    from ._weights.lazy_array import LazyArray as LazyArray
    from ._weights.names import Selection as Selection
    from ._weights.table import Mapped as Mapped, PathTable as PathTable

_source_texts.observe_imports()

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
    "SaveResult": "_saving.result",
    "Selection": "_weights.names",
    "ShardingInfo": "_inspect.info",
    "ShardingRule": "_arrays.targets",
    "SourceInfo": "_inspect.info",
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
    "load_into": "_api.load_into",
    "load_program": "_api.programs",
    "load_with_source": "_api.load_with_source",
    "loads": "_api.load",
    "program": "_api.programs",
    "register": "_api.register",
    "save": "_api.save",
    "save_arrays": "_api.save_arrays",
    "save_async": "_api.save",
    "trust": "_api.trust",
    "verify": "_api.read",
}

if not TYPE_CHECKING:  # a type checker goes by the imports above
    _ERRORS = [name for name in globals() if name.endswith(("Error", "Warning"))]
    __all__ = sorted([*_ERRORS, *_HOMES, "__version__"])

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _deferred_collection():  # a full one, over JAX's objects, takes as long as our imports
            globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return list(__all__)
