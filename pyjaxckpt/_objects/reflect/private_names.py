"""The names under which stored source runs, apart from the program's own modules."""

import re
import sys

PREFIX = "_pyjaxckpt_source_"
# A package that stands for one source, and the first word of a module inside it.
PRIVATE = re.compile(rf"({PREFIX}[0-9a-z]+)\.(\w+)")


def is_private(name: str) -> bool:
    return name.startswith(PREFIX)


def original(name: str) -> str:
    """A module's or an object's name as its author knows it."""
    return name.partition(".")[2] if is_private(name) else name


def as_seen_from(importer: str, module: str) -> str:
    """The module that an absolute import means. In stored source, that source's own comes first."""
    inside = f"{importer.partition('.')[0]}.{module.partition('.')[0]}"
    is_stored = is_private(importer) and inside in sys.modules
    return f"{importer.partition('.')[0]}.{module}" if is_stored else module
