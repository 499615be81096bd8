"""The user's own code that an encoded tree names, and the record of its fingerprints."""

import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..._format import fingerprints
from ..._format.fingerprints import Fingerprint, Hashes
from ..._format.graph import nodes
from ..code import changes
from ..code.reach import NestedFunction, Reach
from ..libraries import is_own
from ..reflect import lookup
from ..reflect.lookup import ABSENT
from .encode import Encoded


class OwnCode(NamedTuple):
    """What the names of a tree stand for, where they are in the user's own modules."""

    named: dict[str, Any]
    as_values: frozenset[str]  # the others are only the classes of instances
    nested: list[NestedFunction]

    def reach(self) -> Reach:
        reach = Reach({id(value): name for name, value in self.named.items()})
        for name, value in self.named.items():
            (reach.add if name in self.as_values else reach.add_instance_of)(value)
        for node, code, scope in self.nested:
            reach.add_nested_function(node.site if node.alone else "", code, scope)
        return reach


def own_code_of(encoded: Encoded) -> OwnCode:
    own = [name for name in encoded.names if is_own(name.partition(":")[0])]
    found = {name: encoded.unfindable.get(name) or lookup.find(name) for name in own}
    named = {name: value for name, value in found.items() if value is not ABSENT}
    sites = found.keys() - named.keys()
    nested = list(_nested_functions(encoded, sites)) if sites else []
    return OwnCode(named, encoded.as_values, nested)


def _nested_functions(encoded: Encoded, sites: set[str]) -> Iterator[NestedFunction]:
    seen = set()
    for node, function in zip(encoded.graph.nodes, encoded.live.objects):
        is_own_closure = type(node) is nodes.Closure and node.site in sites
        if (
            is_own_closure
            and type(function) is types.FunctionType
            and function.__code__ not in seen
        ):
            seen.add(function.__code__)
            yield NestedFunction(node, function.__code__, function.__globals__)  # type: ignore[arg-type]


def with_fingerprints(encoded: Encoded) -> Encoded:
    definitions = own_code_of(encoded).reach().definitions()
    record: dict[str, Hashes] = {n: one for n, one in definitions.items() if not one.is_variable()}
    context = changes.context_of({key for one in record.values() for key in one.context})
    libraries = encoded.libraries | context
    # A stand-in is still what the code behind its own file made.
    for origin in encoded.origins:
        libraries = _context_in(origin.libraries) | libraries
        record |= _inherited(origin.libraries, libraries)
    hint = {fingerprints.KEY: fingerprints.text_of(record)} if record else {}
    return encoded._replace(libraries=_in_order(libraries | hint))


def _context_in(libraries: Mapping[str, str]) -> dict[str, str]:
    keys = {key for one in fingerprints.read(libraries).values() for key in one.context}
    return {key: text for key, text in libraries.items() if key in keys}


def _inherited(then: Mapping[str, str], now: Mapping[str, str]) -> dict[str, Fingerprint]:
    """Another file's fingerprints, without the hashes that mean nothing beside these versions."""
    is_same_python = fingerprints.is_same_python(then, now)
    found = {}
    for name, one in fingerprints.read(then).items():
        if any(then.get(key) != now.get(key) for key in one.context):
            one = one._replace(exact="", context=(fingerprints.UNKNOWN,))
        found[name] = one if is_same_python else one._replace(compiled="")
    return found


def _in_order(libraries: dict[str, str]) -> dict[str, str]:
    """The same bytes, however the members came together. Hints go last, where they are cut off."""
    first = ["pyjaxckpt", "python"]
    rest = sorted(libraries.keys() - first, key=lambda key: (key.startswith("@"), key))
    return {key: libraries[key] for key in first + rest}
