"""`check`."""

from collections.abc import Iterable
from typing import Any

from .._format.graph import paths
from .._format.graph.paths import TreePath
from .._objects.rehearsal import Report, check_tree
from .._objects.trust.standing import entries_of


def check(tree: Any, *, skip: Iterable[TreePath] = (), trust: Iterable[Any] = ()) -> Report:
    """Rehearse `save` and `load`, as a new process with the same imports would see them.

    Nothing is written, and the load gets abstract arrays. Only if a class's own code then fails,
    as a `__setstate__` that computes with them may, is it tried again with the real ones.

    Args:
        skip: As for `save`.
        trust: As for `load`.

    >>> import statistics, pyjaxckpt as ckpt
    >>> ckpt.check({"reduce": statistics.median}).trust
    ('statistics:median',)
    >>> ckpt.check({"reduce": statistics.median}, trust=["statistics:median"]).ok
    True
    """
    return check_tree(tree, paths.parse_all(skip, "skip"), entries_of(trust))
