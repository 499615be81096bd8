"""A stored program to a `Program`: choose, audit, check, and only then read its weights."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
from msgspec import structs

from .._arrays.jax_internals import require_programs
from .._arrays.restore import restore
from .._arrays.targets import ArrayOptions, ShardingRule, TargetChooser
from .._errors import MismatchError
from .._format import dtypes
from .._format.graph import nodes
from .._format.graph.slots import Slot
from .._io.document import Document
from .._objects.decoding import sharding_trees
from .._objects.trust import grants
from .._objects.trust.policy import Policy
from .._runtime.display import one_line
from .._weights.names import DocumentIndex
from . import calls, jax_internals, modules, results
from .checks import Checks
from .running import Origin, Program


def choose_program(document: Document, name: str | None) -> nodes.Program:
    programs = {program.name: program for program in document.graph.programs}
    if name in programs or (name is None and len(programs) == 1):
        return programs[name] if name is not None else document.graph.programs[0]
    if not programs:
        problem = "this file holds no program. Add one with save(..., programs=)."
    else:
        wanted = "name one of its programs" if name is None else f"it has no program {name!r}"
        problem = f"{wanted}. The file holds: {one_line(', '.join(programs), 400)}."
    raise MismatchError(problem, "path")


def load(
    document: Document, name: str | None, trust: Iterable[Any], sharding: ShardingRule
) -> Program:
    require_programs("cannot run a program")
    rule = sharding_trees.as_function(sharding, document, document.graph, document.graph.root)
    options = ArrayOptions("jax", sharding=rule)
    record = choose_program(document, name)
    entries = grants.entries_of(trust)
    parsed = modules.parse_modules(record)
    modules.require_trust(record, parsed, [*entries, *grants.granted()])
    slots = modules.weight_slots(record, parsed.forward, [a.header for a in document.arrays])
    _check_machine(record, parsed.forward, slots)
    # The file chose the names of its custom calls, so they must not count as trusted modules.
    policy = Policy([e for e in entries if not (type(e) is str and e in parsed.unlisted)])
    assembler = results.result_assembler(record, policy, document.contents.libraries)
    chooser = TargetChooser(document.contents.shardings, options)
    # Weights that are one array in the file are read once.
    keys = [(index, slot.dtype) for (_, index), slot in zip(record.weights, slots)]
    distinct = dict(zip(keys, slots))
    targets = [
        structs.replace(
            chooser.target(modules.narrowed_for(slot, document.arrays[index])), dtype=dtype
        )
        for (index, dtype), slot in distinct.items()
    ]
    arrays = dict(zip(distinct, restore(targets, options)))
    weights = {slot.name: arrays[key] for slot, key in zip(slots, keys)}
    checks = Checks(record.name, record.checks) if record.checks else None
    call = calls.as_function(record.name, parsed, checks)
    return Program(
        record,
        slots,
        weights,
        call,
        assembler,
        checks,
        Origin(_index_of(document), document.contents.libraries),
    )


def _index_of(document: Document) -> DocumentIndex:
    """An index that outlives the file, since it has already read the keys that are arrays."""
    index = DocumentIndex(document)
    for number in range(len(index.graph.nodes)):
        index.steps_by_value(nodes.Ref(number))
    return index


def _check_machine(
    record: nodes.Program, module: jax.export.Exported, weights: Sequence[Slot]
) -> None:
    subject = f"the program '{record.name}'"
    platform = jax_internals.default_platform()
    if platform not in record.platforms:
        advice = " Or run it on the CPU, with JAX_PLATFORMS=cpu." * ("cpu" in record.platforms)
        raise MismatchError(
            f"{subject} was exported for {one_line(', '.join(record.platforms))}, and JAX runs on"
            f" {platform} here. Export it again with {platform!r} in platforms.{advice}",
            "platform",
        )
    if module.nr_devices > jax.device_count():
        raise MismatchError(
            f"{subject} is written for a mesh of {module.nr_devices} devices, and there are"
            f" {jax.device_count()} here. Export it again without shard_map or explicit axes.",
            "platform",
        )
    names = {slot.dtype for slot in (*weights, *record.inputs, *record.outputs)}
    if any(jax.dtypes.canonicalize_dtype(dtypes.numpy_dtype(n)).name != n for n in names):
        raise MismatchError(
            f"{subject} works on 64-bit arrays, and x64 is off."
            " Call jax.config.update('jax_enable_x64', True).",
            "x64",
        )
