"""SPEC.md, "Paths": spelling and parsing. A step is kept as its spelling."""

import enum
import functools
import json
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

from ..._errors import MismatchError
from .. import limits
from ..scalars import is_unicode, spell_float

TreePath: TypeAlias = str | tuple[Any, ...]

THROUGH = ""  # the step that adds nothing to a path
ANY_STEPS = "**"
BOXED = "value"  # the step from a box to its array
BASE = "[base]"
STATE = "[state]"
SUBCLASS = "[class]"
MAX_TUPLE_ITEMS = 16
MAX_LITERAL = 256

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_STRING = r'"(?:[^"\\]|\\.)*"'
_BARE = re.compile(r"\.?([A-Za-z_][A-Za-z0-9_]*|[0-9]+)")
_WILDCARD = re.compile(r"\.?([A-Za-z0-9_]*\*[A-Za-z0-9_*]*)")
_BRACKETED = re.compile(rf'\[((?:{_STRING}|[^"\]])+)\]')
_TOKEN = re.compile(rf'({_STRING})|[^"\s]')
_NAME_OF_ANOTHER_FORMAT = re.compile(r"[\w*:@+-]+([./][\w*:@+-]+)*")
_QUOTED = re.compile(rf"""\[({_STRING}|'[^'\\]*'|[0-9]+)\]""")
_WORD = re.compile(rf'\[(?:{_STRING}|[^"\]\[])*\]|[^.\[]+|\[')
_KEY_STEP = "[key#"
_quote = json.JSONEncoder(ensure_ascii=False).encode


class Spelt(str):
    """A key that is already in its written form."""


@functools.lru_cache(maxsize=4096)
def name_step(name: str) -> str:
    return name if _IDENTIFIER.fullmatch(name) else f"[{_quote(name)}]"


def key_step(key: Any) -> str | None:
    """The step for a dictionary key. None if the key has no spelling and goes by position."""
    if type(key) is str:
        if key.isascii() and key.isidentifier():
            return key
        return f"[{_quote(key)}]" if is_unicode(key) else None
    if type(key) is int and 0 <= key <= limits.SAFE_INTEGER:
        return str(key)
    if type(key) is tuple:
        if len(key) > MAX_TUPLE_ITEMS:
            return None
        items = list(filter(None, map(_literal, key)))
        return f"[({','.join(items)})]" if len(items) == len(key) else None
    literal = _literal(key)
    return literal and f"[{literal}]"


def _literal(key: Any) -> str | None:
    kind = type(key)
    if key is None or kind is bool:
        return json.dumps(key)
    if kind is int:
        return str(key) if abs(key) <= limits.SAFE_INTEGER else None
    if kind is float:
        return f"f{spell_float(key)}"
    if isinstance(key, enum.Enum):
        return member_literal(key.name or "")
    if kind not in (str, bytes, Spelt) or len(key) > MAX_LITERAL:
        return None
    if kind is str:
        return _quote(key) if is_unicode(key) else None
    return f"x{key.hex()}" if kind is bytes else str(key)


def member_literal(member: str) -> Spelt | None:
    fits = len(member) < MAX_LITERAL and _IDENTIFIER.fullmatch(member)
    return Spelt(f".{member}") if fits else None


def step_to_key(position: int) -> str:
    """The step to a dictionary's key itself, as against the value that it maps to."""
    return f"{_KEY_STEP}{position}]"


def leads_to_key(path: str) -> bool:
    """Whether a step, or some step of a path, leads to a dictionary's key itself."""
    return _KEY_STEP in path


def is_by_position(step: str) -> bool:
    """Whether a step gives only a position, since its key has no spelling of its own."""
    return step.startswith(("[#", "[@"))


def plain(name: str) -> str:
    """One spelling for `a.0.w`, `a/0/w`, `a["0"].w` and `["a.0.w"]`, as libraries write them."""
    count = 1
    while count and "[" in name:  # again, since a flat key may itself be a path
        name, count = _QUOTED.subn(lambda match: f".{_unquoted(match[1])}", name)
        name = name.replace(".[", "[")
    return name.replace("/", ".").removeprefix(".")


def _unquoted(text: str) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return text.strip("'\"")


def words(name: str) -> list[str]:
    """The steps of a name's plain spelling. The one key `h.0.w` has three."""
    return [name] if name.isalnum() else _WORD.findall(plain(name))


def distinct(steps: list[str]) -> list[str]:
    """Give a step that repeats an earlier one a spelling of its own."""
    if len(set(steps)) == len(steps):
        return steps
    seen: set[str] = set()
    unique = []
    for position, step in enumerate(steps):
        unique.append(f"[@{position}]" if step in seen else step)
        seen.add(step)
    return unique


def extend(path: str, step: str) -> str:
    return f"{path}.{step}" if path and step and step[0] != "[" else path + step


def join(steps: Iterable[str]) -> str:
    return "".join(f".{s}" if s[:1] not in "[" else s for s in steps).removeprefix(".")


def shown(path: str) -> str:
    return path or "the root"


def is_within(path: str, prefix: str) -> bool:
    return not prefix or (path.startswith(prefix) and path[len(prefix) :][:1] in ".[")


def is_wildcard(step: str) -> bool:
    return "*" in step and step[0] != "["


def parse(path: TreePath) -> tuple[str, ...]:
    """The steps of a path that a user gave, which must lead to one place."""
    steps = parse_pattern(path)
    if any(map(is_wildcard, steps)):
        raise MismatchError(
            f"{path!r} is a pattern, and this takes one path. Patterns work in skip, and in the"
            " select of load_arrays, save_arrays and average.",
            "path",
        )
    return steps


def parse_pattern(path: TreePath) -> tuple[str, ...]:
    """The steps of a path that may have wildcards."""
    if isinstance(path, tuple):
        return tuple(map(_given_step, path))
    if not isinstance(path, str):
        raise TypeError(f"a tree path is a string or a tuple of keys, not {path!r}")
    steps = []
    position = 0
    while position < len(path):
        bare = _WILDCARD.match(path, position) or _BARE.match(path, position)
        bracketed = None if bare else _BRACKETED.match(path, position)
        if bare and (not position or path[position] == "."):
            steps.append(bare[1])
            position = bare.end()
        elif bracketed:
            steps.append(_normalise(bracketed[1], path))
            position = bracketed.end()
        elif _NAME_OF_ANOTHER_FORMAT.fullmatch(path):
            return tuple(map(_step_for_word, re.split("[./]", path)))
        else:
            raise _malformed(path)
    return tuple(steps)


def _step_for_word(word: str) -> str:
    return word if "*" in word or word.isdecimal() else name_step(word)


def parse_all(paths: Iterable[TreePath], argument: str) -> list[tuple[str, ...]]:
    if isinstance(paths, str):
        raise TypeError(f"{argument} takes a list of tree paths: write {argument}=[{paths!r}]")
    return [parse_pattern(path) for path in paths]


def _given_step(key: Any) -> str:
    if type(key).__name__ in ("DictKey", "GetAttrKey", "SequenceKey", "FlattenedIndexKey"):
        key = getattr(key, type(key).__match_args__[0])
    step = key_step(key)
    if step:
        return step
    raise MismatchError(
        f"the key {key!r} has no spelling in a path. Give its position, as in 'table[#0]'.", "path"
    )


def _normalise(inside: str, path: str) -> str:
    try:
        if re.fullmatch(r"'[^'\\]*'", inside):  # as jax.tree_util.keystr prints it
            return name_step(inside[1:-1])
        if re.fullmatch(_STRING, inside):
            return name_step(json.loads(inside))
        tight = "".join(_quote(json.loads(m[1])) if m[1] else m[0] for m in _TOKEN.finditer(inside))
    except ValueError:
        raise _malformed(path) from None
    return tight if tight.isdecimal() else f"[{tight}]"


def _malformed(path: str) -> MismatchError:
    return MismatchError(
        f"{path!r} is not a tree path. Join names and indices with dots and put any other key"
        """ in brackets, as in 'layers.0["a/b"]', or pass a tuple of keys.""",
        "path",
    )
