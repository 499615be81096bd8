"""The record that describes a library."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple


class Adapter(NamedTuple):
    """For classes with attributes that are live state, and not data."""

    prepare: Callable[[Any, dict[str, Any]], None]  # edits the attributes about to be saved
    finish: Callable[[Any], None]  # undoes that on the loaded object


@dataclasses.dataclass(frozen=True)
class Library:
    package: str
    # Where public names are looked for, best first. The default policy imports no other module.
    public: tuple[str, ...]
    # Public modules whose exported functions are harmless on any arguments.
    exports: tuple[str, ...] = ()
    # Modules, with those beneath them, all of whose functions and closures are harmless.
    functions: tuple[str, ...] = ()
    # Modules, with those beneath them, whose pytree nodes, NamedTuples and enums are harmless.
    classes: tuple[str, ...] = ()
    # Further objects, by name.
    listed: frozenset[str] = frozenset()
    # Further objects, by a test.
    admits: Callable[[Any], bool] = lambda obj: False
    # Bare names that none of the above admits, nor the functions nested in them.
    refused: frozenset[str] = frozenset()
    # By the name of a base class, as its module and qualified name give it.
    adapters: dict[str, Adapter] = dataclasses.field(default_factory=dict)


def words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def names(table: dict[str, str]) -> frozenset[str]:
    return frozenset(f"{module}:{name}" for module, text in table.items() for name in text.split())
