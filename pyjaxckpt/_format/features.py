"""SPEC.md, "Features": those that this release implements."""

from .graph import leaf_codecs, nodes, source

_ALL_TRAITS = (
    *(kind.kind_traits for kind in nodes.KINDS),
    *(record.traits for record in leaf_codecs.RECORDS.values()),
)

STORAGE_FEATURES = ("parts", "planes", "shards", "zstd")
# Some members of a kind belong to a later feature than the kind itself.
_OF_MEMBERS = {nodes.EXTENDED, nodes.PROGRAMS, source.FEATURE}
GRAPH_FEATURES = tuple(sorted(_OF_MEMBERS.union(*(traits.features for traits in _ALL_TRAITS))))
