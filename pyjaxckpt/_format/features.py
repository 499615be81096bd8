"""SPEC.md, "Features": those that this release implements."""

from .graph import leaf_codecs, nodes

_ALL_TRAITS = (
    *(kind.kind_traits for kind in nodes.KINDS),
    *(record.traits for record in leaf_codecs.RECORDS.values()),
)

STORAGE_FEATURES = ("parts", "planes", "shards", "zstd")
# Some members of a kind belong to a later feature than the kind itself.
GRAPH_FEATURES = tuple(
    sorted({nodes.EXTENDED, nodes.PROGRAMS}.union(*(traits.features for traits in _ALL_TRAITS)))
)
