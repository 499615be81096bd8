"""The versions of the libraries that a file's names come from, and the name of its script."""

import platform
from collections.abc import Mapping

from ..._version import __version__
from ..reflect import lookup, scripts
from ..reflect.versions import version_of


def versions_for(names: list[str], of_stand_ins: Mapping[str, str]) -> dict[str, str]:
    """A stand-in is still what its own file's libraries made, so those fill in for absent ones."""
    packages = {"jax", "numpy", *(lookup.package_of(name.partition(":")[0]) for name in names)}
    found = {p: version_of(p) or of_stand_ins.get(p) for p in sorted(packages)}
    if lookup.MAIN in packages:
        found[lookup.MAIN] = found[lookup.MAIN] or scripts.running_name()
    versions = {"pyjaxckpt": __version__, "python": platform.python_version()}
    return versions | {package: version for package, version in found.items() if version}
