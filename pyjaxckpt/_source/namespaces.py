"""Run stored source in modules of its own. This is the one place that runs text from a file."""

import builtins
import importlib.util
import linecache
import sys
import threading
import types
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import CheckpointError, MismatchError
from .._format import scalars
from .._format.graph.source import VALUE_GETTER, Source
from .._io import checkpoint
from .._io.document import CheckpointDocument
from .._objects.code.summaries import summarise
from .._objects.decoding.decode import load_tree
from .._objects.decoding.plan import LoadOptions
from .._objects.decoding.renames import Renames
from .._objects.history import HISTORIES
from .._objects.kinds.custom import USER_CODECS
from .._objects.reflect import lookup, private_names
from .._objects.reflect.classes import ClassLayouts
from .._objects.trust.policy import Policy
from .._runtime import source_texts
from .._runtime.display import one_line
from .._storage.streams import BytesPlace
from . import vetting

_LOCK = threading.RLock()
_LOADED: dict[str, "Namespace"] = {}  # by the names of their packages


def namespace_for(source: Source, trust: Sequence[Any]) -> "Namespace":
    """The modules of a source, which is run the first time that it is asked for."""
    package = private_names.PREFIX + source.digest[:32]
    with _LOCK:
        if package not in _LOADED:
            namespace = Namespace(source, package, trust)
            namespace.run()
            _LOADED[package] = namespace
        return _LOADED[package]


def loaded(package: str) -> "Namespace":
    return _LOADED[package]


class Namespace:
    """A package that holds the modules of one source, under the names that their author used."""

    def __init__(self, source: Source, package: str, trust: Sequence[Any]) -> None:
        self.source = source
        self.package = package
        self._trust = trust
        self._texts = dict(source.modules)
        self._codes: dict[str, types.CodeType] = {}
        self._first_state: dict[tuple[str, str], list[str]] = {}
        additions = {"__import__": self._import, VALUE_GETTER: self._stored_value}
        self._builtins = vars(builtins) | additions

    @property
    def renames(self) -> dict[str, str]:
        return {name: f"{self.package}.{name}" for name in self.source.packages}

    def run(self) -> None:
        vetting.check_names(self.source)
        self._codes = {n: vetting.compiled(n, t, self._file_of(n)) for n, t in self._texts.items()}
        sys.modules[self.package] = self._empty_module(self.package, is_package=True)
        try:
            for name in self._texts:
                self._module(name)
        except BaseException:
            self.discard()
            raise
        self._first_state = self._state()

    def discard(self) -> None:
        for name in [name for name in list(sys.modules) if lookup.is_within(name, self.package)]:
            del sys.modules[name]
        for file in map(self._file_of, self._texts):
            source_texts.forget(file)
            linecache.cache.pop(file, None)
        for table in (HISTORIES, USER_CODECS):
            for cls in [c for c in table if lookup.is_within(lookup.home_of(c), self.package)]:
                del table[cls]

    def has_changed(self) -> bool:
        """Whether the program has given one of its globals another value since it was run."""
        return self._state() != self._first_state

    def _state(self) -> dict[tuple[str, str], list[str]]:
        layouts = ClassLayouts()
        state = {}
        for module in self._texts:
            for name, value in list(vars(sys.modules[f"{self.package}.{module}"]).items()):
                if not name.startswith("__"):
                    summary = summarise(value, lookup.plain_name, layouts)
                    state[module, name] = [*summary.portable, *summary.exact]
        return state

    def _file_of(self, module: str) -> str:
        return f"{self.package}/{vetting.path_of(module, self.source)}"

    def _empty_module(self, name: str, *, is_package: bool) -> types.ModuleType:
        spec = importlib.util.spec_from_loader(name, None, is_package=is_package)
        assert spec is not None
        return importlib.util.module_from_spec(spec)

    def _module(self, name: str) -> types.ModuleType:
        """Import one of the source's modules. A package that has no text of its own is empty."""
        parent, _, last = name.rpartition(".")
        holder = self._module(parent) if parent else sys.modules[self.package]
        private = f"{self.package}.{name}"
        if private in sys.modules:
            return sys.modules[private]
        if not self._has(name):
            raise ModuleNotFoundError(f"the stored source has no module {name!r}", name=name)
        module = self._empty_module(private, is_package=self.source.is_package(name))
        sys.modules[private] = module
        if name in self._texts:
            self._run_module(name, module)
        setattr(holder, last, module)
        return module

    def _has(self, name: str) -> bool:
        return name in self._texts or self.source.is_package(name)

    def _run_module(self, name: str, module: types.ModuleType) -> None:
        file = self._file_of(name)
        text = self._texts[name]
        vars(module).update(__file__=file, __builtins__=self._builtins)
        source_texts.remember(file, text)
        linecache.cache[file] = len(text), None, [f"{line}\n" for line in text.split("\n")], file
        try:
            exec(self._codes[name], vars(module))  # noqa: S102
        except CheckpointError:
            raise
        except Exception as error:
            problem = one_line(f"{type(error).__name__}: {error}", 500)
            raise MismatchError(
                f"the stored module {name} failed as it ran ({problem}). Install the libraries that"
                " `pyjaxckpt source FILE` lists, in the versions that wrote the file."
            ) from error

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """What the `import` statement calls inside the source."""
        if level:
            package = private_names.original((globals or {}).get("__package__") or "")
            name = importlib.util.resolve_name("." * level + name, package)
        if lookup.package_of(name) not in self.source.packages:
            return builtins.__import__(name, globals, locals, fromlist or ())
        module = self._module(name)
        for member in fromlist or ():
            if self._has(f"{name}.{member}") and member not in vars(module):
                self._module(f"{name}.{member}")
        return module if fromlist else self._module(lookup.package_of(name))

    def _stored_value(self, number: int) -> Any:
        options = LoadOptions(Policy([*self._trust, self.package]), Renames(self.renames))
        place = BytesPlace(scalars.parse_bytes(self.source.values[number]))
        return checkpoint.read(place, lambda file: load_tree(CheckpointDocument(file), options))
