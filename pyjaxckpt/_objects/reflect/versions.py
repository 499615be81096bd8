"""The version of an imported package."""

import sys

from . import lookup


def version_of(package: str) -> str | None:
    if package in sys.stdlib_module_names or package == lookup.MAIN:
        return None
    version = lookup.own_dict(sys.modules.get(package)).get("__version__")
    return version if type(version) is str else None
