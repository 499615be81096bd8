"""Tell a constant from a global that the program changes as it runs, by reading its source."""

import ast
import collections
import enum
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._runtime import source_texts
from ..._runtime.cpython.reads import Step, uses_of
from ..libraries.library import words
from ..reflect import source, syntax
from ..reflect.contents import SCALARS
from ..reflect.lookup import MAIN
from .own_code import Scope, is_own_class, is_own_function, module_of

# Arrays and optimisers have such methods too, but what theirs return is not thrown away.
_MUTATORS = words("add append appendleft clear discard extend fill insert remove sort update")
_TAKERS = words("pop popitem popleft setdefault")
_CONTAINERS = (list, dict, set, collections.deque)
# A global that is made from one of these is another in each run, or is itself a stored value.
_OF_THIS_RUN = words(
    """__file__ time time_ns perf_counter monotonic now today utcnow strftime getpid uuid1 uuid4
    gethostname getcwd mkdtemp process_index __stored__"""
)
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "setup")

Chain = tuple[str | int, ...]  # a global, and then attributes and constant keys


class _Changes(NamedTuple):
    """What the functions and loops of one text assign to, or change in place."""

    chains: set[Chain]
    filled: set[Chain]  # in place, by a loop at the top level
    swept: set[Chain]  # those of either that only loops at the top level set, to a new value
    imported: set[Chain]  # those of other modules' globals, without the settings that it only sets
    attributes: set[str]  # of any object, other than by setting them in its constructor
    containers: set[str]  # the local variables that are changed in place
    cells: set[str]  # the local variables that an inner function assigns to
    literals: dict[str, ast.expr]  # what each global is last given outside functions and loops


def is_variable(scope: Scope, name: str, steps: Sequence[Step], value: Any) -> bool:
    """Whether a global, or the part of it that `steps` lead to, is changed as the program runs."""
    chain = (name, *(step.key for step in steps))
    own_texts = source.texts_of_module(scope)
    if not own_texts:
        return isinstance(value, _CONTAINERS) or name in _assigned_by_functions(scope)
    if not steps and _has_first_value(own_texts, name, value):
        return False
    for changes in (_changes(text) for text in own_texts if name in text):
        # The loops of an imported module have ended before the program uses it.
        changed = changes.chains | changes.filled if module_of(scope) == MAIN else changes.chains
        if _is_setting(value):  # in a sweep, each file was saved with its own
            changed = changed - changes.swept
        if any(_overlap(chain, other) for other in changed):
            return True
    texts = (text for text in source_texts.all_imported() if name in text)
    others = (other for text in texts for other in _changes(text).imported if name in other)
    return any(_overlap(chain, other[other.index(name) :]) for other in others)


def _is_setting(value: Any) -> bool:
    """Return whether it is a plain value, a function or a class, and so not what a loop trains."""
    items = value if type(value) is tuple else (value,)
    return all(
        type(item) in SCALARS
        or isinstance(item, (enum.Enum, np.generic))
        or inspect.getattr_static(item, "__name__", None)
        for item in items
    )


def _has_first_value(texts: list[str], name: str, value: Any) -> bool:
    """Whether a global still is the number or the string that is written for it."""
    written = (_changes(text).literals.get(name) for text in reversed(texts) if name in text)
    literal = next(filter(None, written), None)
    return (
        isinstance(literal, ast.Constant)
        and type(literal.value) is type(value)
        and literal.value == value
    )


def _assigned_by_functions(scope: Scope) -> set[str]:
    """For a program that has no text, as with `python -c`."""
    classes = filter(is_own_class, scope.values())
    members = [*scope.values(), *(member for cls in classes for member in vars(cls).values())]
    functions = filter(is_own_function, members)
    return set().union(*(uses_of(function.__code__).assigned for function in functions))


def is_changed_attribute(scope: Scope, name: str) -> bool:
    return any(name in _changes(text).attributes for text in _texts_with(scope, name))


def is_changed_local(scope: Scope, name: str, value: Any) -> bool:
    """Whether a function's default argument or cell is state, such as a cache."""
    is_container = isinstance(value, _CONTAINERS)
    changes = map(_changes, _texts_with(scope, name))
    return any(name in one.cells or (is_container and name in one.containers) for one in changes)


def _texts_with(scope: Scope, name: str) -> Iterator[str]:
    return (text for text in source.texts_of_module(scope) if name in text)


def _overlap(one: Chain, other: Chain) -> bool:
    return one[: len(other)] == other[: len(one)]


@functools.lru_cache(maxsize=1024)
def _changes(text: str) -> _Changes:
    found = _Changes(set(), set(), set(), set(), set(), set(), set(), {})
    parsed = source.parse(text)
    if parsed is None:
        return found
    everything = list(ast.walk(parsed.tree))
    imports = (node for node in everything if isinstance(node, (ast.Import, ast.ImportFrom)))
    imported = set().union(*map(syntax.names_bound_by, imports))
    found.cells.update(*(node.names for node in everything if isinstance(node, ast.Nonlocal)))
    for statement in parsed.tree.body:
        value = statement.value if isinstance(statement, (ast.Assign, ast.AnnAssign)) else None
        for name in syntax.names_bound_by(statement) if value else ():
            assert value is not None
            found.literals[name] = value
            if _is_of_this_run(value):
                found.chains.add((name,))
    updated = set(found.chains)
    accumulators = {node.target for node in everything if isinstance(node, ast.AugAssign)}
    for target, is_in_place, place in _targets(parsed.tree):
        is_assigned = type(getattr(target, "ctx", None)) is ast.Store and target not in accumulators
        is_swept = is_assigned and not (place.is_in_function or _has_computed_key(target))
        is_set_up = syntax.dotted(target)[:-1] == (place.constructed,)
        if not is_swept and (is_in_place or not is_set_up):
            found.attributes.update(_last_attribute(target))
        chain = _chain_of(target)
        if chain and chain[0] not in place.local_variables:
            (found.swept if is_swept else updated).add(chain)
            (found.filled if is_in_place and not place.is_in_function else found.chains).add(chain)
            if is_in_place and chain[0] in imported:
                found.imported.add(chain)
        elif chain and is_in_place:
            found.containers.add(str(chain[0]))
    found.swept.difference_update(updated)
    return found


def _is_of_this_run(expression: ast.expr) -> bool:
    nodes = list(syntax.in_same_scope(expression))
    callees = (node.func for node in nodes if isinstance(node, ast.Call))
    names = [getattr(callee, "attr", None) or getattr(callee, "id", None) for callee in callees]
    names += [node.id for node in nodes if isinstance(node, ast.Name) and node.id == "__file__"]
    return not set(names).isdisjoint(_OF_THIS_RUN)


class _Place(NamedTuple):
    is_repeated: bool = False  # it is in a function or a loop
    constructed: str = ""  # in a constructor, the name of its first parameter
    local_variables: frozenset[str] = frozenset()
    is_in_function: bool = False


def _targets(tree: ast.Module) -> Iterator[tuple[ast.expr, bool, _Place]]:
    """Each expression that is changed, and whether the change builds on its earlier value."""
    pending: list[tuple[ast.AST, _Place]] = [(tree, _Place())]
    for node, place in pending:
        if isinstance(node, syntax.FUNCTIONS):
            inner = (place.local_variables | syntax.local_variables(node)) - syntax.declared_global(
                node
            )
            first = [one.arg for one in node.args.posonlyargs + node.args.args][:1]
            is_constructor = getattr(node, "name", "") in _CONSTRUCTORS
            place = _Place(True, "".join(first) if is_constructor else "", inner, True)
        elif isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            place = place._replace(is_repeated=True)
        elif isinstance(node, (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)):
            loops = (syntax.names_bound_by(loop.target) for loop in node.generators)
            place = place._replace(local_variables=place.local_variables.union(*loops))
        elif isinstance(node, ast.ClassDef):
            members = map(syntax.names_bound_by, node.body) if place.is_repeated else ()
            place = place._replace(local_variables=place.local_variables.union(*members))
        pending += [(child, place) for child in ast.iter_child_nodes(node)]
        if not place.is_repeated:
            continue
        match node:
            case ast.AugAssign(target=target):
                yield target, True, place
            case ast.Expr(ast.Call(ast.Attribute(holder, method))) if method in _MUTATORS:
                yield holder, True, place
            case ast.Call(ast.Attribute(holder, method)) if method in _TAKERS:
                yield holder, True, place
            case ast.Name() | ast.Attribute() | ast.Subscript() if type(node.ctx) is not ast.Load:
                yield node, isinstance(node, ast.Subscript), place


def _chain_of(node: ast.expr) -> Chain:
    """Up to the first key that is not a constant, since that one could be any."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if not isinstance(node, (ast.Attribute, ast.Subscript)):
        return ()
    holder = _chain_of(node.value)
    if not holder or _has_computed_key(node):
        return holder
    return (*holder, node.attr if isinstance(node, ast.Attribute) else node.slice.value)  # type: ignore[attr-defined]


def _has_computed_key(node: ast.expr) -> bool:
    keys = (part.slice for part in ast.walk(node) if isinstance(part, ast.Subscript))
    return any(not isinstance(key, ast.Constant) for key in keys)


def _last_attribute(node: ast.expr) -> list[str]:
    while isinstance(node, ast.Subscript):
        node = node.value
    return [node.attr] if isinstance(node, ast.Attribute) else []
