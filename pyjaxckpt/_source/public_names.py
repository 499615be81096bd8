"""Give what was loaded with its source the names that its author used, when it is saved again."""

import re
from collections.abc import Iterable

import msgspec

from .._format.graph.nodes import Graph
from .._objects.encoding.encode import Encoded
from .._objects.reflect import lookup, private_names
from .._objects.reflect.private_names import PREFIX, PRIVATE


class PublicNames:
    """Where a tree has two versions of one package, the stored one gets a part of its digest."""

    def __init__(self, names: Iterable[str]) -> None:
        names = list(names)
        taken = {
            lookup.package_of(n.partition(":")[0]) for n in names if not private_names.is_private(n)
        }
        self._packages: dict[str, str] = {}
        for match in filter(None, map(PRIVATE.match, names)):
            package = match[2]
            if match[0] not in self._packages:
                mark = match[1].removeprefix(PREFIX)[:8]
                self._packages[match[0]] = (
                    f"{package.strip('_')}_{mark}" if package in taken else package
                )
                taken.add(package)

    @property
    def renamed(self) -> list[str]:
        """The private packages that cannot have their own names."""
        return [old for old, new in self._packages.items() if private_names.original(old) != new]

    def of(self, text: str) -> str:
        return PRIVATE.sub(self._package_for, text)

    def _package_for(self, match: re.Match[str]) -> str:
        return self._packages.get(match[0], match[2])

    def in_encoded(self, encoded: Encoded) -> Encoded:
        if not any(map(private_names.is_private, encoded.names)):
            return encoded
        # A module's name may be anywhere: in a hint, in `__module__`, or in a program's result.
        text = self.of(msgspec.json.encode(encoded.graph).decode())
        libraries = {key: self.of(value) for key, value in encoded.libraries.items()}
        return encoded._replace(
            graph=msgspec.json.decode(text, type=Graph),
            names=sorted(map(self.of, encoded.names)),
            libraries=libraries,
        )
