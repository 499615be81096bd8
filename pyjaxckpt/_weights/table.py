"""`Mapped`, and the table of rules that gives each path of a model its names in a file."""

import dataclasses
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .._errors import MismatchError
from .._format import dtypes
from .._format.graph import paths
from .._format.graph.paths import plain
from .._runtime.display import bullets
from .names import BOX_SUFFIX, Leaf

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_COMMA_OUTSIDE_BRACKETS = re.compile(r"\s*,\s*(?![^\[]*\])")


@dataclasses.dataclass(frozen=True)
class Mapped:
    """An entry of a `paths` table whose values change on their way between file and model.

    Args:
        source: A name in the file, or a list of names.
        to_model: Takes one NumPy array for each name, and returns the model's array.
        to_file: Takes the model's array, and returns one array for each name.

    Where arrays are stacked, both functions see one layer at a time. They may be called more
    than once for an array, so they should have no side effects. A result of the wrong shape is an
    error when that array is read. With many hosts, each process reads the whole of such an array.
    A Python scalar can be renamed, but cannot go through a function.

    Examples:
        >>> import numpy as np, pyjaxckpt as ckpt
        >>> transposed = ckpt.Mapped("fc.weight", to_model=np.transpose, to_file=np.transpose)
        >>> table = {"kernel": transposed}
        >>> _ = ckpt.save_arrays("fc.safetensors", {"kernel": np.ones((2, 3))}, paths=table)
        >>> ckpt.info("fc.safetensors").arrays["fc.weight"].shape
        (3, 2)
    """

    source: str | Sequence[str]
    _: dataclasses.KW_ONLY
    to_model: Callable[..., Any] | None = None
    to_file: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        names = [self.source] if isinstance(self.source, str) else self.source
        if not (isinstance(names, (list, tuple)) and names and all(type(n) is str for n in names)):
            raise TypeError(f"source is a name or a list of names, not {self.source!r}")
        if not all(f is None or callable(f) for f in (self.to_model, self.to_file)):
            raise TypeError("to_model and to_file must be functions")


PathTable: TypeAlias = Mapping[Any, str | Mapped]
Direction: TypeAlias = Literal["to_model", "to_file"]


def placeholders(template: str) -> list[str]:
    return list(dict.fromkeys(_PLACEHOLDER.findall(template)))


def filled(template: str, values: Mapping[str, object], rest: str) -> str:
    name = _PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)
    return name + rest if name else rest.removeprefix(".")


def expression_for(template: str) -> str:
    """A regular expression for the plain names that a template stands for."""
    parts = _PLACEHOLDER.split(plain(template))
    seen = set()
    for position, part in enumerate(parts):
        if position % 2 == 0:
            parts[position] = re.escape(part)
        else:
            parts[position] = f"(?P={part})" if part in seen else f"(?P<{part}>[^.]+)"
            seen.add(part)
    return "".join(parts)


def _without_last_step(name: str) -> str:
    if not name.endswith("]"):
        return name.rpartition(".")[0]
    return name.removesuffix(paths.words(name)[-1]).removesuffix(".")


class Rule:
    """One entry of the table."""

    def __init__(self, key: Any, entry: Any) -> None:
        self.key = key
        if not isinstance(entry, (str, Mapped)):
            raise TypeError(f"the rule {key!r} must give a name or a Mapped, not {entry!r:.80}")
        self.mapped = entry if isinstance(entry, Mapped) else Mapped(entry)
        source = self.mapped.source
        self.sources = [source] if isinstance(source, str) else list(source)
        self.is_literal = not isinstance(key, str)
        given = (
            [paths.join(paths.parse(key))]
            if self.is_literal
            else _COMMA_OUTSIDE_BRACKETS.split(key)
        )
        self.targets = list(map(plain, given))
        if not self.is_literal and re.search(r"(^|\.)\*", key):
            raise self.error("has a `*`. Write {name} for one step, or name a whole subtree")
        in_model = [] if self.is_literal else self._placeholders_of(self.targets)
        in_file = self._placeholders_of(self.sources)
        # Each of these numbers a first axis of the array on the other side.
        self.only_in_file = [name for name in in_file if name not in in_model]
        self.only_in_model = [name for name in in_model if name not in in_file]
        self.is_literal = not in_model

    def _placeholders_of(self, templates: list[str]) -> list[str]:
        found = list(map(placeholders, templates))
        if any(set(names) != set(found[0]) for names in found):
            raise self.error("has names on one side that do not use the same placeholders")
        return found[0]

    def error(self, problem: str) -> MismatchError:
        return MismatchError(f"the rule {self.key!r} of `paths` {problem}.", "rule")

    @property
    def changes_values(self) -> bool:
        has_function = self.mapped.to_model or self.mapped.to_file
        return bool(has_function) or len(self.sources) > 1 or len(self.targets) > 1

    @property
    def only_renames(self) -> bool:
        """Whether the file holds the very array that the model does."""
        return not (self.changes_values or self.only_in_file or self.only_in_model)

    def require(self, direction: Direction) -> None:
        if self.changes_values and getattr(self.mapped, direction) is None:
            what = "loaded" if direction == "to_model" else "saved"
            raise self.error(f"has no {direction}, so it cannot be {what}. Give its Mapped one")

    def apply(self, direction: Direction, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Call one of the two functions, and check that it gave as many arrays as are needed."""
        wanted = len(self.targets if direction == "to_model" else self.sources)
        try:
            result = getattr(self.mapped, direction)(*inputs)
        except Exception as error:
            shapes = ", ".join(f"{values.dtype}{list(values.shape)}" for values in inputs)
            problem = f"failed in {direction}({shapes}) with {type(error).__name__}: {error}"
            raise self.error(problem.removesuffix(".")) from error
        results = list(result) if isinstance(result, (list, tuple)) else [result]
        arrays = [np.asarray(r) for r in results if hasattr(r, "__array__")]
        if len(arrays) != wanted or len(results) != wanted:
            raise self.error(f"got {len(arrays)} arrays from {direction}, and needs {wanted}")
        for array in arrays:
            if dtypes.name_of(array.dtype) is None:
                raise self.error(f"got an array of {array.dtype} from {direction}")
        return arrays

    def cell(self, names: Sequence[str], values: Mapping[str, str]) -> tuple[int, ...]:
        """The place in a stack that the values of some placeholders give."""
        for name in names:
            if not re.fullmatch("[0-9]{1,9}", values[name]):
                raise self.error(f"stacks by {{{name}}}, and {values[name]!r} is not a number")
        return tuple(int(values[name]) for name in names)

    def grid(
        self, names: Sequence[str], cells: Collection[tuple[int, ...]], what: str
    ) -> tuple[int, ...]:
        """The first axes of a stack, which must have every cell from 0 on."""
        extents = tuple(max(numbers) + 1 for numbers in zip(*cells))
        if math.prod(extents) != len(cells):
            ranges = (range(min(extent, len(cells) + 1)) for extent in extents)
            gap = next(cell for cell in itertools.product(*ranges) if cell not in cells)
            missing = filled(what, dict(zip(names, gap)), "")
            raise self.error(f"has a gap in its stack: there is no {missing}")
        return extents


class Use(NamedTuple):
    """How a rule applies to one path of the model."""

    rule: Rule
    target: int  # which of the rule's paths it is
    values: dict[str, str]  # of the placeholders
    rest: str  # the steps beneath, if the rule names a subtree

    @property
    def file_names(self) -> list[str]:
        return [filled(source, self.values, self.rest) for source in self.rule.sources]

    @property
    def first_name(self) -> str:
        return self.file_names[0]


_RulesBySteps = dict[tuple[str, ...], list[tuple[re.Pattern[str], Rule, int]]]


class Table:
    """Finds the rule for a path. One for a subtree gives way to one for something inside it."""

    def __init__(self, entries: PathTable | None) -> None:
        if not (entries is None or isinstance(entries, Mapping)):
            raise TypeError(
                f"paths maps paths in the model to names in the file, not {entries!r:.80}"
            )
        self.rules = [Rule(key, entry) for key, entry in (entries or {}).items()]
        self._unused = dict.fromkeys(self.rules)
        self._literal: defaultdict[str, list[tuple[Rule, int]]] = defaultdict(list)
        # By the number of steps, by which of them have no placeholder, and by those steps.
        self._general: defaultdict[int, dict[tuple[int, ...], _RulesBySteps]] = defaultdict(dict)
        for rule in self.rules:
            for position, target in enumerate(rule.targets):
                if rule.is_literal:
                    self._literal[target].append((rule, position))
                    continue
                steps = target.split(".")
                fixed = {i: step for i, step in enumerate(steps) if not set(step) & set("{}")}
                alike = self._general[len(steps)].setdefault(tuple(fixed), defaultdict(list))
                expression = re.compile(expression_for(target))
                alike[tuple(fixed.values())].append((expression, rule, position))

    def find_for(self, leaf: Leaf) -> Use | None:
        """The rule for a leaf. Its name comes before its path, which may only count positions."""
        if not self.rules:
            return None
        by_name = self.find(leaf.name, leaf.is_boxed)
        is_same = leaf.name == plain(leaf.short_path)
        return by_name if by_name or is_same else self.find(leaf.short_path, leaf.is_boxed)

    def find(self, path: str, is_boxed: bool) -> Use | None:
        if not self.rules:
            return None
        name = prefix = plain(path)
        # A rule may spell out the step into a box, but a placeholder does not stand for it.
        spelt_out = self._uses(name + BOX_SUFFIX, "") if is_boxed else []
        uses = [use for use in spelt_out if use.rule.targets[use.target].endswith(BOX_SUFFIX)]
        while True:
            rest = name[len(prefix) :] if prefix or not name else f".{name}"
            uses += self._uses(prefix, rest)
            if uses or not prefix:
                break
            prefix = _without_last_step(prefix)
        if len(uses) > 1:
            first, second = (use.rule for use in uses[:2])
            raise first.error(f"and the rule {second.key!r} both cover {path}. Keep one of them")
        for use in uses:
            self._unused.pop(use.rule, None)
        return uses[0] if uses else None

    def _uses(self, name: str, rest: str) -> list[Use]:
        uses = [Use(rule, position, {}, rest) for rule, position in self._literal.get(name, ())]
        steps = name.split(".")
        for fixed, alike in self._general.get(len(steps), {}).items():
            for expression, rule, position in alike.get(tuple(steps[i] for i in fixed), ()):
                match = expression.fullmatch(name)
                uses += [Use(rule, position, match.groupdict(), rest)] if match else []
        return uses

    def check_all_used(self, model_paths: Sequence[str]) -> None:
        if self._unused:
            some = ", ".join(model_paths[:6]) + (", ..." if len(model_paths) > 6 else "")
            raise MismatchError(
                "these rules of `paths` match nothing in the model:"
                f"{bullets((repr(rule.key) for rule in self._unused), most=20)}\n"
                f"The key of a rule is a path in the model, which has {some or 'no arrays'}.",
                "rule",
            )
