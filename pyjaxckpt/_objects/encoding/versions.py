"""The versions of the libraries that a file's names come from."""

import platform
import sys

from ..._version import __version__
from ..reflect import lookup


def versions_for(names: list[str]) -> dict[str, str]:
    packages = {"jax", "numpy", *(lookup.package_of(name.partition(":")[0]) for name in names)}
    found = {package: version_of(package) for package in sorted(packages)}
    versions = {"pyjaxckpt": __version__, "python": platform.python_version()}
    return versions | {package: version for package, version in found.items() if version}


def version_of(package: str) -> str | None:
    if package in sys.stdlib_module_names or package == lookup.MAIN:
        return None
    version = lookup.own_dict(sys.modules.get(package)).get("__version__")
    return version if type(version) is str else None
