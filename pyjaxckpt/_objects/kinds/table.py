"""The one table of node kinds. A class's instances go to the first kind that describes them."""

from ..._format.graph.nodes import Node
from . import codecs, containers, custom, enums, instances, pytrees, scalars
from .functions import closures, forms
from .kind import Kind

_IN_ORDER = (
    custom.KIND,
    *scalars.KINDS,
    *containers.KINDS,
    forms.KIND,
    closures.KIND,
    enums.KIND,
    codecs.KIND,
    *instances.KINDS,
    pytrees.KIND,
)
KINDS: dict[type[Node], Kind] = {kind.record: kind for kind in _IN_ORDER}
