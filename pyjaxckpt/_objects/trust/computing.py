"""Whether some code only computes: it uses nothing that a file could not name for itself."""

import ast
import collections
import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._errors import UnsupportedError
from ..._format.graph import expressions
from ..._runtime.cpython.objects import is_written_in_python
from ..code.own_code import Scope, is_own_class, is_own_function, module_of
from ..code.reach import field_defaults
from ..kinds import codecs
from ..kinds.codecs import members
from ..kinds.names import standard_name
from ..libraries import (
    CHANGING_METHODS,
    IN_SOURCE,
    MUTATORS,
    SAFE_METHODS,
    UNSAFE_ATTRIBUTES,
    adapter_for,
    effects_of,
    guard_for,
    has_role,
    is_own,
    library_of,
)
from ..libraries.library import words
from ..reflect import contents, lookup, nested_functions, source
from ..reflect.classes import ClassLayouts, base_value, is_namedtuple
from ..reflect.lookup import ABSENT
from ..reflect.nested_functions import Site
from . import admitted
from .function_uses import FunctionUses, NotOnlyComputing
from .policy import Policy, is_data_class

_LISTED_METHODS = SAFE_METHODS | CHANGING_METHODS | MUTATORS | expressions.METHODS
_CONSTRUCTORS = words("__new__ __init__ __post_init__ __check_init__ __attrs_post_init__")
# A load never runs these, and no stored value can.
_NEVER_RUN = ("__getstate__", "__reduce__", "__reduce_ex__", "__init_subclass__", "__annotate")
_PLAIN_BASES = ("abc", "builtins", "collections", "collections.abc", "typing")
# Their decorators call the function that they are given, and do nothing else with its arguments.
_DECORATORS = ("beartype", "jaxtyping", "typeguard")
# The parts of Python that write methods for a class, or lend it theirs.
_WRITING_METHODS = words(
    "_collections_abc abc annotationlib collections dataclasses enum functools reprlib typing"
)
_CONTAINERS = (tuple, frozenset, list, set, dict, collections.OrderedDict)
_MOST_STEPS = 20_000


class Judge:
    """Gives the reason why some code needs trust, or an empty string if it only computes.

    Code may take an attribute from a value of the file's choosing. So each attribute that it takes
    is judged as a member of every class in the file.
    """

    def __init__(self, policy: Policy, classes: Iterable[type] = ()) -> None:
        self.policy = policy
        self.classes = list(classes)
        self.layouts = ClassLayouts()
        self.attributes: set[str] = set()  # all that the code which has passed may take
        self.made: dict[type, None] = {}  # the classes whose instances that code makes or holds
        self.handed_on: dict[type, None] = {}  # the classes that it has other than to call them
        self.lent = ""  # a mutable value of the program's that such code may hand out
        self.changer = ""  # and a function among it that changes what it is given
        self._of_members: dict[tuple[type, str], str] = {}

    def of_named(self, obj: Any, *, is_bound: bool = False) -> str | None:
        """Judge a class or a function. None if it is not one that the program wrote.

        `is_bound` says that its `self` can only be an instance of its class.
        """
        home = lookup.home_of(obj)
        if lookup.is_class(obj):
            is_judged = is_own(home) and self.policy.may_judge(obj)
            return self._ask(_Inquiry.add_whole_class, obj) if is_judged else None
        inner = lookup.decorated_function(obj)
        home = lookup.home_of(inner) if inner else home
        is_function = inner or (callable(obj) and not lookup.plain_name(obj).endswith(":"))
        if not (is_function and is_own(home) and self.policy.was_imported(home)):
            return None
        return self._ask(_Inquiry.add_function, obj, is_bound)

    def of_site(self, site: Site, codes: Iterable[types.CodeType]) -> str | None:
        if not (is_own(site.module) and self.policy.was_imported(site.module)):
            return None
        return self._ask(_Inquiry.add_site, site, codes)

    def of_constructor(self, cls: type) -> str:
        return self._ask(_Inquiry.add_constructor, cls)

    def of_default(self, cls: type, name: str) -> str:
        return self._ask(_Inquiry.add_defaults, cls, name)

    def of_member(self, cls: type, name: str) -> str:
        if (cls, name) not in self._of_members:
            self._of_members[cls, name] = self._ask(_Inquiry.add_member, cls, name)
        return self._of_members[cls, name]

    def of_unbound_member(self, cls: type, name: str) -> str:
        """Judge a method as it is taken from its class, when any object can be its `self`."""
        return self._ask(_Inquiry.add_member, cls, name, False)

    def _ask(self, start: Callable[..., None], *subject: Any) -> str:
        inquiry = _Inquiry(self)
        try:
            start(inquiry, *subject)
            inquiry.finish()
        except NotOnlyComputing as reason:
            return f"{inquiry.current} {reason}"
        self.attributes |= inquiry.attributes
        self.made |= inquiry.made
        self.handed_on |= inquiry.handed_on
        self.lent = inquiry.lent
        self.changer = self.changer or inquiry.changer
        return ""


class _Inquiry:
    """Follows all that one piece of code can reach, until something in it does not only compute."""

    def __init__(self, judge: Judge) -> None:
        self._policy = judge.policy
        self._layouts = judge.layouts
        self._classes = dict.fromkeys(judge.classes)
        self._seen: dict[Any, Any] = {}  # it holds what it has ids of
        self._pending: collections.deque[tuple[str, Callable[[], None]]] = collections.deque()
        self._methods: dict[str, str] = {}  # those that are called, each with its first caller
        self._takers: dict[str, str] = {}  # the same for every attribute
        self.made: dict[type, None] = {}
        self.handed_on: dict[type, None] = {}
        self._replaces = False  # whether it calls `dataclasses.replace`, and so any constructor
        self._shared = ""  # a mutable value of the program's that the code holds
        self.changer = ""  # a function that could change that value
        self._earlier_changer = judge.changer
        self.lent = judge.lent  # such a value that code gets with no name, as it does a default
        self._extender = ""  # a function that could change that one with `+=`
        self.current = "it"  # the function that is being read

    @property
    def attributes(self) -> set[str]:
        return set(self._takers)

    def _later(self, subject: Any, aspect: Any, step: Callable[[], None]) -> None:
        if (id(subject), aspect) not in self._seen:
            self._seen[id(subject), aspect] = subject
            self._pending.append((self.current, step))
        if len(self._seen) > _MOST_STEPS:
            raise NotOnlyComputing("uses more code and data than can be checked")

    def finish(self) -> None:
        while self._pending:
            while self._pending:
                self.current, step = self._pending.popleft()
                step()
            for cls in filter(
                dataclasses.is_dataclass, list(self._classes) if self._replaces else ()
            ):
                self.add_constructor(cls)
            for name, taker in list(self._takers.items()):
                self.current = taker
                for cls in list(self._classes):
                    if lookup.class_member(cls, name) is not ABSENT or name in data_of_members(cls):
                        self.add_member(cls, name)
        for name, taker in self._takers.items():
            self.current = taker
            is_doubtful = name in self._methods or name.startswith("_")
            if name in UNSAFE_ATTRIBUTES:
                raise NotOnlyComputing(f"uses .{name}")
            if is_doubtful and name not in _LISTED_METHODS and not self._is_declared(name):
                raise NotOnlyComputing(f"uses .{name} of a value whose class is not known")
        if self._shared and self.changer:
            self.current = self.changer
            raise NotOnlyComputing(f"may change {self._shared}")
        changer = self.changer or self._extender or self._earlier_changer
        if self.lent and changer:
            self.current = changer
            raise NotOnlyComputing(f"may change {self.lent}")

    def _is_declared(self, name: str) -> bool:
        """Whether one of the classes has such a field, or such a member that has been judged."""
        for cls in self._classes:
            if name in self._layouts[cls].defaults:
                return True
            for base in (base for base in cls.__mro__ if _is_readable(lookup.home_of(base))):
                if name in vars(base) or name in _assigned_attributes(base):
                    return True
        return False

    def add_function(self, function: Any, is_bound: bool) -> None:
        """Add a function. A method comes with all that `super()` could lead to from it."""
        owner = lookup.owner_of(function)
        spelling = lookup.plain_name(function)
        if owner is not None:
            member = spelling.rpartition(".")[2]
            for cls in (owner, *(cls for cls in self._classes if owner in cls.__mro__)):
                self.add_member(cls, member)
            if not member.startswith("__"):
                self._takers.setdefault(member, self.current)
        self._add_value(function, spelling, is_bound)

    def add_site(self, site: Site, codes: Iterable[types.CodeType]) -> None:
        imported = site.imported_cells()
        for code in codes:
            # Any other cell is in the file, and is judged there.
            modules = {
                name: sys.modules.get(module) or types.ModuleType(module)
                for name, module in imported
                if name in code.co_freevars and not _is_imported_member(module)
            }
            self._add_code(code, site.module_globals, modules)

    def _add_code(
        self, code: types.CodeType, scope: Scope, cells: Mapping[str, Any], is_bound: bool = False
    ) -> None:
        self.current = nested_functions.qualname_of(code).replace(".<locals>", "")
        uses = FunctionUses(code, scope, cells)
        if uses.changes_self and not is_bound:
            raise NotOnlyComputing("changes self, which could be any object")
        self._takers = dict.fromkeys(sorted(uses.attributes), self.current) | self._takers
        self._methods = dict.fromkeys(uses.methods, self.current) | self._methods
        if uses.changes_state:
            self.changer = self.current
        if uses.may_extend:
            self._extender = self.current
        for value, spelling, is_called_safely in uses.values:
            if lookup.is_class(value) and is_called_safely and not _is_for_source(value):
                self._later(value, "called", functools.partial(self._add_class, value, spelling))
            elif type(value) in (list, set, dict):  # which it has been seen only to read
                self._add_value(_items_of(value), spelling)
            elif value is dataclasses.replace and is_called_safely:
                self._replaces = True
            elif not (is_called_safely and _is_for_source(value)):
                self._add_value(value, spelling)
        self._pending.append((self.current, lambda: None))  # so that its attributes are judged

    def _lend(self, value: Any, spelling: str, is_bound: bool = False) -> None:
        if isinstance(value, (list, dict, set)):
            self.lent = spelling
        self._add_value(value, spelling, is_bound)

    def _add_value(self, value: Any, spelling: str, is_bound: bool = False) -> None:
        if type(value) not in contents.SCALARS:
            self._later(value, is_bound, lambda: self._judge_value(value, spelling, is_bound))

    def _judge_value(self, value: Any, spelling: str, is_bound: bool) -> None:
        cls = type(value)
        if issubclass(cls, np.ndarray):  # any that is only read has been left out
            raise NotOnlyComputing(f"passes on {spelling}, which could then be changed")
        if issubclass(cls, contents.SHAPED) and not getattr(value.dtype, "hasobject", False):
            return
        if lookup.is_module(value) or guard_for(value):
            raise NotOnlyComputing(f"uses {spelling}")
        if lookup.is_class(value):
            self.handed_on[value] = None
            return self._add_class(value, spelling)
        if cls in _CONTAINERS:
            return self._add_held(value, spelling)
        if self._is_admitted(value, spelling):
            return
        if cls is types.FunctionType:
            return self._add_python_function(value, spelling, is_bound)
        codec = codecs.for_value(value)
        if codec is None:
            return self._add_instance(value, spelling)
        try:
            parts = codec.split(value)
        except UnsupportedError:
            raise NotOnlyComputing(f"uses {spelling}") from None
        if codec.name == "attrgetter" or effects_of(codec.name, parts):
            raise NotOnlyComputing(f"uses {spelling}")
        if codec.name == "iterator" or (codec.name == "member" and not members.only_reads(*parts)):
            raise NotOnlyComputing(f"changes {spelling}")
        if codec.name in ("random", "generator", "bit_generator", "random_state"):
            raise NotOnlyComputing(f"changes {spelling}")
        if codec.name in ("deque", "bytearray", "lru_cache"):
            self.lent = spelling
        self._add_value(tuple(parts), spelling)

    def _is_admitted(self, value: Any, spelling: str) -> bool:
        """Whether it is listed or trusted. The `__call__` of a data class has to be read."""
        name = lookup.plain_name(value)
        if type(value) is object or self._policy.was_given(name, value):
            return True
        home = lookup.home_of(value)
        if library_of(home):
            return admitted.lists(f":{spelling}", value) and not _takes_names(value)
        return lookup.package_of(home) in sys.stdlib_module_names and bool(standard_name(value))

    def _add_python_function(
        self, function: types.FunctionType, spelling: str, is_bound: bool
    ) -> None:
        code = function.__code__
        home = module_of(function.__globals__)
        wrapped = vars(function).get("__wrapped__")
        cells = dict(nested_functions.cells_of(function))
        for name, value in vars(function).items():
            is_the_programs = _is_readable(home) or is_own(lookup.home_of(value))
            if is_the_programs and not name.startswith("__"):
                self._add_value(value, f"{spelling}.{name}")
        if wrapped and (library_of(home) or _is_type_checker(function)):
            # A decorator may have been given further functions, such as a policy.
            for behind in nested_functions.functions_behind(function):
                if is_own_function(behind):
                    self._add_value(behind, spelling, is_bound)
                    continue
                for _, held in nested_functions.cells_of(behind):
                    is_own_callable = callable(held) and is_own_class(type(held))
                    if is_own_callable or (
                        type(held) is functools.partial and _holds_own_code(held)
                    ):
                        self._add_value(held, spelling)
            return self._add_value(wrapped, spelling, is_bound)
        if _is_readable(home):
            cells.pop("__class__", None)  # which `super()` needs
            self._add_code(code, function.__globals__, cells, is_bound)
        elif self._policy.admits_site("", home, nested_functions.qualname_of(code)):
            self._add_value(tuple(cells.values()), spelling)
        else:
            raise NotOnlyComputing(f"uses {spelling}")
        for name, default in source.defaults_of(function):
            self._lend(default, f"the default of {name}")

    def _add_held(self, holder: Any, spelling: str) -> None:
        if not isinstance(holder, (tuple, frozenset)):
            self._shared = spelling
        for value in _items_of(holder):
            self._lend(value, spelling)

    def _add_instance(self, obj: Any, spelling: str) -> None:
        cls = type(obj)
        layout = self._layouts[cls]
        is_enum = isinstance(obj, enum.Enum)
        if not (layout.is_plain or is_enum) or has_role(cls, "attribute_items"):
            raise NotOnlyComputing(f"uses {spelling}")
        if has_role(cls, "call_state") or has_role(cls, "reference"):
            raise NotOnlyComputing(f"uses {spelling}, whose state a call can change")
        if library_of(lookup.home_of(cls)) and _is_marker(obj):
            return
        self._add_class_of_instance(cls, spelling)
        attributes = {"value": obj._value_} if is_enum else layout.attributes_of(obj)
        adapter = adapter_for(cls)
        if adapter:
            adapter.prepare(obj, attributes)
        if _is_readable(lookup.home_of(cls)) and not (is_enum or is_namedtuple(cls)):
            self._shared = spelling
        held = [v for name, v in attributes.items() if name == "__wrapped__" or name[:2] != "__"]
        if layout.has_base and not is_enum:
            held.append(base_value(obj, layout.native))
        self._add_value(tuple(held), spelling)

    def _add_class(self, cls: type, spelling: str) -> None:
        """Add a class that the code may call."""
        if issubclass(cls, Exception) and cls.__module__ == "builtins":
            return
        if _takes_names(cls):
            raise NotOnlyComputing(f"uses {spelling}")
        self._add_class_of_instance(cls, spelling)
        self.add_constructor(cls)

    def _add_class_of_instance(self, cls: type, spelling: str) -> None:
        """Add a class whose instances the code may call, or pass to a library."""
        home = lookup.home_of(cls)
        self._classes[cls] = None
        if standard_name(cls) or self._policy.was_given_class(cls):
            return
        self.made[cls] = None
        if not self._policy.admits_class(cls):
            if not (is_own(home) and self._policy.may_judge(cls)):
                raise NotOnlyComputing(f"uses {spelling}")
            return self.add_whole_class(cls)
        for name in members_of(cls):
            is_special = name.startswith("__") and name not in (*_CONSTRUCTORS, "__repr__")
            if is_special or is_used_by_libraries(cls, name):
                self.add_member(cls, name)

    def add_whole_class(self, cls: type) -> None:
        self._classes[cls] = None
        for base in (*cls.__mro__, *type(cls).__mro__):
            home = lookup.home_of(base)
            is_own_base = is_own(home) and is_written_in_python(base) and base in cls.__mro__
            if not (is_own_base or home in _PLAIN_BASES or self._policy.trusts_class(base)):
                raise NotOnlyComputing(f"is derived from {lookup.plain_name(base)}")
        self.add_constructor(cls)
        for name in members_of(cls):
            self.add_member(cls, name)

    def add_constructor(self, cls: type) -> None:
        if self._policy.was_given_class(cls):
            return
        self._classes[cls] = None
        self.add_defaults(cls)
        for base in filter(lambda base: _is_readable(lookup.home_of(base)), cls.__mro__):
            for field in vars(base).get("__attrs_attrs__", ()):
                self._add_value(field.validator, f"the validator of {field.name}")
                self._add_value(field.converter, f"the converter of {field.name}")
        for name in _CONSTRUCTORS:
            self.add_member(cls, name)
        if "_missing_" in members_of(cls):  # which calling an enum runs
            self.add_member(cls, "_missing_")
        for name in members_of(type(cls)):
            if name not in ("__new__", "__init__", "__prepare__"):  # which only make classes
                self.add_member(type(cls), name)

    def add_defaults(self, cls: type, only: str = "") -> None:
        """Add the defaults of a class's fields, or of only one."""
        for base in filter(lambda base: _is_readable(lookup.home_of(base)), cls.__mro__):
            for name, default in field_defaults(base):
                parts = default if type(default) is list else [default]
                for part in parts if only in ("", name) else ():
                    self._add_value(part, f"the default of {name}")

    def add_member(self, cls: type, name: str, is_bound: bool = True) -> None:
        self._classes[cls] = None
        self._later(
            cls, (name, is_bound), functools.partial(self._judge_member, cls, name, is_bound)
        )

    def _judge_member(self, cls: type, name: str, is_bound: bool) -> None:
        if name.startswith(_NEVER_RUN):
            return
        held = data_of_members(cls).get(name)
        if (
            held
            and not self._policy.was_given_class(cls)
            and not self._policy.grants(name_of(cls, name))
        ):
            self._add_value(tuple(held), f"{cls.__name__}.{name}")
        for base in (base for base in cls.__mro__ if name in vars(base)):
            spelling = f"{base.__name__}.{name}"
            member = vars(base)[name]
            if self._policy.was_given_class(base) or self._policy.grants(name_of(base, name)):
                continue
            if _is_readable(lookup.home_of(base)):
                for part in _code_in(member, is_default=name in self._layouts[cls].defaults):
                    if not _is_generated(part, name):
                        has_instance = type(member) not in (staticmethod, classmethod)
                        self._lend(part, spelling, is_bound and has_instance)
            elif _is_unlisted_method(member, name) and name not in self._layouts[cls].defaults:
                raise NotOnlyComputing(f"may use {spelling}")
            elif not name.startswith("__"):
                return


def _items_of(holder: Any) -> tuple[Any, ...]:
    return (*holder, *holder.values()) if isinstance(holder, dict) else tuple(holder)


def data_of_members(cls: type) -> dict[str, list[Any]]:
    """What the members of an enum hold, by attribute. A file that has one member has those too."""
    found: dict[str, list[Any]] = {}
    for member in cls.__members__.values() if issubclass(cls, enum.Enum) else ():
        own = {name: value for name, value in vars(member).items() if name[:1] + name[-1:] != "__"}
        for name, value in {**own, "value": member._value_}.items():
            found.setdefault(name, []).append(value)
    return found


def name_of(cls: type, member: str) -> str:
    """The name under which a member is trusted."""
    owner = next((base for base in cls.__mro__ if member in vars(base)), cls)
    owner = cls if owner is enum.Enum else owner
    return f"{lookup.plain_name(owner)}.{member}"


def is_used_by_libraries(cls: type, member: str) -> bool:
    """Whether admitted code may take a member, other than as the hook of a pytree node."""
    is_hook = member.startswith(("tree_flatten", "tree_unflatten")) and is_data_class(cls)
    return member in admitted.library_attributes() and not is_hook


def members_of(cls: type) -> list[str]:
    """The methods and properties that a class has from outside Python and the known libraries."""
    bases = (base for base in cls.__mro__ if _is_readable(lookup.home_of(base)))
    members = (pair for base in bases for pair in list(vars(base).items()))
    is_code = (name for name, member in members if callable(member) or _is_descriptor(member))
    return list(dict.fromkeys(is_code))


@lookup.cached_by_class
def written_members_of(cls: type) -> list[str]:
    """Those members that no library has generated, and that can run on a finished instance."""
    names = (name for name in members_of(cls) if name not in _CONSTRUCTORS)
    return [name for name in names if not _is_generated(lookup.follow(cls, name), name)]


def _is_readable(module: str) -> bool:
    """Whether a module's code is judged by its source, and not by a list."""
    package = lookup.package_of(module)
    is_python = package in sys.stdlib_module_names and not is_own(module)
    return not (is_python or library_of(module) or package == lookup.package_of(__name__))


def _is_imported_member(dotted: str) -> bool:
    """Whether `from a import b` gives something other than a module."""
    module, _, name = dotted.rpartition(".")
    found = lookup.find(f"{module}:{name}")
    return found is not ABSENT and not lookup.is_module(found) and dotted not in sys.modules


def _holds_own_code(call: functools.partial[Any]) -> bool:
    parts = filter(callable, (call.func, *call.args, *call.keywords.values()))
    return any(is_own(lookup.home_of(part)) or type(part) is functools.partial for part in parts)


def _is_marker(obj: Any) -> bool:
    """Whether it has neither data nor methods, like linen's default for a module's parent."""
    members = (name for base in type(obj).__mro__[:-1] for name in vars(base))
    has_methods = callable(obj) or not all(name.startswith("__") for name in members)
    return not has_methods and not lookup.own_dict(obj)


def _is_descriptor(member: Any) -> bool:
    return hasattr(type(member), "__get__")


def _code_in(member: Any, *, is_default: bool) -> Iterator[Any]:
    """What runs, or is given, when a member is taken from an instance."""
    kind = type(member)
    if kind in (staticmethod, classmethod):
        yield member.__func__
    elif issubclass(kind, property):
        yield from (member.fget, member.fset, member.fdel)
    elif kind is functools.cached_property:
        yield member.func
    elif _is_descriptor(member) and not callable(member):
        if library_of(lookup.home_of(kind)):  # as linen wraps a property
            for held in lookup.own_dict(member).values():
                yield from _code_in(held, is_default=False)
        elif is_written_in_python(kind):
            yield member
    elif not is_default or callable(member):
        yield member


def _is_generated(function: Any, name: str) -> bool:
    """Whether a library wrote this member for the class, as `dataclass` writes `__init__`."""
    if not (name.startswith("__") or name in _LISTED_METHODS or name == "_make"):
        return False
    if type(function) is not types.FunctionType:
        is_builtin = type(function) is types.BuiltinFunctionType
        return is_builtin and name == "__new__" and lookup.is_class(function.__self__)
    return not any(map(_is_written, nested_functions.functions_behind(function)))


def _is_written(function: types.FunctionType) -> bool:
    """Whether someone wrote it as a method, or chose it for one, as in `copy = shutil.copy`."""
    home = module_of(function.__globals__)
    if _is_readable(home):
        return _has_file(function)
    name = function.__code__.co_name
    is_public = not name.startswith("_") and function.__globals__.get(name) is function
    return is_public or not (library_of(home) or lookup.package_of(home) in _WRITING_METHODS)


def _has_file(function: types.FunctionType) -> bool:
    is_helper = lookup.package_of(module_of(function.__globals__)) in ("attr", *_DECORATORS)
    is_named = not function.__code__.co_filename.startswith("<")
    return not is_helper and (is_named or is_own_function(function))


def _is_unlisted_method(member: Any, name: str) -> bool:
    is_method = callable(member) or type(member) in (classmethod, staticmethod)
    return is_method and not name.startswith("__") and name not in _LISTED_METHODS | {"setup"}


def _is_type_checker(function: types.FunctionType) -> bool:
    is_made_by_beartype = function.__code__.co_filename.startswith("<@beartype")
    return is_made_by_beartype or lookup.package_of(module_of(function.__globals__)) in _DECORATORS


def _is_for_source(value: Any) -> bool:
    name = lookup.plain_name(value).rpartition(":")[2]
    return any(lookup.find(one) is value for one in IN_SOURCE if one.endswith(f":{name}"))


def _takes_names(value: Any) -> bool:
    """Whether it is a class, or a method of one, that takes attributes by a name that it holds."""
    owner = value if lookup.is_class(value) else lookup.owner_of(value)
    if owner is None:
        return False
    return has_role(owner, "fetches_names") or has_role(owner, "attribute_items")


@lookup.cached_by_class
def _assigned_attributes(cls: type) -> frozenset[str]:
    """The attributes that a class's own methods assign to, or that it annotates."""
    names = set(vars(cls).get("__annotations__", ()))
    for member in filter(callable, list(vars(cls).values())):
        for function in nested_functions.functions_behind(member):
            if _is_readable(module_of(function.__globals__)):
                written = source.definition_of(function.__code__, function.__globals__)
                targets = (n for n in ast.walk(written or ast.Pass()) if type(n) is ast.Attribute)
                names.update(target.attr for target in targets if type(target.ctx) is ast.Store)
    return frozenset(names)
