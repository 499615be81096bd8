"""The two lists that the policy reads: admitted.txt and library_attributes.txt."""

import functools
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from importlib.resources.abc import Traversable
from typing import Any, Literal, TypeAlias

from ..reflect import lookup

# "import": the policy admits the name only if the program has imported its module already.
Admission: TypeAlias = Literal["default", "import"]

FILE = resources.files(__package__) / "admitted.txt"
ATTRIBUTES_FILE = resources.files(__package__) / "library_attributes.txt"
_HEADER = """\
# All that the default policy admits from each library. Any other name of theirs needs trust.
# `f/g` is the function g nested in f. A name with `?` must be imported before the load.
# To add a release, run this with it, and read the diff:
#     python tests/support/admitted.py --update
"""
_NESTED = ".<locals>."


def _words_in(file: Traversable) -> list[str]:
    lines = file.read_text("utf-8").splitlines()
    return " ".join(line for line in lines if not line.startswith("#")).split()


@functools.cache
def library_attributes() -> frozenset[str]:
    """The attributes that admitted code takes from the values that it is given."""
    return frozenset(_words_in(ATTRIBUTES_FILE))


@functools.cache
def recorded() -> dict[str, Admission]:
    """Each admitted name, as a file spells it."""
    names: dict[str, Admission] = {}
    for word in _words_in(FILE):
        if word.endswith(":"):
            module = word
            continue
        qualname = word.removesuffix("?").replace("/", _NESTED)
        names[module + qualname] = "import" if word.endswith("?") else "default"
    return names


def lists(name: str, obj: Any) -> bool:
    """Whether the list has an object, under the name that led to it or under another."""
    if name in recorded():
        return True
    words = {_last_word(name), _last_word(lookup.plain_name(obj))}
    others = (other for word in words for other in _by_last_word().get(word, ()))
    return any(lookup.find(other) is obj for other in others)


@functools.cache
def _by_last_word() -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in recorded():
        names[_last_word(name)].append(name)
    return names


def _last_word(name: str) -> str:
    return name.removesuffix(".__wrapped__").replace(":", ".").rpartition(".")[2]


def as_text(names: Mapping[str, Admission]) -> str:
    by_module = defaultdict(list)
    for name, admission in sorted(names.items()):
        module, _, qualname = name.partition(":")
        by_module[module].append(qualname.replace(_NESTED, "/") + "?" * (admission == "import"))
    wrap = textwrap.TextWrapper(100, subsequent_indent="    ", break_long_words=False).fill
    return _HEADER + "".join(
        f"{wrap(f'{m}: ' + ' '.join(by_module[m]))}\n" for m in sorted(by_module)
    )
