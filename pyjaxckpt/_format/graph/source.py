"""SPEC.md, "Source": the text of the code that a tree needs. To a reader it is only data."""

import hashlib
import re
from typing import Annotated

from msgspec import Meta

from .. import limits, scalars
from ..records import Base64, Record
from .values import graph_fault

FEATURE = "source"
VALUE_GETTER = "__stored__"  # the function through which a module's text takes one of `values`

_WORD = "[A-Za-z_][A-Za-z0-9_]*"
_MODULE = re.compile(rf"{_WORD}(\.{_WORD})*")


class Source(Record, frozen=True):
    modules: Annotated[list[tuple[str, str]], Meta(min_length=1)]  # each name with its text
    values: list[Base64] = []  # each is a checkpoint of its own

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for group in ([text for module in self.modules for text in module], self.values):
            digest.update(len(group).to_bytes(8, "little"))
            for data in map(str.encode, group):
                digest.update(len(data).to_bytes(8, "little"))
                digest.update(data)
        return digest.hexdigest()

    @property
    def packages(self) -> list[str]:
        """The first word of each module's name."""
        return list(dict.fromkeys(name.partition(".")[0] for name, _ in self.modules))

    def is_package(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name, _ in self.modules)

    def check(self) -> None:
        if max(len(self.modules), len(self.values)) > limits.SOURCE_ITEMS:
            raise limits.exceeded(
                "the number of the source's modules or values", limits.SOURCE_ITEMS
            )
        if sum(len(text) for _, text in self.modules) > limits.SOURCE_CHARACTERS:
            raise limits.exceeded("the length of the source", limits.SOURCE_CHARACTERS)
        for name, _ in self.modules:
            if len(name) > limits.MODULE_NAME:
                raise limits.exceeded("the length of a module's name", limits.MODULE_NAME)
            if not is_module_name(name):
                raise graph_fault(f"the source has a module {name!a}, which is no module's name.")
        if len(dict(self.modules)) < len(self.modules):
            raise graph_fault("two modules of the source have the same name.")
        for value in self.values:
            scalars.parse_bytes(value)


def is_module_name(name: str) -> bool:
    return bool(_MODULE.fullmatch(name)) and "__init__" not in name.split(".")
