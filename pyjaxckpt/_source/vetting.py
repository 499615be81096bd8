"""What is checked of a source before any of it is run or written out. It imports no JAX."""

import ast
import importlib.util
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import FormatError, MismatchError
from .._format.graph.source import Source
from .._objects.reflect import source as syntax_trees
from .._objects.reflect.lookup import MAIN
from .._runtime.display import one_line
from .._runtime.source_texts import is_installed

_NEVER_STORED = ("pyjaxckpt", "sitecustomize", "usercustomize")  # Python imports two by itself


def check_names(source: Source) -> None:
    """Refuse a module that would take the place of one that its reader takes for granted."""
    for package in source.packages:
        if package != MAIN and is_taken(package):
            raise MismatchError(
                f"the source has a module {package}, which would shadow the installed one. If that"
                " is the code that this file needs, a plain load will use it."
            )


def is_taken(package: str) -> bool:
    if package in sys.stdlib_module_names or package in _NEVER_STORED:
        return True
    module = sys.modules.get(package)
    # Looking for a package runs none of it.
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(package)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(is_installed(place) for place in places if place)


def path_of(module: str, source: Source) -> str:
    """Where a module's file lies, from the folder that it is imported from."""
    return module.replace(".", "/") + ("/__init__.py" if source.is_package(module) else ".py")


def parsed(module: str, text: str) -> ast.Module:
    with _compiling(module):
        return syntax_trees.compiled(text, ast.PyCF_ONLY_AST)  # type: ignore[no-any-return]


def compiled(module: str, text: str, filename: str) -> types.CodeType:
    with _compiling(module):
        return syntax_trees.relocated(syntax_trees.compiled(text), filename)


@contextmanager
def _compiling(module: str) -> Iterator[None]:
    try:
        yield
    except (RecursionError, MemoryError):
        raise FormatError(f"the stored module {module} is nested too deeply.", "limit") from None
    except (SyntaxError, ValueError) as error:
        raise MismatchError(
            f"the stored module {module} is not valid on this Python ({one_line(str(error), 300)})."
            " Use the version that wrote the file."
        ) from None
