"""Compare two text forms by what they mean, and not by how they are spelt."""

import bisect
import json
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import UNSET, structs

from .._errors import FormatError
from .._format import scalars
from .._format.graph import nodes, paths, rules, traversal
from .._format.text_records import TextForm
from .._runtime.display import one_line


def difference(expected: Any, found: Any) -> str | None:
    """The first place at which `found` means something else, in words."""
    wanted = _meaning(expected)
    try:
        return next(_differences(wanted, _meaning(found), ""), None)
    except (msgspec.ValidationError, FormatError, RecursionError) as error:
        return f"the value is not a valid text form: {error}"


class _PlainArray(msgspec.Struct):
    path: str
    dtype: str
    shape: list[int]
    hex: str


def array_difference(expected: Any, found: Any) -> str | None:
    """Likewise for two lists of arrays in any order, by their paths, types, shapes and bytes."""
    try:
        lists = [msgspec.convert(arrays, list[_PlainArray]) for arrays in (expected, found)]
    except msgspec.ValidationError as error:
        return f"each array needs path, dtype, shape and hex: {error}"
    wanted, given = (
        {
            paths.shown(a.path): {"dtype": a.dtype, "shape": a.shape, "hex": a.hex.lower()}
            for a in arrays
        }
        for arrays in lists
    )
    if len(given) != len(found):
        return "two arrays have the same path"
    return next(_differences(wanted, given, "the array "), None)


def _meaning(plain: Any) -> dict[str, Any]:
    """Nodes and arrays are numbered in the order of the walk, and defaults are left out."""
    text = msgspec.convert(plain, TextForm)
    rules.check(text.graph, text.names, len(text.arrays))
    step = None
    if text.step is not UNSET:
        metrics = {name: _respelt(item) for name, item in text.step.metrics.items()}
        step = structs.replace(text.step, metrics=metrics)
    meaning = {"metadata": text.metadata, "libraries": text.libraries, "step": step}
    return _graph(text.graph, lambda index: _array(text, index)) | msgspec.to_builtins(meaning)


def _graph(graph: nodes.Graph, array: Callable[[int], Any]) -> dict[str, Any]:
    visits = list(traversal.first_visits(graph, graph.root))
    numbers = {ref: number for number, (ref, _) in enumerate(visits)}
    cells: dict[int, int] = {}

    def value(item: Any) -> Any:
        if type(item) is not nodes.Ref or item.name:
            return item
        if item.float:
            return nodes.Ref(float=_respelt(item.float))
        return nodes.Ref(node=numbers[item]) if item.node >= 0 else nodes.Ref(array=numbers[item])

    def record(ref: nodes.Ref) -> Any:
        if ref.array >= 0:
            return array(ref.array)
        node = graph.nodes[ref.node]
        node = node.refill(list(map(value, node.values())))
        if isinstance(node, nodes.Complex):
            return nodes.Complex(_respelt(node.real), _respelt(node.imag))
        if isinstance(node, nodes.Lambda):
            node = structs.replace(node, body=expression(node.body))
        if isinstance(node, (nodes.Closure, nodes.Lambda)):
            shared = [(name, cells.setdefault(n, len(cells) + 1)) for name, n in node.shared]
            return structs.replace(node, shared=shared)
        return node

    def expression(inner: nodes.Expression) -> nodes.Expression:
        args = list(map(expression, inner.args))
        return structs.replace(inner, args=args, value=value(inner.value))

    def program(stored: nodes.Program) -> dict[str, Any]:
        weights = [(name, numbers[nodes.Ref(array=index)]) for name, index in stored.weights]
        members = msgspec.to_builtins(structs.replace(stored, weights=weights))
        return {**members, "result": _graph(stored.result_graph, lambda index: index)}

    return {
        "root": msgspec.to_builtins(value(graph.root)),
        "tree": [_Visit(paths.shown(path), msgspec.to_builtins(record(r))) for r, path in visits],
        "programs": {stored.name: program(stored) for stored in graph.programs},
        "source": msgspec.to_builtins(graph.source or None),
    }


class _Visit(msgspec.Struct):
    path: str
    record: Any


def _array(text: TextForm, index: int) -> dict[str, Any]:
    array = text.arrays[index]
    if array.hex is UNSET or array.values is not UNSET:
        raise FormatError(f"arrays[{index}] must have `hex`, and not `values`.")
    if array.sharding >= len(text.shardings):
        raise FormatError(f"the sharding of arrays[{index}] does not exist.")
    sharding = text.shardings[array.sharding] if array.sharding >= 0 else None
    return array.header_fields() | {"path": "", "sharding": sharding, "hex": array.hex.lower()}


def _respelt(text: str) -> str:
    return scalars.spell_float(scalars.parse_float(text))


def _differences(wanted: Any, found: Any, where: str) -> Iterator[str]:
    if isinstance(wanted, _Visit):
        yield from _differences(wanted.record, found.record, f"at {one_line(wanted.path, 60)}: ")
    elif isinstance(wanted, dict) and isinstance(found, dict):
        inside = where if where[-1:] in ("", " ") else f"{where}."
        for name in wanted | found:
            yield from _differences(wanted.get(name, UNSET), found.get(name, UNSET), inside + name)
    elif isinstance(wanted, (list, tuple)) and isinstance(found, (list, tuple)):
        for index, pair in enumerate(zip(wanted, found)):
            yield from _differences(*pair, f"{where}[{index}]")
        if len(wanted) != len(found):
            yield f"{where} has {len(found)} items, not {len(wanted)}"
    elif wanted != found or isinstance(wanted, bool) != isinstance(found, bool):
        if isinstance(wanted, str) and isinstance(found, str) and len(wanted) > 60:
            same = _common_length(wanted, found)
            where = f"{where}, from character {same},"
            wanted = wanted[same : same + 64]
            found = found[same : same + 64]
        yield f"{where} is {_shown(found)}, not {_shown(wanted)}"


def _common_length(first: str, second: str) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect.bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


def _shown(value: Any) -> str:
    return "absent" if value is UNSET else one_line(json.dumps(value), 64)
