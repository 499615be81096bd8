"""Why the source of a tree cannot be stored, and what to do about it."""

import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from .._errors import UnsupportedError
from .._objects.code.own_code import Scope, is_own_function, is_own_module, module_of, narrow
from .._objects.libraries import library_of
from .._objects.reflect import lookup
from .._objects.reflect.private_names import original
from .._runtime.cpython.reads import Read
from .._runtime.display import bullets
from .statements import Statement

CODE = "source"

_BY_COMPUTED_NAME: dict[tuple[str | int, ...], str] = {
    **{(name,): f"calls {name}" for name in ("eval", "exec", "globals", "__import__")},
    ("__file__",): "reads __file__",
    ("sys", "modules"): "reads sys.modules",
    ("importlib", "import_module"): "calls import_module",
    ("import_module",): "calls import_module",
}


def refusal(problem: str) -> UnsupportedError:
    message = f"cannot save the source: {problem} Or save without source=True."
    return UnsupportedError(message, CODE)


def check_readable(read: Read, scope: Scope, statement: Statement) -> None:
    """Refuse code that finds other code, or files, by names that only running it would give."""
    words = (read.name, *(step.key for step in read.steps))
    problem = _BY_COMPUTED_NAME.get(words[:1]) or _BY_COMPUTED_NAME.get(words[:2])
    problem = "calls __subclasses__" if "__subclasses__" in words else problem
    if problem and not is_own_function(scope.get(read.name)):
        raise refusal(
            f"the definition at line {statement.node.lineno} of {original(module_of(scope))}"
            f" {problem}, so what it needs cannot be known. Name what it uses, as in a dictionary."
        )


def check_library_settings(module: ModuleType, read: Read) -> None:
    """Refuse `flags.FLAGS.rate`, which the program has put into a library's own global."""
    value: Any = module
    steps = read.steps
    while steps and lookup.is_module(value) and not is_own_module(value):
        value = vars(value).get(str(steps[0].key))
        steps = steps[1:]
    home = lookup.package_of(lookup.home_of(type(value)))
    is_foreign = not (library_of(home) or home in sys.stdlib_module_names)
    if (
        value is not module
        and is_foreign
        and hasattr(type(value), "__getattr__")
        and narrow(value, steps)[1]
    ):
        holder = read.name + "".join(map(str, read.steps[: len(read.steps) - len(steps)]))
        raise refusal(
            f"it reads {holder}{steps[0]}, which the program has set inside a library. Write"
            f" FLAGS = {holder} at the top of the module, and read that."
        )


def lost_variable(name: str, statement: Statement | None) -> UnsupportedError:
    where = f" at line {statement.node.lineno}" if statement else ""
    return refusal(
        f"the definition{where}, inside a function, is made from the variable {name}, whose value"
        " it has not kept. Assign the variable itself to an attribute of the class, or define the"
        " class at the top level."
    )


def unstorable(name: str, error: UnsupportedError) -> UnsupportedError:
    return refusal(
        f"it reads {original(name)}, which cannot be stored ({error})\nKeep that out of the"
        " model's code."
    )


def no_text(name: str) -> UnsupportedError:
    return refusal(
        f"the text of {original(name)} is missing, or was edited after it had run. Define it with"
        " `class` or `def`, in a file or a notebook."
    )


def made_by_libraries(names: Iterable[str]) -> UnsupportedError:
    return refusal(
        f"a library made these classes, and no name leads to them:{bullets(names)}\nAssign each to"
        " a global of your own."
    )


def not_alike(problems: Mapping[str, str]) -> UnsupportedError:
    lines = (f"{original(name)} {problem}" for name, problem in problems.items())
    return refusal(
        f"its text would not stand alone:{bullets(lines, 12)}\nThis happens if a definition is"
        " changed by code that is not at the top level of its module. Move that code there."
    )


def two_versions(module: str) -> UnsupportedError:
    return refusal(f"the tree uses two versions of {original(module)}. Save them in two files.")
