"""The reach of some classes and functions: all of the user's own code that they use in turn."""

import collections
import dataclasses
import enum
import functools
import importlib.util
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import xxhash

from ..._arrays import jax_internals
from ..._format.graph import nodes
from ..._runtime.cpython import bytecode
from ..._runtime.cpython.reads import Import, Read, uses_of
from ..libraries import is_own
from ..reflect import lookup, private_names, source
from ..reflect.classes import ClassLayouts, is_namedtuple
from . import behaviour, own_code, variables
from .behaviour import Labels, Respelling
from .own_code import Found, Scope, is_global_function, is_own_class, is_own_module, module_of
from .summaries import Summary, library_label, summarise


class NestedFunction(NamedTuple):
    node: nodes.Closure
    code: types.CodeType
    scope: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Body:
    """The code of one function, with what the globals that it reads stand for."""

    code: types.CodeType
    scope: Scope
    labels: Labels


@dataclasses.dataclass(frozen=True)
class Definition:
    """A global, a class or one of its members. Its hashes are those of `fingerprints.Hashes`."""

    scope: Scope
    summary: Summary
    bodies: tuple[Body, ...]
    is_variable: Callable[[], bool] = lambda: False
    respelling: Respelling = dataclasses.field(default_factory=Respelling)

    @functools.cached_property
    def portable(self) -> str:
        texts = []
        for body in self.bodies:
            written = source.definition_of(body.code, body.scope)
            if written is None:
                return ""
            texts.append(behaviour.text_of(written, body.labels, self.respelling))
        return _hash([*texts, *self.summary.portable])

    @functools.cached_property
    def compiled(self) -> str:
        texts = [f"{bytecode.instructions_text(body.code)}{body.labels}" for body in self.bodies]
        return _hash([*texts, *self.summary.portable]) if texts else ""

    @property
    def exact(self) -> str:
        return _hash(self.summary.exact) if self.summary.exact else ""

    @property
    def context(self) -> tuple[str, ...]:
        return tuple(sorted(self.summary.context))


def _hash(tokens: list[str]) -> str:
    return xxhash.xxh3_64_hexdigest("\n".join(tokens).encode(errors="backslashreplace"))


class Reach:
    """Collects definitions under names such as `models:RATE` and `models:Net.__call__`."""

    def __init__(self, names: Mapping[int, str]) -> None:
        """`names` has, by id, the names that a file gives to classes and functions."""
        self._names = dict(names)
        self._layouts = ClassLayouts()
        self._definitions: dict[str, Definition] = {}
        self._seen: dict[Any, Any] = {}  # it holds what it has ids of
        self._pending: collections.deque[Callable[[], None]] = collections.deque()
        self.classes: dict[str, type] = {}

    def definitions(self) -> dict[str, Definition]:
        while self._pending:
            self._pending.popleft()()
            if not self._pending:
                self._define_enum_values()
        return self._definitions

    def add_instance_of(self, cls: Any) -> None:
        """Add a class without the defaults of its fields, which a stored instance does not use."""
        if is_own_class(cls) and self._is_new(cls, "members"):
            self._pending.append(lambda: self._define_class(cls))

    def add(self, value: Any) -> None:
        """Add a class, a function or a method that may be called."""
        owner = lookup.owner_of(value)
        if lookup.is_class(value):
            self.add_instance_of(value)
            if is_own_class(value) and self._is_new(value, "defaults"):
                self._pending.append(lambda: self._define_defaults(value))
        elif owner is not None:
            self.add_instance_of(owner)
        elif is_own(lookup.home_of(value)) and self._is_new(value, "value"):
            name = self._name_of(value)
            scope = lookup.own_dict(sys.modules.get(name.partition(":")[0]))
            scope = value.__globals__ if is_global_function(value) else scope
            self._pending.append(lambda: self._define(name, scope, value))

    def add_nested_function(self, name: str, code: types.CodeType, scope: Scope) -> None:
        """Add a function whose cells and defaults are stored, or with no name only its uses."""
        body = self._body(code, scope)
        if name:
            self._definitions.setdefault(name, Definition(scope, Summary(), (body,)))

    def _is_new(self, value: Any, aspect: Any) -> bool:
        is_new = (id(value), aspect) not in self._seen
        self._seen[id(value), aspect] = value
        return is_new

    def _name_of(self, definition: Any) -> str:
        if id(definition) not in self._names:
            name = plain = lookup.plain_name(definition)
            # One function may have made several classes.
            for number in range(2, 2 + len(self._names) if "<" in plain else 0):
                if name not in self._names.values():
                    break
                name = f"{plain}#{number}"
            self._names[id(definition)] = name
        return self._names[id(definition)]

    def _label_of(self, definition: Any) -> str:
        return self._name_of(definition).partition(":")[2].partition("#")[0]

    def _define(
        self,
        name: str,
        scope: Scope,
        value: Any,
        is_variable: Callable[[], bool] = lambda: False,
        *,
        only_with_code: bool = False,
    ) -> None:
        summary = summarise(value, self._label_of, self._layouts)
        for definition in summary.referred:
            # A library's wrapper of a method holds the class, and does not construct it.
            is_holder = only_with_code and lookup.is_class(definition)
            (self.add_instance_of if is_holder else self.add)(definition)
        bodies = tuple(self._body(f.__code__, f.__globals__) for f in summary.functions)
        has_code = bodies or any(not lookup.is_class(one) for one in summary.referred)
        if has_code or not only_with_code:
            self._definitions.setdefault(name, Definition(scope, summary, bodies, is_variable))

    def _define_class(self, cls: type) -> None:
        name = self._name_of(cls)
        self.classes[name] = cls
        scope = scope_of(cls)
        for base in (*cls.__bases__, type(cls)):
            self.add_instance_of(base)
        overrides = []
        for key, member, is_code in _members(cls, scope, self._layouts):
            is_changed = functools.partial(variables.is_changed_attribute, scope, key)
            is_variable = (lambda: False) if is_code else is_changed
            self._define(f"{name}.{key}", scope, member, is_variable, only_with_code=is_code)
            is_inherited = any(key in vars(base) for base in cls.__mro__[1:-1])
            if is_inherited and is_code and f"{name}.{key}" in self._definitions:
                overrides.append(key)
        bases = [self._label_of(b) if is_own_class(b) else library_label(b) for b in cls.__bases__]
        summary = Summary([*bases, *sorted(set(overrides) - {"__init__", "__repr__"})])
        self._definitions.setdefault(name, Definition(scope, summary, ()))
        # The hooks that are methods have their own definitions.
        registered = jax_internals.pytree_hooks(cls) if jax_internals.pytree_hooks.works else ()
        hooks = [hook for hook in registered if type(hook) is not types.MethodType]
        for hook, key in zip(hooks, ("<flatten>", "<unflatten>")):
            self._define(f"{name}.{key}", scope, hook, only_with_code=True)

    def _define_enum_values(self) -> None:
        """A member is stored by its name, so its value counts only if code can see that."""
        codes = (body.code for one in self._definitions.values() for body in one.bodies)
        enums = {name: cls for name, cls in self.classes.items() if issubclass(cls, enum.Enum)}
        is_read = bool(enums) and any(map(_reads_a_value, codes))
        for name, cls in enums.items():
            if (is_read or issubclass(cls, (int, float, str))) and self._is_new(cls, "values"):
                for key, member in cls.__members__.items():
                    self._define(f"{name}.{key}", scope_of(cls), member._value_)

    def _define_defaults(self, cls: type) -> None:
        for base in filter(is_own_class, cls.__bases__):
            self.add(base)
        fields = self._layouts[cls].field_names
        if (
            fields
            and not summarise(vars(cls).get("__init__"), self._label_of, self._layouts).functions
        ):
            self._define(f"{self._name_of(cls)}.<fields>", scope_of(cls), fields)  # for their order
        for key, default in field_defaults(cls):
            self._define(f"{self._name_of(cls)}.{key}", scope_of(cls), default)

    def _body(self, code: types.CodeType, scope: Scope) -> Body:
        uses = uses_of(code)
        labels = {}
        for read in uses.reads:
            found = own_code.follow(scope, read)
            if found:
                words = (read.name, *(str(step.key) for step in read.steps))[: found.words]
                labels[words] = self._add_global(found)
        for statement in uses.imports:
            for module, read in imported_reads(statement, code, scope):
                found = own_code.follow(module, read)
                if found:
                    self._add_global(found)
        return Body(code, scope, tuple(sorted(labels.items())))

    def _add_global(self, found: Found) -> str:
        """Add what a function reads, and return the label that stands for it there."""
        scope, name, steps, value, _ = found
        is_definition = is_own_class(value) or is_global_function(value)
        is_renamed = id(value) in self._names and is_own(lookup.home_of(value))
        if not steps and (is_definition or is_renamed):
            self.add(value)
            return self._label_of(value)
        if not steps and is_own_module(value):
            for member in written_in(vars(value)) if self._is_new(value, "module") else ():
                self._add_global(Found(vars(value), member, (), vars(value)[member], 1))
            return name
        if not steps and is_imported(value):
            return library_label(value)
        if self._is_new(scope, (name, steps)):
            value = [value] if is_definition else value  # which then has a definition of its own
            spelt = f"{module_of(scope)}:{name}{''.join(map(str, steps))}"
            is_variable = functools.partial(variables.is_variable, scope, name, steps, value)
            self._pending.append(lambda: self._define(_as_word(spelt), scope, value, is_variable))
        return name


def _reads_a_value(code: types.CodeType) -> bool:
    return any("value" in one.co_names for one in (code, *bytecode.nested_codes(code)))


def _as_word(name: str) -> str:
    return "".join(c if c.isprintable() and not c.isspace() else "_" for c in name)


def is_imported(value: Any) -> bool:
    """Whether it is a library's module, or a class or function that is a global of a library."""
    if not library_label(value):
        return False
    return lookup.is_module(value) or lookup.find(lookup.plain_name(value)) is value


def scope_of(cls: type) -> Scope:
    """The globals of a class's methods, which a module that was imported again no longer has."""
    home = lookup.home_of(cls)
    functions = filter(own_code.is_own_function, list(vars(cls).values()))
    scopes = (f.__globals__ for f in functions if module_of(f.__globals__) == home)
    return next(scopes, None) or lookup.own_dict(sys.modules.get(home))  # type: ignore[no-any-return]


def written_in(scope: Scope) -> list[str]:
    """The globals of a module that code which holds the module itself may take by name."""
    return [
        name
        for name, value in list(scope.items())
        if not lookup.is_module(value) and name.isidentifier() and not name.startswith("_")
    ]


def imported_module(statement: Import, scope: Scope) -> str:
    """The absolute name of what an import statement names. Empty if it has none."""
    try:
        relative = "." * statement.level + statement.module
        name = importlib.util.resolve_name(relative, scope.get("__package__"))
    except (ImportError, ValueError):
        return ""
    return private_names.as_seen_from(module_of(scope), name)


def imported_reads(
    statement: Import, code: types.CodeType, scope: Scope
) -> Iterator[tuple[Scope, Read]]:
    """The globals that a function takes from one of the user's modules, which it imports itself."""
    module = sys.modules.get(imported_module(statement, scope))
    if not is_own_module(module):
        return
    holders = [] if statement.names else [module]
    for name in statement.names:
        value = vars(module).get(name)
        if is_own_module(value):
            holders.append(value)
        else:
            yield vars(module), Read(name, (), True)
    mentioned = {name for one in (code, *bytecode.nested_codes(code)) for name in one.co_names}
    for holder in holders:
        names = (name for name in list(vars(holder)) if name in mentioned)
        yield from ((vars(holder), Read(name, (), True)) for name in names)


def _members(cls: type, scope: Scope, layouts: ClassLayouts) -> Iterator[tuple[str, Any, bool]]:
    """What the body of a class may have defined, and whether each counts only if it holds code."""
    layout = layouts[cls]
    texts = source.texts_of_module(scope)
    for key, member in list(vars(cls).items()):
        is_enum_member = issubclass(cls, enum.Enum) and key in cls.__members__
        if key in layout.defaults or key.startswith("__annotate") or is_enum_member:
            continue
        is_special = key.startswith("__") and key.endswith("__")
        if hasattr(type(member), "__get__") and not lookup.is_class(member):
            if type(member) not in (types.MemberDescriptorType, types.GetSetDescriptorType):
                is_borrowed = not is_special and is_imported(getattr(member, "__func__", member))
                yield key, member, not is_borrowed
        elif is_special:
            if callable(member):
                yield key, member, True
        # Libraries keep private notes on classes.
        elif not key.startswith("_") or _is_written(key, cls, texts):
            yield key, member, False


def _is_written(private: str, cls: type, texts: list[str]) -> bool:
    is_librarys = any(private in vars(base) for base in cls.__mro__ if not is_own_class(base))
    word = re.compile(rf"(?<!\w){re.escape(private.removeprefix('_' + cls.__name__))}(?!\w)")
    return not is_librarys and any(map(word.search, texts))


def field_defaults(cls: type) -> Iterator[tuple[str, Any]]:
    if is_namedtuple(cls):
        yield from vars(cls).get("_field_defaults", {}).items()
    of_pydantic = vars(cls).get("__pydantic_fields__", {})
    yield from ((key, [one.default, one.default_factory]) for key, one in of_pydantic.items())
    for one in vars(cls).get("__attrs_attrs__", ()):
        yield one.name, getattr(one.default, "factory", one.default)
    inherited = [vars(base).get("__dataclass_fields__", {}) for base in cls.__mro__[1:]]
    for key, field in vars(cls).get("__dataclass_fields__", {}).items():
        parts = (field.default, field.default_factory, field.metadata.get("converter"))
        given = [part for part in parts[:2] if part is not dataclasses.MISSING]
        given += filter(None, parts[2:])
        if given and not any(fields.get(key) is field for fields in inherited):
            yield key, given
