"""`trust`."""

from typing import Any

from .._objects.trust.grants import TrustGrant, entries_of


def trust(*entries: Any) -> TrustGrant:
    """Trust packages, names or objects in every later load of this process, as `trust=` does.

    A package can call `trust(__name__)` in its `__init__.py`, so that its objects load wherever
    it has been imported. Used in `with`, the grant is withdrawn on exit.

    Args:
        *entries: Names of packages or modules, `"module:name"` strings, or the modules, classes
            and functions themselves.

    Returns:
        A `TrustGrant`, which you can ignore or use in `with`.

    Examples:
        >>> import statistics, pyjaxckpt as ckpt
        >>> with ckpt.trust("statistics:median"):
        ...     ckpt.loads(ckpt.dumps(statistics.median))([1, 2, 9])
        2
    """
    return TrustGrant([found for entry in entries for found in entries_of(entry)])
