"""admitted.txt: the default policy's answer for every name in the known libraries."""

import functools
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from importlib import resources
from typing import Literal, TypeAlias

# "import": the policy admits the name only if the program has imported its module already.
Admission: TypeAlias = Literal["default", "import"]

FILE = resources.files(__package__) / "admitted.txt"
_HEADER = """\
# All that the default policy admits from each library, over the releases that are tested.
# `f/g` is the function g nested in f. A name with `?` must be imported before the load.
# The policy writes this file, and never reads it. To add a release, run this with it, and read
# the diff:
#     python tests/support/admitted.py --update
"""
_NESTED = ".<locals>."


@functools.cache
def recorded() -> dict[str, Admission]:
    """Each admitted name, as a file spells it."""
    lines = (line for line in FILE.read_text("utf-8").splitlines() if not line.startswith("#"))
    names: dict[str, Admission] = {}
    for word in " ".join(lines).split():
        if word.endswith(":"):
            module = word
            continue
        qualname = word.removesuffix("?").replace("/", _NESTED)
        names[module + qualname] = "import" if word.endswith("?") else "default"
    return names


def as_text(names: Mapping[str, Admission]) -> str:
    by_module = defaultdict(list)
    for name, admission in sorted(names.items()):
        module, _, qualname = name.partition(":")
        by_module[module].append(qualname.replace(_NESTED, "/") + "?" * (admission == "import"))
    wrap = textwrap.TextWrapper(100, subsequent_indent="    ", break_long_words=False).fill
    return _HEADER + "".join(
        f"{wrap(f'{m}: ' + ' '.join(by_module[m]))}\n" for m in sorted(by_module)
    )
