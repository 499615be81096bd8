"""SPEC.md, "Text form": its typed model."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from . import container
from .graph.nodes import Graph
from .manifest import ArrayHeader, Contents

Number = bool | int | float


class TextArray(ArrayHeader, kw_only=True, gc=False, frozen=True):
    """An array with its elements, as `hex` or as `values`."""

    path: str = ""
    hex: Annotated[str, Meta(pattern="^[0-9a-fA-F]*$")] | UnsetType = UNSET
    values: list[Number] | UnsetType = UNSET


class TextForm(Contents, kw_only=True, frozen=True):
    jaxckpt: Annotated[int, Meta(ge=container.VERSION, le=container.VERSION)]
    features: list[str] = []
    arrays: list[TextArray]
    graph: Graph
