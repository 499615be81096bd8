"""Numbers and strings that JSON has no literal for, bare markers, and skipped values."""

from collections.abc import Callable
from typing import Any

from ..._format import scalars
from ..._format.graph import nodes
from .kind import Describe, Kind, Saving


def _scalar_kind(record: type[nodes.Scalar], cls: type, spell: Callable[[Any], Any]) -> Kind:
    def describe(value: Any) -> nodes.Node:
        return record(*spell(value))

    return Kind(
        record=record,
        describer=lambda given, saving: describe if given is cls else None,
        make=lambda node, loading: node.value(),
    )


def _marker_describer(cls: type, saving: Saving) -> Describe | None:
    if cls is not object:
        return None
    return lambda marker: saving.namer.of_singleton(marker) or nodes.Marker()


KINDS = (
    _scalar_kind(nodes.Int, int, lambda number: [hex(number)]),
    _scalar_kind(nodes.Complex, complex, lambda z: map(scalars.spell_float, (z.real, z.imag))),
    _scalar_kind(nodes.Bytes, bytes, lambda data: [scalars.spell_bytes(data)]),
    _scalar_kind(nodes.CodePoints, str, lambda text: [list(map(ord, text))]),
    Kind(record=nodes.Marker, describer=_marker_describer, make=lambda node, loading: object()),
    Kind(record=nodes.Skipped, make=lambda node, loading: None),
)
