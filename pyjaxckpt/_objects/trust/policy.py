"""Which names a file may use, whatever their code does. docs/security.md explains the policy."""

import contextlib
import dataclasses
import enum
import importlib
import importlib.machinery
import sys
import types
import typing
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ..._arrays import jax_internals
from ..._runtime.cpython.objects import is_written_in_python
from ..kinds.custom import classes_with_codecs
from ..libraries import STANDARD_NAMES, has_role, is_own, library_of
from ..reflect import classes, lookup, nested_functions
from ..reflect.lookup import ABSENT, MAIN, is_within
from ..reflect.scripts import is_running, running_name
from . import admitted, grants

_REGISTERING = ("register_pytree", "register_dataclass", "register_static")


class Policy:
    """The names and objects that one load admits: the defaults, and the caller's `trust`."""

    def __init__(self, trust: Iterable[Any] | str, *, as_in_new_process: bool = False) -> None:
        """With `as_in_new_process`, it forgets what only making an instance has registered."""
        self._imported_before = set(sys.modules)
        self._as_in_new_process = as_in_new_process
        self._modules: list[str] = []
        self._names: set[str] = set()
        self._objects: dict[int, Any] = {}
        # Trusted objects, under the names that they give themselves.
        self.given: dict[str, Any] = {}
        self.mentions_main = False  # whether the caller has spelt `__main__`
        for entry in (*grants.entries_of(trust), *grants.granted(), *classes_with_codecs()):
            self.add(entry)

    def add(self, entry: Any) -> None:
        if lookup.is_module(entry):
            entry = entry.__name__
        if not isinstance(entry, str):
            self._objects[id(entry)] = entry
            self.given[lookup.plain_name(entry)] = entry
            return
        module, is_name, qualname = entry.partition(":")
        self.mentions_main |= module == MAIN
        # The running script goes by `__main__`, whichever name it is trusted under.
        if is_name:
            self._names.update([entry, f"{MAIN}:{qualname}"] if is_running(module) else [entry])
        elif is_running(module) or is_within(running_name(), module):
            self._modules += [module, MAIN]
        else:
            self._modules.append(module)

    def add_made(self, cls: type) -> None:
        """Admit a class that the load has made, which has no code."""
        self._objects[id(cls)] = cls

    def scope(self) -> Hashable:
        """Equal for two policies only if the caller has granted the same."""
        return frozenset([*self._modules, *self._names, *self._objects])

    def _in_trusted_module(self, module: str) -> bool:
        return any(is_within(module, trusted) for trusted in self._modules)

    def was_imported(self, module: str) -> bool:
        return module in self._imported_before

    def is_granted(self, name: str) -> bool:
        """Whether the caller allows this name's module to be imported."""
        module = name.partition(":")[0]
        is_parent = any(is_within(trusted, module) for trusted in self._modules)
        return name in self._names or self._in_trusted_module(module) or is_parent

    def may_look_up(self, name: str) -> bool:
        """The check of a name's spelling, made before anything is imported."""
        module = name.partition(":")[0]
        if self.was_imported(module) or self.is_granted(name) or name in STANDARD_NAMES:
            return True
        return library_of(module) is not None and MAIN not in module.split(".")

    def import_for(self, name: str) -> None:
        """Import what a name that passed `may_look_up` needs."""
        module = name.partition(":")[0]
        if module in sys.modules or MAIN in module.split("."):
            return
        library = library_of(module)
        if self.is_granted(name) or name in STANDARD_NAMES:
            importlib.import_module(module)
        elif library:
            # Never a module of the file's choosing: the public ones bring in the private ones.
            for public in library.public:
                if is_within(module, public) or library.imported_by.get(module) == public:
                    importlib.import_module(public)

    def withholds_import(self, name: str) -> bool:
        """After `import_for`: whether the module is installed, and only trust would import it."""
        module = name.partition(":")[0]
        if module in sys.modules or self.is_granted(name) or MAIN in module.split("."):
            return False
        parent = module
        while parent and parent not in sys.modules:
            parent, missing = parent.rpartition(".")[0], parent
        folders = lookup.own_dict(sys.modules.get(parent)).get("__path__")
        return bool(folders and importlib.machinery.PathFinder.find_spec(missing, folders))

    def was_given(self, name: str, obj: Any) -> bool:
        """Whether the caller trusts what a name turned out to be, and not merely the defaults."""
        if name in self._names or id(obj) in self._objects:
            return True
        if not any(map(self._in_trusted_module, homes_of(obj))):
            has_no_home = type(obj) is np.ufunc or _is_generated_class(obj)
            return has_no_home and self._in_trusted_module(name.partition(":")[0])
        # An instance has its class's home, yet may be the private data of any other module.
        module = name.partition(":")[0]
        home = lookup.home_of(obj)
        is_near = lookup.package_of(module) == lookup.package_of(home)
        is_code = callable(obj) and not lookup.plain_name(obj).endswith(":")
        is_code = is_code or lookup.decorated_function(obj) is not None
        return is_code or is_near or self._in_trusted_module(module)

    def grants(self, name: str) -> bool:
        """Whether the caller trusts a name that the file need not hold."""
        found = lookup.find(name)
        is_given = found is not ABSENT and id(found) in self._objects
        return is_given or name in self._names or self._in_trusted_module(name.partition(":")[0])

    def admits(self, name: str, obj: Any) -> bool:
        """Whether a name's object is admitted for what it is, with no look at its code."""
        if name in STANDARD_NAMES or type(obj) in (object, typing.TypeVar):
            return True
        if self.was_given(name, obj) or (type(obj) is np.ufunc and _is_scipys(name)):
            return True
        if library_of(lookup.home_of(obj)):
            return admitted.lists(name, obj) or self._admits_method(obj)
        return self.admits_class(obj) if lookup.is_class(obj) else self._admits_method(obj)

    def admits_class(self, cls: type) -> bool:
        home = lookup.home_of(cls)
        if id(cls) in self._objects or self._in_trusted_module(home):
            return True
        if library_of(home):
            return admitted.lists("", cls)
        if not self.may_judge(cls) or lookup.package_of(home) == lookup.package_of(__name__):
            return False
        if is_own(home) and dataclasses.is_dataclass(cls):
            return True
        return is_data_class(cls) and not (self._as_in_new_process and _registers_late(cls))

    def may_judge(self, cls: type) -> bool:
        """Whether anything short of trust can admit a class that is not a known library's."""
        if not self.was_imported(lookup.home_of(cls)) or has_role(cls, "passes_names"):
            return False
        caller = next((base for base in cls.__mro__ if "__call__" in vars(base)), cls)
        is_unlisted = library_of(lookup.home_of(caller)) and not self.trusts_class(caller)
        return not is_unlisted and lookup.class_member(cls, "__del__") is ABSENT

    def doubts_hooks(self, name: str, cls: type) -> bool:
        """Whether an admitted class is a stranger's, with hooks that may call what it holds."""
        if name in STANDARD_NAMES or self.was_given(name, cls) or is_own(lookup.home_of(cls)):
            return False
        return not classes.is_namedtuple(cls) and not has_role(cls, "plain_hooks")

    def may_run_code_of(self, cls: type) -> bool:
        """Whether the class is the program's own, or is in `trust`. A default is not enough."""
        return is_own(lookup.home_of(cls)) or self.was_given_class(cls)

    def was_given_class(self, cls: type) -> bool:
        if id(cls) in self._objects or self._in_trusted_module(lookup.home_of(cls)):
            return True
        return any(lookup.find(name) is cls for name in self._names)

    def trust_classes_of_trusted_instances(self) -> None:
        """An instance that the caller trusts is stored by value, which needs its class."""
        for name in self._names:
            with contextlib.suppress(ImportError, ValueError, TypeError):
                self.import_for(name)
        for obj in [*self._objects.values(), *map(lookup.find, self._names)]:
            is_instance = lookup.is_code_or_singleton(obj) and not lookup.is_class(obj)
            if is_instance and obj is not ABSENT and type(obj).__module__ != "builtins":
                self.add(type(obj))
                self._names.add(lookup.plain_name(type(obj)))
                self._names.add(f"{lookup.plain_name(obj)}.__wrapped__")

    def trusts_class(self, cls: type) -> bool:
        return self.admits_class(cls) or self.was_given_class(cls)

    def _admits_method(self, function: Any) -> bool:
        """Whether it is an admitted class's `__call__`, or in a trusted class of the user's."""
        owner = lookup.owner_of(function)
        member = lookup.plain_name(function).rpartition(".")[2]
        if not (callable(function) and owner is not None and self.trusts_class(owner)):
            return False
        if member not in owner.__dict__ or lookup.home_of(owner) != lookup.home_of(function):
            return False
        home = lookup.home_of(owner)
        is_given = self.was_given_class(owner)
        if member == "__call__":
            return is_given or not library_of(home)
        return is_given and is_own(home)

    def admits_site(self, name: str, module: str, qualname: str) -> bool:
        """The check of a nested function, which turned out to be `qualname` in `module`."""
        real = f"{module}:{qualname}"
        if name in self._names or real in self.given or self._in_trusted_module(module):
            return True
        if library_of(module):
            return real in admitted.recorded()
        if not is_own(module):
            return False
        steps = qualname.split(".")
        outer = (lookup.find(f"{module}:{'.'.join(steps[:end])}") for end in range(1, len(steps)))
        return any(
            lookup.is_class(cls) and lookup.home_of(cls) == module and self.was_given_class(cls)
            for cls in outer
        )


def _is_scipys(name: str) -> bool:
    return name.startswith("scipy.special:")


def is_data_class(cls: type) -> bool:
    return jax_internals.is_pytree_node(cls) or is_record(cls)


def _registers_late(cls: type) -> bool:
    """Whether a class becomes a pytree node only when its first instance is made."""
    makers = [lookup.follow(cls, "__new__"), lookup.follow(cls, "__init__")]
    makers.append(lookup.follow(type(cls), "__call__"))
    functions = (f for maker in makers for f in nested_functions.functions_behind(maker))
    return any(name.startswith(_REGISTERING) for f in functions for name in f.__code__.co_names)


def is_record(cls: type) -> bool:
    if issubclass(cls, enum.Enum):
        return bool(cls.__members__)  # calling one that has none makes a class
    return classes.is_namedtuple(cls) or has_role(cls, "enumeration")


def homes_of(obj: Any) -> list[str]:
    """The modules that may have defined it. Libraries rewrite `__module__` for their docs."""
    if type(obj) is types.FunctionType and "__wrapped__" not in obj.__dict__:
        return [lookup.home_of(obj), obj.__globals__.get("__name__", "")]
    inner = None if lookup.is_class(obj) else lookup.decorated_function(obj)
    return [lookup.home_of(obj), *([lookup.home_of(inner)] if inner else [])]


def _is_generated_class(obj: Any) -> bool:
    """Whether a class was made at run time, so that the module that holds it is its true home."""
    if not lookup.is_class(obj) or not is_written_in_python(obj):
        return False
    home = lookup.own_dict(sys.modules.get(lookup.home_of(obj)))
    is_found = lookup.find(lookup.plain_name(obj)) is obj or any(
        v is obj for v in list(home.values())
    )
    return not is_found
