"""The way in through a `paths` table: the array that a rule makes from those of a file."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from .._format import dtypes
from .._format.graph.paths import plain
from .._io.array_source import ArraySource
from . import derived
from .casts import Casts
from .names import BOX_SUFFIX, ArrayNames
from .table import Rule, Use, expression_for, filled

_Cells = dict[tuple[int, ...], int]  # the number of the array at each place in a stack


class Expected(NamedTuple):
    """What the model has at a path, which a rule's function must therefore give."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    cast_to: str | None  # the dtype that the caller asks for here, if it is a cast
    casts_all: bool = False  # as `dtype="template"` does. Otherwise only floating arrays are cast.

    def casts_from(self, dtype: str) -> bool:
        return self.casts_all or dtypes.is_floating(dtype)


class Importer:
    """Applies rules to one file, and remembers which of its arrays they take."""

    def __init__(
        self, arrays: Sequence[ArraySource], names: ArrayNames, prefix: str, hidden: Container[str]
    ) -> None:
        """`hidden` has the names that are skipped in the file alone."""
        self._arrays = arrays
        self._names = names
        self._hidden = hidden
        self._prefixes = [f"{plain(prefix)}.", ""] if prefix else [""]
        self._stacks: dict[tuple[Rule, str], dict[tuple[object, ...], _Cells]] = {}
        self._layers_taken: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._skipped_cells: defaultdict[Rule, set[tuple[int, ...]]] = defaultdict(set)
        self.taken: set[int] = set()
        self.passed_over: set[int] = set()  # by rules for paths that the caller skips
        self.casts = Casts()

    def pass_over(self, use: Use) -> None:
        for source in use.rule.sources:
            for number in self._cells(use, source).values():
                self.passed_over.add(number)
                self._layers_taken[number].add(use.rule.cell(use.rule.only_in_model, use.values))

    def layers_left(self) -> list[str]:
        """The names of the layers that no path took, of stacked arrays that some path did."""
        left = []
        for number, cells in self._layers_taken.items():
            array = self._arrays[number]
            rank = min(map(len, cells))
            if rank and len(cells) < math.prod(array.shape[:rank]):
                unused = (cell for cell in np.ndindex(array.shape[:rank]) if cell not in cells)
                left += [f"{array.header.path}{list(cell)}" for cell in unused]
        return left

    def has_source(self, use: Use) -> bool:
        return any(self._cells(use, source) for source in use.rule.sources)

    def is_hidden(self, use: Use) -> bool:
        """Whether a rule would take an array that is skipped by its name in the file."""
        names = (prefix + name for name in use.file_names for prefix in self._prefixes)
        found = (self._names.find(plain(name), name) for name in names)
        return any(leaf is not None and leaf.name in self._hidden for leaf in found)

    def _number_of(self, name: str) -> int | None:
        leaf = self._names.find(plain(name), name) or self._names.at(name)
        return None if leaf is None else leaf.number

    def source_for(self, use: Use, expected: Expected) -> ArraySource | None:
        """The array for one path of the model. None if the file lacks it."""
        rule = use.rule
        stacks = [self._cells(use, source) for source in rule.sources]
        if not any(stacks):
            return None
        everywhere = {cell for stack in stacks for cell in stack}
        layer = rule.cell(rule.only_in_model, use.values)
        for name, stack in zip(use.file_names, stacks):
            if not all(_has_layer(self._arrays[number], layer) for number in stack.values()):
                return None
            if len(stack) < len(everywhere):
                lacking = min(everywhere - stack.keys())
                name = filled(name, dict(zip(rule.only_in_file, lacking)), "")
                raise rule.error(f"needs {name}, which the file lacks")
        rule.require("to_model")
        grid = self._grid(use, everywhere)
        if rule.changes_values and expected.shape[: len(grid)] != grid:
            raise rule.error(
                f"stacks {list(grid)} layers, and {expected.path} is {list(expected.shape)}"
            )
        expected = expected._replace(shape=expected.shape[len(grid) :])
        layers = []
        for cell in sorted(everywhere):
            inputs = [self._take(stack[cell], layer) for stack in stacks]
            layers.append(
                self._computed(use, inputs, expected) if rule.changes_values else inputs[0]
            )
        for other in layers:
            if (other.shape, other.dtype) != (layers[0].shape, layers[0].dtype):
                raise rule.error(f"cannot stack {_shown(layers[0])} with {_shown(other)}")
        return derived.stacked(layers, grid)

    def _grid(self, use: Use, cells: set[tuple[int, ...]]) -> tuple[int, ...]:
        """The first axes of a stack. Skipped layers leave no gap, since the others close up."""
        rule = use.rule
        name = use.first_name
        lengths = tuple(len(set(numbers)) for numbers in zip(*cells))
        if self._skipped_cells[rule] and math.prod(lengths) == len(cells):
            rule.grid(rule.only_in_file, cells | self._skipped_cells[rule], name)  # finds real gaps
            return lengths
        return rule.grid(rule.only_in_file, cells, name)

    def _take(self, number: int, layer: tuple[int, ...]) -> ArraySource:
        self.taken.add(number)
        self._layers_taken[number].add(layer)
        return derived.sliced(self._arrays[number], layer)

    def _cells(self, use: Use, source: str) -> _Cells:
        rule = use.rule
        for prefix in self._prefixes:
            if not rule.only_in_file:
                number = self._number_of(prefix + filled(source, use.values, use.rest))
                cells: _Cells = {} if number is None else {(): number}
            else:
                stacks = self._stacks_of(rule, prefix + source)
                shared = sorted(
                    item for item in use.values.items() if item[0] not in rule.only_in_model
                )
                cells = stacks.get((use.rest, *shared)) or stacks.get(
                    (use.rest + BOX_SUFFIX, *shared), {}
                )
            if cells:
                return cells
        return {}

    def _stacks_of(self, rule: Rule, source: str) -> dict[tuple[object, ...], _Cells]:
        """The names that a template matches, grouped by all but their place in a stack."""
        if (rule, source) not in self._stacks:
            stacks: defaultdict[tuple[object, ...], _Cells] = defaultdict(dict)
            expression = re.compile(expression_for(source) + r"(?=\.|$)")
            for name, leaf in self._names.by_name.items():
                match = expression.match(name)
                if match is None and source.endswith(BOX_SUFFIX):  # which the names leave out
                    match = expression.match(name + BOX_SUFFIX)
                if match is None or not all(match[p].isdecimal() for p in rule.only_in_file):
                    continue
                values = match.groupdict()
                cell = rule.cell(rule.only_in_file, values)
                if name in self._hidden:
                    self._skipped_cells[rule].add(cell)
                elif leaf is not None:
                    shared = sorted(
                        item for item in values.items() if item[0] not in rule.only_in_file
                    )
                    stacks[name[match.end() :], *shared][cell] = leaf.number
            self._stacks[rule, source] = stacks
        return self._stacks[rule, source]

    def _computed(self, use: Use, inputs: list[ArraySource], expected: Expected) -> ArraySource:
        """The array that `to_model` will give. It is checked when it is read."""
        rule = use.rule
        cast_to = expected.cast_to

        def compute() -> np.ndarray:
            values = rule.apply("to_model", [source.read() for source in inputs])[use.target]
            name = values.dtype.name
            fits = name == expected.dtype or (cast_to and expected.casts_from(name))
            if values.shape != expected.shape or not fits:
                advice = _cast_advice(name, expected) if values.shape == expected.shape else ""
                raise rule.error(
                    f"gave {name}{list(values.shape)} from {', '.join(map(_shown, inputs))}, and"
                    f" {expected.path} needs {expected.dtype}{list(expected.shape)}{advice}"
                )
            if cast_to is None or cast_to == name:
                return values
            return self.casts.cast(values, expected.path, cast_to)

        header = derived.reshaped(inputs[0].header, expected.shape)
        plain_array = {"kind": "jax", "prng": "", "weak": False, "big_endian": False}
        return derived.computed(
            structs.replace(header, dtype=cast_to or expected.dtype, **plain_array), compute
        )


def _cast_advice(dtype: str, expected: Expected) -> str:
    if dtypes.is_floating(dtype) and dtypes.is_floating(expected.dtype):
        return ". Cast floating arrays with dtype="
    return ". Cast it in to_model"


def _has_layer(array: ArraySource, layer: tuple[int, ...]) -> bool:
    return len(layer) <= len(array.shape) and all(i < n for i, n in zip(layer, array.shape))


def _shown(array: ArraySource) -> str:
    return f"{array.header.path} ({array.header.dtype}{list(array.shape)})"
