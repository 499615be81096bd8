"""What `save` says about the objects that it cannot store, and which remedies it offers."""

import ast
import io
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
from msgspec import UNSET

from ..._arrays import jax_internals
from ..._errors import FormatError, UnsupportedError
from ..._format.graph import nodes, paths
from ..kinds.equality import STATELESS
from ..libraries import is_own
from ..reflect import contents, lookup, nested_functions, source
from ..reflect.classes import ClassLayouts
from .describe import REGISTER
from .live_paths import live_steps

MOST = 20

# Methods with which an object gives its state as data, and those that take it back.
_STATE_METHODS = {
    "get_state": "set_state",
    "state_dict": "load_state_dict",
    "getstate": "setstate",
    "to_state": "from_state",
    "get_weights": "set_weights",
}
_DATA_PROTOCOLS = ("__array__", "__array_interface__", "__dataframe__", "__dlpack__")


class Frame(Protocol):
    """An object that the encoder is inside."""

    obj: Any
    node: nodes.Node
    done: list[Any]  # its values so far, so that the next one is the one in hand


class Refusal(NamedTuple):
    path: str
    problem: str
    to_skip: str | None  # a path whose loss leaves a file that loads, if one should be offered
    advice: str = ""
    is_data: bool = False  # the object is an array or a table, or holds one


def _steps(frames: Sequence[Frame]) -> list[str]:
    """The step that each frame is at. That of a long list is found without spelling them all."""
    return [
        str(len(frame.done))
        if isinstance(frame.node, nodes.Items)
        else live_steps(frame.node)[len(frame.done)]
        for frame in frames
    ]


def locate(
    error: UnsupportedError, frames: Sequence[Frame], failed: Any, layouts: ClassLayouts
) -> Refusal:
    """Say where an object is, and find the remedy. `frames` lead from the root to its holder."""
    return _with_remedy(error, frames, failed, layouts)._replace(is_data=_is_data(failed, layouts))


def _with_remedy(
    error: UnsupportedError, frames: Sequence[Frame], failed: Any, layouts: ClassLayouts
) -> Refusal:
    steps = _steps(frames)
    objects = [*(frame.obj for frame in frames), failed]
    path = paths.join(steps)
    problem = str(error)
    # What has no data form is often deep inside something that works only when it is whole.
    depth = next(
        (
            i
            for i, frame in enumerate(frames)
            if not _can_do_without(frame, steps[i], failed, layouts)
        ),
        len(frames),
    )
    unit = objects[depth]
    where = paths.join(steps[:depth])
    subject = where or "it"
    for getter, setter in _STATE_METHODS.items():
        if not lookup.is_class(unit) and callable(lookup.class_member(type(unit), getter)):
            back = (
                f", and give that to {setter} after loading" if hasattr(type(unit), setter) else ""
            )
            return Refusal(
                path,
                problem,
                None,
                f"In place of {subject}, save what its {getter}() returns{back}.",
            )
    if where and not _is_data(unit, layouts):
        return Refusal(path, problem, where)
    if unit is failed:
        return Refusal(path, problem, None)
    kind = type(unit).__qualname__
    hook = "leave that out in its __getstate__, or " if is_own(lookup.home_of(type(unit))) else ""
    advice = f"To save {subject}, {hook}give {kind} a codec with pyjaxckpt.register."
    is_needless = not hook and (callable(unit) or problem.endswith(REGISTER))
    return Refusal(path, problem, None, "" if is_needless else advice)


def _can_do_without(frame: Frame, step: str, failed: Any, layouts: ClassLayouts) -> bool:
    """Whether the frame's object still loads and means the same with None at this step."""
    node = frame.node
    if paths.leads_to_key(step) or step in (paths.SUBCLASS, "[factory]"):
        return False
    if isinstance(node, (nodes.List, nodes.Tuple, nodes.NamedTuple, *nodes.MAPPINGS)):
        return True
    if not isinstance(node, nodes.Object) or node.setstate or "__wrapped__" in dir(type(frame.obj)):
        return False
    if _is_needed(type(frame.obj), node.value_names()[len(frame.done)]):
        return False
    if (
        node.children
        or node.fields
        or node.base is not UNSET
        or is_own(lookup.home_of(type(frame.obj)))
    ):
        return True
    # A stranger's object is left out whole, unless that would lose its arrays to save a lock.
    is_handle = isinstance(failed, (*STATELESS, io.IOBase))
    return (
        is_handle
        and contents.holds_arrays(frame.obj, layouts)
        and not any(hasattr(type(frame.obj), m) for m in _STATE_METHODS)
    )


def _is_needed(cls: type, attribute: str) -> bool:
    """Whether comparing or calling an instance would meet a None in this attribute."""
    for name in ("__hash__", "__eq__", "__call__"):
        for function in nested_functions.functions_behind(lookup.follow(cls, name)):
            written = source.definition_of(function.__code__, function.__globals__)
            everything = list(ast.walk(written or ast.Pass()))
            tests = (node.test for node in everything if isinstance(node, (ast.If, ast.IfExp)))
            is_tested = name == "__call__" and any(f".{attribute}" in ast.unparse(t) for t in tests)
            if written and attribute in function.__code__.co_names and not is_tested:
                return True
    return False


def _is_data(obj: Any, layouts: ClassLayouts) -> bool:
    """Whether leaving an object out would lose what the user may well have come to save."""
    if isinstance(obj, jax.Array):  # a tracer or a deleted array, which has a remedy of its own
        return True
    if jax_internals.is_jaxpr_class(type(obj)):  # its arrays are constants of a program
        return False
    is_table = any(
        lookup.class_member(type(obj), name) is not lookup.ABSENT for name in _DATA_PROTOCOLS
    )
    return is_table or contents.holds_arrays(obj, layouts)


def error(found: Sequence[Refusal], skip: Sequence[str], is_complete: bool) -> UnsupportedError:
    """One error for all the refusals. `skip` is a list that has been tried, or else is empty."""
    first = {
        refusal.to_skip or refusal.advice or refusal.path: refusal for refusal in reversed(found)
    }
    listed = [refusal for refusal in found if refusal in first.values()][:MOST]
    lines = [
        f"cannot save {paths.shown(refusal.path)}, {refusal.problem} {refusal.advice}".rstrip()
        for refusal in listed
    ]
    if skip:
        what = "them" if len(skip) > 1 else "it"
        lines.append(f"You can leave {what} out with skip={list(skip)!r}.")
    if not is_complete:
        lines.append("There may be more.")
    return UnsupportedError("\n".join(lines))


def past_a_limit(error: FormatError, frames: Sequence[Frame]) -> UnsupportedError:
    where = paths.shown(paths.join(_steps(frames[:8]))) + "..." * (len(frames) > 8)
    return UnsupportedError(f"cannot save {where}: {error}", error.code)
