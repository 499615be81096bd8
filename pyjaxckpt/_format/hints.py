"""The members of `libraries` that are hints about the program's code, and not versions."""

from collections.abc import Mapping


def without_hints(libraries: Mapping[str, str]) -> dict[str, str]:
    # No package's name can begin with this sign.
    return {name: text for name, text in libraries.items() if not name.startswith("@")}
