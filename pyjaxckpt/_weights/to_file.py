"""The way out through a `paths` table: a model's arrays under the names of a file."""

import functools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from .._errors import MismatchError, UnsupportedError
from .._format.graph import paths, patterns, traversal
from .._io.array_source import ArraySource
from .._io.document import Document
from . import derived
from .names import NamedArray, Selection, matches, named_arrays
from .table import Rule, Table, Use, filled

ROOT_NAME = "array"


class Export(NamedTuple):
    arrays: dict[str, ArraySource]
    aliases: dict[str, str]  # further names of shared arrays, each with the one that is written


def own_name(path: str) -> str:
    """A key of the root is its own name, so that `h.0.weight` does not gain brackets."""
    if path.startswith('["') and len(paths.parse(path)) == 1:
        key = json.loads(path[1:-1])
        return key if key.isprintable() and not key.startswith("[") else path
    return path or ROOT_NAME


def arrays_to_write(document: Document, select: Selection, table: Table) -> Export:
    """A shared array gets a name for each rule that covers it, or else its first."""
    index = traversal.Index(document.graph)
    chosen = everything = list(named_arrays(index, [patterns.Match((), document.graph.root)]))
    uses = {array.path: table.find(array.path, array.is_boxed) for array in everything}
    table.check_all_used(list(uses))
    selection = matches(index, select)
    _refuse_abstract_arrays(index, selection)
    if select is not None:
        chosen = list(named_arrays(index, _outside_boxes(index, selection)))
    exporter = _Exporter(document.arrays)
    mapped = {array.number for array in chosen if uses.get(array.path)}
    first_names: dict[int, str] = {}
    aliases = {}
    for array in chosen:
        use = uses.get(array.path)
        if use:
            exporter.add_mapped(array, use)
        elif array.number in first_names:
            aliases[own_name(array.path)] = first_names[array.number]
        elif array.number not in mapped:
            first_names[array.number] = own_name(array.path)
            exporter.add_plain(array)
    arrays = exporter.result()
    return Export(arrays, {name: first for name, first in aliases.items() if name not in arrays})


def _refuse_abstract_arrays(index: traversal.Index, selection: list[patterns.Match]) -> None:
    pending, seen = list(selection), set()
    for steps, value in pending:
        node = index.node_of(value)
        if getattr(node, "codec", "") == "shape_dtype_struct":
            raise UnsupportedError(
                f"cannot write {paths.shown(paths.join(steps))}, an abstract array, which has no"
                " values. Give it some, or leave it out with select."
            )
        if node is not None and value not in seen:
            seen.add(value)
            pending += [
                patterns.Match(steps + m.steps, m.value)
                for m in patterns.data_children(index, value)
            ]


def _outside_boxes(index: traversal.Index, found: list[patterns.Match]) -> list[patterns.Match]:
    """Take `kernel.value` to mean its box, which gives the name."""
    result = []
    for match in found:
        is_inner = match.steps[-1:] == (paths.BOXED,)
        outer = patterns.find_one(index, index.graph.root, match.steps[:-1]) if is_inner else match
        result.append(outer if patterns.is_box(index, outer.value) else match)
    return result


class _Exporter:
    def __init__(self, arrays: Sequence[ArraySource]) -> None:
        self._arrays = arrays
        self._groups: dict[tuple[Any, ...], tuple[Use, dict[int, NamedArray]]] = {}
        self._cells: defaultdict[str, dict[tuple[int, ...], ArraySource]] = defaultdict(dict)
        self._origins: dict[
            str, tuple[Rule | None, str]
        ] = {}  # the first rule and path of each name
        self._forms: dict[tuple[Any, ...], list[tuple[tuple[int, ...], str]]] = {}

    def add_plain(self, array: NamedArray) -> None:
        self._put(own_name(array.path), (), self._arrays[array.number], None, array.path)

    def add_mapped(self, array: NamedArray, use: Use) -> None:
        use.rule.require("to_file")
        key = (use.rule, use.rest, *sorted(use.values.items()))
        self._groups.setdefault(key, (use, {}))[1][use.target] = array

    def result(self) -> dict[str, ArraySource]:
        for use, members in self._groups.values():
            self._apply(use, members)
        return {name: self._joined(name, cells) for name, cells in self._cells.items()}

    def _apply(self, use: Use, members: dict[int, NamedArray]) -> None:
        rule = use.rule
        for position, target in enumerate(rule.targets):
            if position not in members:
                path = filled(target, use.values, use.rest)
                raise rule.error(f"also needs {path}, which is not among the selected arrays")
        inputs = [self._arrays[members[position].number] for position in range(len(members))]
        rank, path = len(rule.only_in_file), members[0].path
        if any(
            len(one.shape) < rank or one.shape[:rank] != inputs[0].shape[:rank] for one in inputs
        ):
            raise rule.error(
                f"cannot take {path} apart by layer: its shape is {list(inputs[0].shape)}"
            )
        cell = rule.cell(rule.only_in_model, use.values)
        for layer in np.ndindex(inputs[0].shape[:rank]):
            parts = [derived.sliced(one, layer) for one in inputs]
            values = use.values | dict(zip(rule.only_in_file, map(str, layer)))
            outputs = self._outputs(rule, parts) if rule.changes_values else parts
            for source, output in zip(rule.sources, outputs):
                self._put(filled(source, values, use.rest), cell, output, rule, path)

    def _outputs(self, rule: Rule, inputs: list[ArraySource]) -> list[ArraySource]:
        """A file's header comes first, so `to_file` is tried once for each shape beforehand."""

        def call() -> list[np.ndarray]:
            return rule.apply("to_file", [one.read() for one in inputs])

        key = (rule, *((one.shape, one.header.dtype) for one in inputs))
        if key not in self._forms:
            self._forms[key] = [(values.shape, values.dtype.name) for values in call()]
        forms = self._forms[key]

        def compute(position: int) -> np.ndarray:
            values = call()[position]
            if (values.shape, values.dtype.name) != forms[position]:
                raise rule.error(
                    "has a to_file whose shape or dtype depends on the values it is given"
                )
            return values

        headers = (
            structs.replace(derived.reshaped(inputs[0].header, shape), dtype=dtype)
            for shape, dtype in forms
        )
        return [derived.computed(h, functools.partial(compute, i)) for i, h in enumerate(headers)]

    def _put(
        self, name: str, cell: tuple[int, ...], array: ArraySource, rule: Rule | None, path: str
    ) -> None:
        first_rule, first_path = self._origins.setdefault(name, (rule, path))
        cells = self._cells[name]
        is_same_stack = not cells or rule is first_rule or cell in cells
        if is_same_stack and cells.setdefault(cell, array) is array:
            return
        problem = (
            f"{paths.shown(first_path)} and {paths.shown(path)} would both be written as {name}"
        )
        culprit = rule or first_rule
        if culprit is None:
            raise MismatchError(f"{problem}. Give one another name with paths=.", "rule")
        raise culprit.error(
            f"clashes: {problem}. Select one of them, or join them in one rule whose key lists"
            " both paths, with a comma between"
        )

    def _joined(self, name: str, cells: dict[tuple[int, ...], ArraySource]) -> ArraySource:
        rule, _ = self._origins[name]
        layers = [cells[cell] for cell in sorted(cells)]
        if rule is None or not rule.only_in_model:
            return layers[0]
        grid = rule.grid(rule.only_in_model, cells, rule.targets[0])
        if len({(layer.shape, layer.dtype) for layer in layers}) > 1:
            raise rule.error(f"cannot stack {name}, since its layers differ in shape or dtype")
        return derived.stacked(layers, grid)
