"""SPEC.md, "Features": those that this release implements."""

from .graph import leaf_codecs, nodes

_ALL_TRAITS = (
    *(kind.kind_traits for kind in nodes.KINDS),
    *(record.traits for record in leaf_codecs.RECORDS.values()),
)

STORAGE_FEATURES = ("parts", "planes", "shards", "zstd")
GRAPH_FEATURES = tuple(sorted({name for traits in _ALL_TRAITS for name in traits.features}))
