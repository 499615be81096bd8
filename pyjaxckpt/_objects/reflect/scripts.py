"""A script is `__main__` while it runs, and has another name where it is imported.

A file keeps the name `__main__`, and notes the other one. No script is imported for its sake.
"""

import functools
import sys
from pathlib import Path, PurePath

from . import lookup
from .lookup import MAIN


def running_name() -> str:
    """The name under which the running script could be imported. Empty in a notebook."""
    spec = lookup.own_dict(sys.modules.get(MAIN)).get("__spec__")
    name = str(spec.name) if spec else _name_from_path(_file_of(MAIN))
    return name if is_importable(name) else ""


def is_importable(name: str) -> bool:
    return name != MAIN and all(map(str.isidentifier, name.split(".")))


@functools.cache
def _name_from_path(file: str) -> str:
    if not file.endswith(".py"):
        return ""
    path = Path(file).absolute()
    parts = [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").exists():
            break
        parts.append(folder.name)
    return ".".join(reversed(parts))


def _file_of(module: str) -> str:
    file = lookup.own_dict(sys.modules.get(module)).get("__file__")
    return file if type(file) is str else ""


def _lies_at(module: str, dotted: str) -> bool:
    """Whether an imported module's file is where `dotted` would be looked for, from some folder."""
    tail = tuple(f"{dotted.replace('.', '/')}.py".split("/"))
    return PurePath(_file_of(module)).parts[-len(tail) :] == tail


def is_running(module: str) -> bool:
    """Whether importing this name would run the script that is running now."""
    return module == running_name() or _lies_at(MAIN, module)


def imported_as(script: str) -> str | None:
    """The imported module that is this script, if there is exactly one."""
    if script in sys.modules:
        return script
    last = script.rpartition(".")[2]
    found = [
        module
        for module in list(sys.modules)
        if module.rpartition(".")[2] == last
        and lookup.is_users_own(module)
        and _lies_at(module, script)
    ]
    return found[0] if len(found) == 1 else None
