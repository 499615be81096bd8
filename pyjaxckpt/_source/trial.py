"""Check that a source stands alone: run it, and compare its definitions with the live ones."""

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._errors import CheckpointError
from .._format import fingerprints
from .._format.graph.source import Source
from .._objects.code import changes
from .._objects.code.reach import Definition, NestedFunction
from .._objects.code.summaries import Summary
from .._objects.encoding.code_record import OwnCode
from .._objects.kinds.custom import USER_CODECS
from .._objects.reflect import lookup, nested_functions, private_names
from .._objects.reflect.classes import ClassLayout
from .._objects.reflect.lookup import ABSENT
from .extraction import Extraction
from .namespaces import Namespace
from .public_names import PublicNames

_NUMBERS = itertools.count()


def differences(
    source: Source, live: OwnCode, extraction: Extraction, public: PublicNames
) -> dict[str, str]:
    """Each definition that the source does not make as it is now, with what is wrong."""
    trust = [name for stored in extraction.stored for name in stored.names]
    namespace = Namespace(source, f"{private_names.PREFIX}trial{next(_NUMBERS)}", trust)
    try:
        namespace.run()
    except CheckpointError as error:
        return {
            "the text": f"fails as it runs ({error.__cause__!r})" if error.__cause__ else str(error)
        }
    try:
        return dict(
            _compare(
                live, extraction.with_data, lambda name: f"{namespace.package}.{public.of(name)}"
            )
        )
    finally:
        namespace.discard()


def _compare(
    live: OwnCode, with_data: set[str], name_in_trial: Callable[[str], str]
) -> Iterator[tuple[str, str]]:
    named = {name_in_trial(name): lookup.find(name_in_trial(name)) for name in live.named}
    nested = [_twin(one, name_in_trial(one.node.site)) for one in live.nested]
    names = [*live.named, *(one.node.site for one in live.nested)]
    missing = [name for name, found in zip(names, [*named.values(), *nested]) if found is ABSENT]
    if missing:
        yield from ((name, "is not defined by its text") for name in missing)
        return
    before = live.reach()
    after = OwnCode(named, frozenset(map(name_in_trial, live.as_values)), nested).reach()
    context = changes.context_for(before.definitions())
    made = after.definitions()
    for name, definition in before.definitions().items():
        twin = made.get(name_in_trial(name))
        if twin is None:  # unless it is a member, only stored data has led to it
            is_wrong = name_in_trial(name.rpartition(".")[0]) in after.classes and bool(
                definition.bodies
            )
        else:
            is_data = name in with_data or name.startswith(
                tuple(f"{n}{c}" for n in with_data for c in ".[")
            )
            old, new = map(_code_alone, (definition, twin)) if is_data else (definition, twin)
            is_wrong = _is_compared(definition) and fingerprints.differ(old, new, context, context)
        if is_wrong:
            yield name, "is not what its text makes"
    for name, cls in before.classes.items():
        twin_class = after.classes.get(name_in_trial(name))
        if twin_class:
            yield from ((name, problem) for problem in _problems_of_class(cls, twin_class))


def _code_alone(definition: Definition) -> Definition:
    """Data comes back as any saved value does, in which a lambda is no longer the user's code."""
    bodies = [body for body in definition.bodies if body.code.co_name != "<lambda>"]
    return Definition(definition.scope, Summary(), tuple(bodies))


def _is_compared(definition: Definition) -> bool:
    """A variable is stored as it is now, and defining things may then count or list them again."""
    return bool(definition.bodies or definition.summary.referred) or not definition.is_variable()


def _twin(function: NestedFunction, site_name: str) -> Any:
    module, _, qualname = site_name.partition(":")
    site = nested_functions.find(sys.modules.get(module), qualname)
    if site is None:
        return ABSENT
    for code in site.candidates:
        is_same = site.fingerprint(code) == function.node.fingerprint
        if is_same and code.co_freevars == function.code.co_freevars:
            return NestedFunction(function.node, code, site.module_globals)
    return ABSENT


def _problems_of_class(cls: type, twin: type) -> Iterator[str]:
    before = ClassLayout(cls)
    after = ClassLayout(twin)
    if before.field_names != after.field_names:
        yield "has other fields than its text gives it"
    is_unregistered = before.is_node and not (after.is_node or after.registers_itself)
    if is_unregistered or (cls in USER_CODECS and twin not in USER_CODECS):
        yield "is registered by a statement that was not found. Put that right after the class"
