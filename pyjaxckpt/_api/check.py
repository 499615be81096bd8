"""`check`."""

from collections.abc import Iterable
from typing import Any

from .._format.graph import paths
from .._format.graph.paths import TreePath
from .._objects.rehearsal import Report, check_tree
from .._objects.trust.grants import entries_of


def check(tree: Any, *, skip: Iterable[TreePath] = (), trust: Iterable[Any] = ()) -> Report:
    """Find out whether `tree` would save, and whether another process could load it.

    It rehearses both steps as a new process with the same imports would see them, and writes
    nothing. The load gets abstract arrays. If a class's own code fails on those, as a
    `__setstate__` that computes with them may, the load is tried again with the real arrays.

    Args:
        tree: What you mean to save.
        skip: As for `save`.
        trust: As for `load`.

    Returns:
        A `Report`, which is true if all is well, and otherwise prints what to do.

    Examples:
        >>> import statistics, pyjaxckpt as ckpt
        >>> ckpt.check({"reduce": statistics.median}).trust
        ('statistics:median',)
        >>> ckpt.check({"reduce": statistics.median}, trust=["statistics:median"]).ok
        True
    """
    return check_tree(tree, paths.parse_all(skip, "skip"), entries_of(trust))
