"""`formerly`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._format.graph.rules import NAME
from .._objects.history import HISTORIES, SUCCESSORS, History
from .._objects.reflect import lookup, private_names

T = TypeVar("T")


def formerly(
    *old_names: str,
    fields: Mapping[str, str | None] | None = None,
    upgrade: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> Callable[[T], T]:
    """Record a refactor on a class or function, so that a plain `load` opens older files.

    A file records how many entries each class had, and a load applies exactly the later ones. So
    add each entry above the last, and delete none. When no old file is left, you may put an empty
    `@formerly()` in an entry's place. A file with more entries than its class is refused.

    It grants no trust. A `rename` that is passed to `load` takes precedence.

    Args:
        *old_names: What it was called, each as `"module:Name"`.
        fields: Each old field with its new name, or with None if it was dropped.
        upgrade: Takes the attributes of an older instance, after `fields` has been applied, and
            returns today's. It is run on the weights, and never on an optimiser's state. A bare
            array that it returns in the place of a box, such as an `nnx.Param`, is put into one.

    Returns:
        A decorator, which returns the class or function unchanged.

    Note:
        - Subclasses do not inherit a class's entries, and an old name cannot be used again.
        - An `upgrade` needs whole objects and real arrays. Save a model, and not the halves from
          `eqx.partition`, and do not pass `arrays="abstract"` if an upgrade computes.
        - Making a field static changes the shape of an optimiser's state, so record it with
          `upgrade=dict`.
        - A linen dictionary of parameters keeps its keys, so change it in an `upgrade` of its
          holder. A `GraphDef` from `nnx.split` is refused once its class has changed.
        - A file of release 1.1.0 or earlier has no record of entries. It goes through the entry
          that has its stored name, and those above. Under today's name, it is left alone if it has
          exactly the fields that the class declares. To upgrade it all the same, give the class's
          own name as an old name.

    Examples:
        >>> import dataclasses, pyjaxckpt as ckpt
        >>> @ckpt.formerly("old.module:Settings", fields={"lr": "rate", "debug": None})
        ... @dataclasses.dataclass
        ... class Config:
        ...     rate: float
    """
    for name in old_names:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise TypeError(f"write @formerly('module:Name'), with the old names: not {name!r}")
    changes = dict(fields or {})
    if not all(type(old) is str and isinstance(new, str | None) for old, new in changes.items()):
        raise TypeError("fields maps each old name to a new one, or to None")
    if upgrade is not None and not callable(upgrade):
        raise TypeError("upgrade must be a function from a dict of attributes to another")

    def record(target: T) -> T:
        if not callable(target) or ((changes or upgrade) and not isinstance(target, type)):
            raise TypeError("formerly goes on a class, or with names alone on a function")
        # Its own name stays its own, also when the class is defined again.
        others = [name for name in old_names if name != lookup.plain_name(target)]
        if private_names.is_private(lookup.home_of(target)):
            others = []  # stored source must not take names from the program's own classes
        for name in others:
            # The same name again is a cell that was run twice, or a module that was reloaded.
            other = lookup.plain_name(SUCCESSORS.get(name, target))
            if other != lookup.plain_name(target):
                raise ValueError(f"{other} is already what {name} has become")
        SUCCESSORS.update(dict.fromkeys(others, target))
        if isinstance(target, type):
            HISTORIES.setdefault(target, []).append(History(old_names, changes, upgrade))
        return target

    return record
