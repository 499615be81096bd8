"""SPEC.md, "Features": those that this release implements."""

from collections.abc import Sequence

from .._errors import FormatError
from .._runtime.display import one_line
from .graph import leaf_codecs, nodes, source

_ALL_TRAITS = (
    *(kind.kind_traits for kind in nodes.KINDS),
    *(record.traits for record in leaf_codecs.RECORDS.values()),
)

STORAGE_FEATURES = ("parts", "planes", "shards", "zstd")
# Some members of a kind belong to a later feature than the kind itself.
_OF_MEMBERS = {nodes.EXTENDED, nodes.PROGRAMS, source.FEATURE}
GRAPH_FEATURES = tuple(sorted(_OF_MEMBERS.union(*(traits.features for traits in _ALL_TRAITS))))
# A reader of only these may not know the member `features` of the text form.
OLDER_THAN_TEXT_FEATURES = frozenset(
    ("objects", "codecs", "functions", "extended_objects", "extended_codecs")
) | {"jaxprs", "exported", "programs"}


def check_known(declared: Sequence[str], known: Sequence[str], alternative: str = "") -> None:
    unknown = [feature for feature in declared if feature not in known]
    if unknown:
        raise FormatError(
            f"it is too new: it uses the feature {one_line(', '.join(unknown), 200)}."
            f" Upgrade pyjaxckpt{alternative}.",
            "feature",
        ) from None
