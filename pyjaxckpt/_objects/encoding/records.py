"""The member `libraries` of a tree: the versions of what wrote it, and the hints for a load."""

import platform
from collections.abc import Mapping, Sequence
from typing import Any

from ..._arrays import views as numpy_views
from ..._format import hints, plain_classes, views
from ..._format.graph import traversal
from ..._format.graph.nodes import Graph
from ..._version import __version__
from ..kinds.functions import held_functions
from ..kinds.kind import Saving
from ..reflect import lookup, scripts
from ..reflect.versions import version_of
from . import class_ages


def libraries_of(
    graph: Graph, names: list[str], objects: Sequence[Any], arrays: Sequence[Any], saving: Saving
) -> dict[str, str]:
    described = plain_classes.read(saving.libraries_of_stand_ins) | saving.namer.plain_classes
    found = numpy_views.find(arrays, lambda: traversal.array_paths(graph, graph.root))
    return (
        _versions_for(names, saving.libraries_of_stand_ins)
        | class_ages.record(names, graph, objects, saving)
        | hints.encoded(plain_classes.KEY, {n: described[n] for n in names if n in described})
        | hints.encoded(hints.HELD, held_functions.places_of(names, objects))
        | hints.encoded(views.KEY, found)
    )


def _versions_for(names: list[str], of_stand_ins: Mapping[str, str]) -> dict[str, str]:
    """A stand-in is still what its own file's libraries made, so those fill in for absent ones."""
    packages = {"jax", "numpy", *(lookup.package_of(name.partition(":")[0]) for name in names)}
    found = {p: version_of(p) or of_stand_ins.get(p) for p in sorted(packages)}
    if lookup.MAIN in packages:
        found[lookup.MAIN] = found[lookup.MAIN] or scripts.running_name()
    versions = {"pyjaxckpt": __version__, "python": platform.python_version()}
    return versions | {package: version for package, version in found.items() if version}
