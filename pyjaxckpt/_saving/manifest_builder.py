"""From a live tree to a checked manifest that lacks only its shards."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import UnsetType

from .._format.graph import paths
from .._format.graph.nodes import Graph
from .._format.manifest import Array, Contents, Manifest, Step
from .._io import writer
from .._objects.encoding.code_record import with_fingerprints
from .._objects.encoding.encode import Encoded, encode
from .._objects.encoding.repeats import RepeatEncoder
from .._weights import casts
from .options import SaveOptions


class _Drafted(NamedTuple):
    graph: Graph
    arrays: list[Array]  # as the table gave them, with no paths
    manifest: Manifest


class Drafter:
    """One that is reused, as a manager's is, builds on what it worked out for the last tree."""

    def __init__(self, *, is_reused: bool = False) -> None:
        self._encode: Callable[[Any, Sequence[tuple[str, ...]]], Encoded]
        self._encode = RepeatEncoder().encode if is_reused else encode
        self._last: _Drafted | None = None

    def encode(self, tree: Any, options: SaveOptions) -> Encoded:
        dtype = casts.float_name(options.dtype)
        encoded = with_fingerprints(self._encode(tree, paths.parse_all(options.skip, "skip")))
        if dtype:
            encoded.table.cast(dtype, encoded.graph)
        return options.add_programs(tree, encoded) if options.add_programs else encoded

    def draft(self, encoded: Encoded, metadata: dict[str, Any], step: Step | UnsetType) -> Manifest:
        arrays, shardings = encoded.table.records()
        contents = Contents(
            libraries=encoded.libraries,
            metadata=metadata,
            step=step,
            names=encoded.names,
            shardings=shardings,
        )
        last = self._last
        is_repeat = last and last.graph is encoded.repeats and not encoded.graph.programs
        if last and is_repeat and (arrays, shardings) == (last.arrays, last.manifest.shardings):
            return writer.redraft(last.manifest, contents, encoded.graph)
        manifest = writer.draft(contents, arrays, encoded.graph)
        self._last = _Drafted(encoded.repeats or encoded.graph, arrays, manifest)
        return manifest
