"""The step of a save that adds the source of the user's own code to the encoded tree."""

from .._objects.encoding.encode import Encoded
from .._objects.reflect import private_names


def attach_source(encoded: Encoded, is_asked_for: bool) -> Encoded:
    """Return the tree as it is to be stored. What came from a file with source keeps that."""
    if not isinstance(is_asked_for, bool):
        raise TypeError(f"source is True or False, not {is_asked_for!r}")
    inherited = [origin.source for origin in encoded.origins if origin.source]
    if not (is_asked_for or inherited or any(map(private_names.is_private, encoded.names))):
        return encoded
    from .collecting import with_source  # most saves have none, and should not wait for this import

    return with_source(encoded, is_asked_for, inherited)
