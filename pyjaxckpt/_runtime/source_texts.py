"""The text that each of the program's own files had when it was imported.

People edit their code while a job runs, and Python keeps no copy of what it has compiled.
"""

import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from types import ModuleType

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TEXTS: dict[str, str] = {}


def as_imported(file: str) -> str | None:
    """A file's text at its latest import, or when pyjaxckpt was imported if that was later."""
    return _TEXTS.get(file)


def all_imported() -> list[str]:
    return list(_TEXTS.values())


def remember(file: str, text: str) -> None:
    _TEXTS[file] = text


def forget(file: str) -> None:
    _TEXTS.pop(file, None)


@functools.cache
def _installed_roots() -> tuple[str, ...]:
    folders = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return tuple(f"{path}{os.sep}" for path in {*folders, *map(os.path.realpath, folders)})


def _looks_installed(path: str) -> bool:
    return path.startswith(_installed_roots()) or any(
        f"{os.sep}{folder}{os.sep}" in path for folder in _PACKAGE_FOLDERS
    )


@functools.lru_cache(maxsize=4096)
def is_installed(file: str) -> bool:
    """Whether a file is in the standard library or among the installed packages."""
    return _looks_installed(file) or _looks_installed(os.path.realpath(file))


def _read(file: object) -> None:
    if type(file) is not str or not file.endswith(".py"):
        return
    if not (file.startswith(_OURS) or _looks_installed(file)):
        # The import itself reports a file that cannot be read or decoded.
        with contextlib.suppress(OSError, SyntaxError, ValueError), open(file, "rb") as stream:
            remember(file, importlib.util.decode_source(stream.read()))


class _Observer:
    """A finder that finds nothing. It reads the file that the next finders are about to load."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> None:
        if name.partition(".")[0] in sys.stdlib_module_names:
            return
        if path is None or not all(_looks_installed(str(folder)) for folder in path):
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            _read(spec and spec.origin)


def observe_imports() -> None:
    """Remember the program's files that are imported already, and those that will be."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType:  # reading an attribute would wake a lazy module
            _read(vars(module).get("__file__"))
    sys.meta_path.insert(0, _Observer())
