"""A template as a graph. It is encoded as a save would encode it, but nothing is refused."""

from collections.abc import Container, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax

from ..._errors import UnsupportedError
from ..._format.graph import nodes
from ..._format.graph.nodes import Graph
from ..kinds.kind import Description, Saving
from ..reflect import contents, lookup
from ..reflect.classes import ClassLayouts
from .describe import Describer
from .encoder import Encoder, Live, encode_with
from .narrowing import Narrower


class Template(NamedTuple):
    graph: Graph
    live: Live
    arrays: list[Any]  # which may be abstract, or traced
    layouts: ClassLayouts
    unsaved: Mapping[int, set[str]]  # by an object's id: what its `__getstate__` leaves out
    named: list[Any]  # the classes and functions that are values in it


def encode_template(tree: Any, *, narrows: bool = False) -> Template:
    """With `narrows`, a function holds only the parts of objects that it reads, as in a file."""
    saving = Saving(is_template=True)
    encoder, graph = encode_with(partial(_TemplateEncoder, tree, Describer(saving), narrows))
    arrays = encoder.table.values
    return Template(graph, encoder.live, arrays, saving.layouts, saving.unsaved, encoder.named)


class _Arrays:
    """In the place of a save's table of arrays, which needs their values."""

    def __init__(self) -> None:
        self.values: list[Any] = []

    def add(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    add_device_array = add


class _TemplateEncoder(Encoder):
    def __init__(
        self, tree: Any, describer: Describer, narrows: bool, whole: Container[int]
    ) -> None:
        super().__init__(tree, describer, whole=whole)
        if not narrows:
            self.narrower = Narrower(lambda key: True)
        self.table = _Arrays()  # type: ignore[assignment]

    def _describe(self, obj: Any) -> Description:
        if isinstance(obj, (jax.ShapeDtypeStruct, jax.core.Tracer)):
            return None
        try:
            return self.describer.describe(obj)
        except UnsupportedError:
            if not callable(obj):
                return nodes.Marker()
            # It cannot be made again, but what it holds shows whether it would have to be.
            inner = [getattr(obj, name, None) for name in ("__wrapped__", "__self__")]
            held = [*inner, *contents.held_by(obj, self.describer.layouts)]
            cells = [(f"held_{i}", value) for i, value in enumerate(held)]
            return nodes.Closure(lookup.plain_name(type(obj)), cells=cells)

    def _vet(self, obj: Any, node: Any, children: list[Any]) -> None:
        """Let every attribute by, since none is written."""

    def _note_weak(self, index: int) -> None:
        """Let a weak reference lead anywhere."""
