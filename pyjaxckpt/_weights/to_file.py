"""The way out: a tree's arrays under the names of a flat file, perhaps through a `paths` table."""

import functools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from .._errors import MismatchError, UnsupportedError
from .._foreign import npz, safetensors
from .._foreign.further_names import FurtherNames
from .._format import dtypes
from .._format.graph import paths
from .._format.graph.nodes import Value
from .._io.array_source import ArraySource
from .._io.document import Document
from .._runtime.display import bullets
from . import derived
from .casts import Casts
from .names import DocumentIndex, Leaf, Selection, flat_name
from .roles import Role, weights_among
from .table import Rule, Table, Use, filled
from .write import Export


class ExportOptions(NamedTuple):
    format: str
    select: Selection = None
    table: Table | None = None
    dtype: str | None = None
    # A conversion keeps the step into a box in its names, and reports what it cannot write.
    is_conversion: bool = False


def export_of(document: Document, options: ExportOptions, casts: Casts) -> Export:
    """Name the selected arrays. A shared one is written for each rule, or else once."""
    _ = document.graph  # or one that is too new would pass for a flat table
    index = DocumentIndex(document)
    table = options.table or Table(None)
    if table.rules:
        everything = list(index.leaves())
        for leaf in everything:
            table.find_for(leaf)
        table.check_all_used([leaf.short_path for leaf in everything])
    leaves = _selected_leaves(index, options)
    exporter = _Exporter(document.arrays)
    mapped = {}
    for leaf in leaves:
        use = table.find(leaf.short_path, leaf.is_boxed) or table.find_for(leaf)
        if use:
            exporter.add_mapped(leaf, use)
            mapped[leaf.path] = use
    names = _add_unmapped(exporter, leaves, mapped, options)
    for leaf in leaves:
        uses = [use for use in (mapped.get(leaf.path), table.find_for(leaf)) if use]
        if len(uses) == 2 and uses[0] != uses[1] and uses[0].rule.only_renames:
            names.by_value[uses[0].first_name] = uses[1].first_name
    arrays = exporter.result()
    _check_names(arrays, options.format)
    if options.dtype:
        weights = weights_among(document.headers, document.graph)
        for name, array in arrays.items():
            if exporter.origin_of(name).number in weights and dtypes.is_floating(
                array.header.dtype
            ):
                arrays[name] = derived.cast(array, options.dtype, casts)
    aliases = {alias: own for alias, own in names.aliases.items() if alias not in arrays}
    return Export(arrays, FurtherNames(aliases, names.by_value))


def _selected_leaves(index: DocumentIndex, options: ExportOptions) -> list[Leaf]:
    """The arrays at all their selected paths. The path that each is written under comes first."""

    def is_unwritable(value: Value, role: Role) -> bool:
        node = index.node_of(value)
        if node is None or role is not Role.WEIGHT or index.holds_arrays(value):
            return False
        is_other_array = node.codec_name == "ndarray" and node.values()[-1] is not True
        return is_other_array or node.codec_name == "shape_dtype_struct"

    also = None if options.is_conversion else is_unwritable
    leaves = list(index.leaves(index.selector(options.select), also=also))
    _refuse(index, [leaf for leaf in leaves if leaf.number < 0 and leaf.is_selected])
    first_paths = index.first_paths(options.select)
    ranks = {number: rank for rank, number in enumerate(first_paths)}
    arrays = (leaf for leaf in leaves if leaf.number >= 0)
    return sorted(
        arrays, key=lambda leaf: (ranks[leaf.number], leaf.path != first_paths[leaf.number])
    )


def _refuse(index: DocumentIndex, unwritable: list[Leaf]) -> None:
    if unwritable:
        lines = [
            f"{paths.shown(leaf.path)}, an array of text, dates, records or objects"
            if index.graph.nodes[leaf.value.node].codec_name == "ndarray"
            else f"{paths.shown(leaf.path)}, an abstract array, which has no values"
            for leaf in unwritable
        ]
        raise UnsupportedError(
            f"cannot write these among the arrays:{bullets(lines, most=20)}\n"
            "Choose the other arrays with select, or call save, which keeps them all."
        )


def _add_unmapped(
    exporter: "_Exporter", leaves: list[Leaf], mapped: Mapping[str, Use], options: ExportOptions
) -> FurtherNames:
    """Write once each array that no rule covers, and note its other names."""
    written: dict[int, str | None] = {}  # None where a rule writes only something made from it
    for leaf in leaves:
        use = mapped.get(leaf.path)
        if use and not written.get(leaf.number):
            written[leaf.number] = use.first_name if use.rule.only_renames else None
    unmapped = [leaf for leaf in leaves if leaf.path not in mapped]
    names = FurtherNames()
    for leaf, name in zip(unmapped, _flat_names(unmapped, options)):
        if leaf.number not in written:
            written[leaf.number] = name
            exporter.add_plain(leaf, name)
        own = written[leaf.number]
        if own and own != name:
            names.aliases[name] = own
        if own and leaf.name != paths.plain(leaf.short_path):
            names.by_value[name] = leaf.name
    return names


def _flat_names(leaves: list[Leaf], options: ExportOptions) -> list[str]:
    """Each leaf's name, or its path in full where a reader would take that name for another."""
    full = [leaf.path if options.is_conversion else leaf.short_path for leaf in leaves]
    short = list(map(flat_name, full))
    uses = Counter(short)

    def is_free(name: str) -> bool:
        is_shadowed = npz.is_shadowed(name, uses)
        if not options.is_conversion:
            return not (is_shadowed and options.format == "npz")
        return uses[name] == 1 and not is_shadowed and name != safetensors.METADATA

    quoted = [f'["{path}"]' if path == safetensors.METADATA else path for path in full]
    return [name if is_free(name) else path for name, path in zip(short, quoted)]


def _check_names(arrays: Mapping[str, ArraySource], form: str) -> None:
    if form == "safetensors" and safetensors.METADATA in arrays:
        raise UnsupportedError("safetensors keeps the name __metadata__. Give another with paths=.")
    for name in arrays if form == "npz" else ():
        if npz.is_shadowed(name, arrays):
            raise UnsupportedError(
                f"numpy.load would give the array {name.removesuffix('.npy')} for the name {name}."
                " Give one of them another name with paths=."
            )


class _Exporter:
    def __init__(self, arrays: Sequence[ArraySource]) -> None:
        self._arrays = arrays
        self._groups: dict[tuple[Any, ...], tuple[Use, dict[int, Leaf]]] = {}
        self._cells: defaultdict[str, dict[tuple[int, ...], ArraySource]] = defaultdict(dict)
        self._origins: dict[str, tuple[Rule | None, Leaf]] = {}  # the first of each name
        self._forms: dict[tuple[Any, ...], list[tuple[tuple[int, ...], str]]] = {}

    def origin_of(self, name: str) -> Leaf:
        """The first leaf that is written under a name."""
        return self._origins[name][1]

    def add_plain(self, leaf: Leaf, name: str) -> None:
        self._put(name, (), self._arrays[leaf.number], None, leaf)

    def add_mapped(self, array: Leaf, use: Use) -> None:
        use.rule.require("to_file")
        key = (use.rule, use.rest, *sorted(use.values.items()))
        self._groups.setdefault(key, (use, {}))[1][use.target] = array

    def result(self) -> dict[str, ArraySource]:
        for use, members in self._groups.values():
            self._apply(use, members)
        return {name: self._joined(name, cells) for name, cells in self._cells.items()}

    def _apply(self, use: Use, members: dict[int, Leaf]) -> None:
        rule = use.rule
        for position, target in enumerate(rule.targets):
            if position not in members:
                path = filled(target, use.values, use.rest)
                raise rule.error(f"also needs {path}, which is not among the selected arrays")
        inputs = [self._arrays[members[position].number] for position in range(len(members))]
        rank = len(rule.only_in_file)
        path = members[0].short_path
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
                self._put(filled(source, values, use.rest), cell, output, rule, members[0])

    def _outputs(self, rule: Rule, inputs: list[ArraySource]) -> list[ArraySource]:
        """The arrays that `to_file` will give. A header comes first, so each shape has a trial."""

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
        self, name: str, cell: tuple[int, ...], array: ArraySource, rule: Rule | None, leaf: Leaf
    ) -> None:
        first_rule, first = self._origins.setdefault(name, (rule, leaf))
        cells = self._cells[name]
        is_same_stack = not cells or rule is first_rule or cell in cells
        if is_same_stack and cells.setdefault(cell, array) is array:
            return
        both = " and ".join(paths.shown(one.short_path) for one in (first, leaf))
        problem = f"{both} would both be written as {name}"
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
