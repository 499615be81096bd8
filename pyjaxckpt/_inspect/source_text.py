"""What stored source uses: libraries, and values that are checkpoints of their own."""

import ast
import sys

from .._format import scalars
from .._format.graph.source import Source
from .._io import checkpoint
from .._io.document import CheckpointDocument, Document
from .._objects.reflect.lookup import package_of
from .._source import vetting
from .._storage.streams import BytesPlace


def imported_libraries(source: Source) -> list[str]:
    """The packages that it imports, other than its own and Python's."""
    names: set[str] = set()
    for module, text in source.modules:
        for node in ast.walk(vetting.parsed(module, text)):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module or "")
    return sorted(set(map(package_of, names)) - {*source.packages, *sys.stdlib_module_names})


def stored_value(source: Source, number: int) -> Document:
    place = BytesPlace(scalars.parse_bytes(source.values[number]))
    with checkpoint.prefix_errors_with(place):
        return CheckpointDocument(checkpoint.open_one_version(place))
