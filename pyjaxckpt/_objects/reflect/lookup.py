"""Find things by name without running anything: only dictionaries are consulted."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

from ..._runtime.source_texts import is_installed
from .private_names import original

T = TypeVar("T")

ABSENT: Any = type("Absent", (), {"__repr__": lambda self: "ABSENT"})()
MAIN = "__main__"
_DECORATOR_DEPTH = 8


def own_dict(obj: Any) -> Any:
    """`vars`, without a class's `__getattr__`, and empty where there is none."""
    try:
        if is_class(obj):
            return type.__dict__["__dict__"].__get__(obj)
        return object.__getattribute__(obj, "__dict__")
    except AttributeError:
        return {}


def is_class(obj: Any) -> bool:
    return issubclass(type(obj), type)  # isinstance can be fooled by `__class__`


def is_module(obj: Any) -> bool:
    return issubclass(type(obj), types.ModuleType)


def is_code_or_singleton(obj: Any) -> bool:
    """Whether a name may stand for it. A module or its data never reaches a loaded tree."""
    data = (str, bytes, int, float, bool, complex, type(None), list, tuple, dict, set, frozenset)
    return not is_module(obj) and type(obj) not in data


def class_member(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def follow(holder: Any, qualname: str) -> Any:
    """Look up a qualified name, through classes and from a decorated function to what it wraps."""
    steps = qualname.split(".")
    if is_module(holder) and ("<" in qualname or "#" in qualname):
        steps = _with_whole_first_step(own_dict(holder), steps)
    for position, spelt in enumerate(steps):
        step, *keys = [spelt] if "[" not in spelt else _with_keys(spelt, holder)
        if keys and step == "__annotations__" and is_class(holder):
            holder = annotations_of(holder)
        elif is_class(holder):
            holder = class_member(holder, step)
            if type(holder) in (staticmethod, classmethod):
                holder = holder.__func__
        elif step == "__wrapped__" or (position == 0 and is_module(holder)):
            holder = own_dict(holder).get(step, ABSENT)
        else:
            return ABSENT
        holder = _class_in_table(holder, keys) if keys else holder
    return holder


def _with_keys(step: str, holder: Any) -> list[str]:
    """Split `TABLE[a][b]`, unless that is one name, as those of generic classes are."""
    return [step] if step in own_dict(holder) else step.replace("]", "").split("[")


def _class_in_table(table: Any, keys: list[str]) -> Any:
    for key in keys:
        table = table.get(key, ABSENT) if type(table) is dict else ABSENT
    return table if is_class(table) else ABSENT


def annotations_of(cls: type) -> dict[str, Any]:
    """A class's own annotations. From Python 3.14, they are worked out when first read."""
    try:
        return inspect.get_annotations(cls)
    except Exception:  # an annotation is any expression
        return {}


def _with_whole_first_step(members: dict[str, Any], steps: list[str]) -> list[str]:
    """Stored source keeps a class that has no global under all of its name: `f.<locals>.C`."""
    for count in range(len(steps), 0, -1):
        if ".".join(steps[:count]) in members:
            return [".".join(steps[:count]), *steps[count:]]
    return steps


def find(name: str) -> Any:
    """The object behind `module:qualname`, if its module is already imported."""
    module, _, qualname = name.partition(":")
    return follow(sys.modules.get(module), qualname)


def text_attribute(obj: Any, name: str) -> str:
    """`__module__`, `__name__` or `__qualname__`, where the object has one of its own."""
    if is_class(obj) or type(obj) in (types.FunctionType, types.BuiltinFunctionType):
        text = getattr(obj, name, None)
    else:
        text = own_dict(obj).get(name)
    if type(text) is not str:
        return ""
    return MAIN if text == "__mp_main__" else text


def home_of(obj: Any) -> str:
    """The module that defines an object: for an instance, its class."""
    claimed = text_attribute(obj, "__module__") if callable(obj) else ""
    return claimed or text_attribute(type(obj), "__module__")


def plain_name(obj: Any) -> str:
    """The name that a class or function gives itself."""
    qualname = text_attribute(obj, "__qualname__") or text_attribute(obj, "__name__")
    return f"{home_of(obj)}:{qualname}"


def owner_of(function: Any) -> type | None:
    """The class that a function says it was written in."""
    name = plain_name(function).rpartition(".")[0]
    owner = find(name) if ":" in name else ABSENT
    return owner if is_class(owner) else None


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_within(module: str, prefix: str) -> bool:
    return module == prefix or module.startswith(prefix + ".")


def is_public(dotted: str) -> bool:
    return not any(part.startswith("_") for part in original(dotted).split("."))


def is_users_own(module: str) -> bool:
    """Whether an imported module is the program's own code, and not an installed package."""
    if module == MAIN:
        return True
    if module not in sys.modules or package_of(module) == package_of(__name__):
        return False
    file = own_dict(sys.modules[module]).get("__file__")
    if not isinstance(file, str):  # built in, part of an extension, or made at run time
        package = package_of(module)
        return (
            package not in sys.stdlib_module_names if package == module else is_users_own(package)
        )
    return not is_installed(file)


def base_names(cls: type) -> list[str]:
    """Each base as `package:Name`, which survives a library moving it between modules."""
    return [f"{str(base.__module__).partition('.')[0]}:{base.__name__}" for base in cls.__mro__]


def decorated_function(wrapper: Any) -> types.FunctionType | None:
    """The function that a wrapper holds, if the function's own name leads to the wrapper.

    That is what a decorator leaves behind, whether or not it copies the name.
    """
    for value in filter(callable, own_dict(wrapper).values()):
        for _ in range(_DECORATOR_DEPTH):
            if type(value) is types.FunctionType and find(plain_name(value)) is wrapper:
                return value
            value = own_dict(value).get("__wrapped__")
            if value is None:
                break
    return None


def cached_by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Remember a function's answers for the classes that were met most recently."""
    return functools.lru_cache(maxsize=1024)(function)
