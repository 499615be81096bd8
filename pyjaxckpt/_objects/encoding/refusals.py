"""What `save` says about the objects that it cannot store. A frame is one of the encoder's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._errors import FormatError, UnsupportedError
from ..._format.graph import nodes, paths
from ..libraries import is_own
from .live_paths import live_steps

MOST = 20


class Refusal(NamedTuple):
    path: str
    problem: str
    to_skip: str


def _steps(frames: Sequence[Any]) -> list[str]:
    return [live_steps(frame.node)[len(frame.done)] for frame in frames]


def locate(error: UnsupportedError, frames: Sequence[Any]) -> Refusal:
    steps = _steps(frames)
    # What has no data form is often deep inside something that the user would leave out whole.
    inside = next((i for i, frame in enumerate(frames) if i and _is_opaque(frame)), len(frames))
    return Refusal(paths.join(steps), str(error), paths.join(steps[:inside]))


def _is_opaque(frame: Any) -> bool:
    node = frame.node
    if type(node) is nodes.Object and not node.children and not node.fields:
        return not is_own(type(frame.obj).__module__)
    return type(node) is nodes.Codec


def error(found: Sequence[Refusal]) -> UnsupportedError:
    first = {refusal.to_skip: refusal for refusal in reversed(found)}
    listed = [refusal for refusal in found if first[refusal.to_skip] is refusal]
    lines = [f"cannot save {paths.shown(path)}, {problem}" for path, problem, _ in listed]
    skips = [refusal.to_skip for refusal in listed if refusal.to_skip]
    if skips:
        lines.append(f"You can leave {'them' if len(skips) > 1 else 'it'} out with skip={skips!r}.")
    if len(found) >= MOST:
        lines.append("There may be more.")
    return UnsupportedError("\n".join(lines))


def past_a_limit(error: FormatError, frames: Sequence[Any]) -> UnsupportedError:
    where = paths.shown(paths.join(_steps(frames[:8]))) + "..." * (len(frames) > 8)
    return UnsupportedError(f"cannot save {where}: {error}", error.code)
