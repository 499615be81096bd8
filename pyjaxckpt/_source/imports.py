"""Import statements: what they give, and their text with only the names that are used."""

import ast
import importlib.util
import sys
from collections.abc import Collection
from typing import Any

from .._objects.code.own_code import Scope, is_own_module, module_of
from .._objects.code.reach import imported_module
from .._objects.libraries import is_own
from .._objects.reflect import lookup, private_names, syntax
from .._objects.reflect.lookup import ABSENT
from .._runtime.cpython.reads import Import, Read
from .._runtime.source_texts import is_installed
from .remarks import AS_SAVED
from .statements import Statement


def alias_in(statement: Statement, name: str) -> ast.alias | None:
    """The part of an import statement that binds a name. None for any other statement."""
    node = statement.node
    aliases = node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ()
    return next((alias for alias in aliases if name in syntax.names_bound_by(alias)), None)


def value_of(statement: Statement, alias: ast.alias, scope: Scope) -> Any:
    """What an import statement gives, if it has been run."""
    if isinstance(statement.node, ast.ImportFrom):
        return getattr(origin_of(statement, scope), alias.name, ABSENT)
    name = alias.name if alias.asname else lookup.package_of(alias.name)
    return sys.modules.get(imported_module(Import(name, 0, ()), scope), ABSENT)


def origin_of(statement: Statement, scope: Scope) -> Any:
    """The module after `from`, or None."""
    node = statement.node
    if not isinstance(node, ast.ImportFrom):
        return None
    return sys.modules.get(imported_module(Import(node.module or "", node.level, ()), scope))


def text_of(statement: Statement, used: Collection[ast.alias]) -> str:
    node = statement.node
    aliases = [alias for alias in node.names if alias in used]
    if isinstance(node, ast.Import):
        return ast.unparse(ast.Import(aliases))
    return ast.unparse(ast.ImportFrom(node.module, aliases, node.level))


def line_for(module: str, variable: str, member: str = "") -> str:
    """An import that the author did not write, of a module or of one of its members."""
    module = private_names.original(module)
    line = f"from {module} import {member}" if member else f"import {module}"
    suffix = "" if variable == (member or module) else f" as {variable}"
    return f"{line}{suffix}  {AS_SAVED}"


def deepest_module(module: Any, read: Read) -> str:
    """The submodule that a read goes into, which any other statement may have imported."""
    name = module_of(vars(module))
    for step in read.steps:
        if f"{name}.{step.key}" not in sys.modules:
            break
        name = f"{name}.{step.key}"
    return private_names.original(name)


def is_submodule(value: Any, scope: Scope, name: str) -> bool:
    """Whether a package has this attribute only because its submodule has been imported."""
    return is_own_module(value) and module_of(vars(value)) == f"{module_of(scope)}.{name}"


def is_own_package(package: str) -> bool:
    if package in sys.modules:
        return is_own(package)
    spec = importlib.util.find_spec(package)
    return bool(spec and spec.has_location and not is_installed(str(spec.origin)))
