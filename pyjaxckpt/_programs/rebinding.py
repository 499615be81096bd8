"""A loaded program, saved again over the arrays of another tree."""

from msgspec import structs

from .._errors import MismatchError
from .._format.graph import nodes, paths, traversal
from .._runtime.display import bullets
from . import modules, settings
from .live_tree import LiveTree
from .running import Program, origin_of, record_and_slots


def rebind(name: str, program: Program, live: LiveTree) -> nodes.Program:
    """Find each weight at its path in the tree, or in a dictionary like `Program.weights`."""
    record, slots = record_and_slots(program)
    origin = origin_of(program)
    spelt = {slot.name: _by_value(slot.name, origin.tree, live.index) for slot in slots}
    found = {path: live.index.find(spelling) for path, spelling in spelt.items()}
    weights = [(path, array) for path, array in found.items() if array is not None]
    if len(weights) < len(found):
        missing = [paths.shown(path) for path, array in found.items() if array is None]
        raise MismatchError(
            f"the program '{name}' needs arrays that this tree lacks:{bullets(missing, 20)}\n"
            "Save the tree that it came with, or a dictionary like its `weights`.",
            "program",
        )
    changed = settings.changes(
        origin.tree, live.index, origin.libraries, live.encoded.libraries, record.name
    )
    if changed:
        raise MismatchError(
            f"the program '{name}' would not compute what this tree does, since these have changed"
            f" since it was exported:{bullets(changed, 20)}\nExport it again with"
            " pyjaxckpt.program, or save it with only a dictionary like its `weights`.",
            "program",
        )
    modules.check_weights(name, slots, [live.headers[array] for _, array in weights])
    stored = [
        (path if spelt[path] == path else live.paths[array], live.stored_numbers[array])
        for path, array in weights
    ]
    return structs.replace(record, name=name, weights=stored)


def _by_value(path: str, old: traversal.Index, new: traversal.Index) -> str:
    """A weight's path, with each key that it gives only by its position named by its value."""
    if paths.key_step(path) in new.table_of(new.graph.root):
        return path
    steps = paths.parse(path)
    better = []
    value = old.graph.root
    for step in steps:
        while step not in old.table_of(value) and paths.THROUGH in old.table_of(value):
            value = old.table_of(value)[paths.THROUGH][1]
        better.append(old.steps_by_value(value).get(step, step))
        value = old.children(value).get(step)
    return path if better == list(steps) else paths.join(better)
