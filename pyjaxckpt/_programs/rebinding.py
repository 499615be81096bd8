"""A loaded program, saved again over the arrays of another tree."""

from msgspec import structs

from .._errors import MismatchError
from .._format.graph import nodes, paths
from .._runtime.display import bullets
from . import modules, settings
from .live_tree import LiveTree
from .running import Program, origin_of, record_and_slots


def rebind(name: str, program: Program, live: LiveTree) -> nodes.Program:
    """Find each weight at its path in the tree, or in a dictionary like `Program.weights`."""
    record, slots = record_and_slots(program)
    index = live.index
    found = {slot.name: index.find(slot.name) for slot in slots}
    weights = [(path, array) for path, array in found.items() if array is not None]
    if len(weights) < len(found):
        missing = [paths.shown(path) for path, array in found.items() if array is None]
        raise MismatchError(
            f"the program '{name}' needs arrays that this tree lacks:{bullets(missing, 20)}\n"
            "Save the tree that it came with, or a dictionary like its `weights`.",
            "program",
        )
    origin = origin_of(program)
    changed = settings.changes(
        origin.graph, live.encoded.graph, origin.libraries, live.encoded.libraries, record.name
    )
    if changed:
        raise MismatchError(
            f"the program '{name}' would not compute what this tree does, since these have changed"
            f" since it was exported:{bullets(changed, 20)}\nExport it again with"
            " pyjaxckpt.program, or save it with only a dictionary like its `weights`.",
            "program",
        )
    modules.check_weights(name, slots, [live.headers[array] for _, array in weights])
    stored = [(path, live.stored_numbers[array]) for path, array in weights]
    return structs.replace(record, name=name, weights=stored)
