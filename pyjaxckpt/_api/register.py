"""`register`."""

from collections.abc import Callable
from typing import Any, TypeVar

from .._objects.kinds.custom import USER_CODECS, UserCodec

T = TypeVar("T")


def register(
    cls: type[T],
    *,
    to_state: Callable[[T], Any],
    from_state: Callable[[Any, int], T],
    version: int = 1,
    subclasses: bool = False,
) -> None:
    """Say how to save instances of `cls`, in place of the built-in handling.

    Registering a class also trusts it, and replaces any earlier codec for it. The program that
    loads the file must register the codec too, with that version or a later one.

    Args:
        cls: The class.
        to_state: Takes an instance, and returns any tree that can be saved.
        from_state: Takes that tree and the `version` that wrote the file, and returns an instance.
        version: The version of the state. Raise it when you change what `to_state` returns.
        subclasses: Also handle, and trust, every subclass that has no nearer codec. `from_state`
            then chooses the class, so the state should hold it or say which it is. Check a class
            that comes from the state, since the file chose it.

    Examples:
        >>> import pyjaxckpt as ckpt, re
        >>> ckpt.register(re.Pattern, to_state=lambda p: p.pattern,
        ...               from_state=lambda text, version: re.compile(text))
        >>> ckpt.loads(ckpt.dumps(re.compile("a+")))
        re.compile('a+')
    """
    if not isinstance(cls, type) or cls in (type(None), bool, int, float, str):
        raise TypeError(f"register takes a class other than JSON's own scalars, not {cls!r}")
    if not (callable(to_state) and callable(from_state)):
        raise TypeError("to_state and from_state must be functions")
    if type(version) is not int or not 0 <= version < 2**53:
        raise ValueError(f"version must be a whole number from 0, not {version!r}")
    if subclasses and cls.__module__ == "builtins":
        raise ValueError(
            f"subclasses=True would trust every kind of {cls.__name__}: name a subclass"
        )
    USER_CODECS[cls] = UserCodec(to_state, from_state, version, subclasses)
