"""Parse and audit the modules of a stored program. Nothing is compiled."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from .._errors import FormatError, MismatchError, UntrustedError
from .._format import dtypes, scalars
from .._format.graph import nodes
from .._format.graph.slots import Slot
from .._format.manifest import ArrayHeader
from .._io.array_source import ArraySource
from .._runtime.display import bullets, one_line
from .._weights import derived
from . import arguments, custom_calls, jax_internals

# What JAX makes of NumPy's arrays unless x64 is on.
_NARROWED = {"int64": "int32", "uint64": "uint32", "complex128": "complex64"}


class Modules(NamedTuple):
    forward: jax.export.Exported
    gradient: jax.export.Exported | None
    unlisted: list[str]  # the custom calls that need trust


def parse_modules(program: nodes.Program) -> Modules:
    try:
        forward, *gradient = [_parse(text) for text in (program.module, program.gradient) if text]
        unlisted = custom_calls.unlisted([forward, *gradient])
    except MemoryError:
        raise
    except Exception as error:
        raise _unreadable(program, error) from error
    return Modules(forward, gradient[0] if gradient else None, unlisted)


def require_trust(program: nodes.Program, parsed: Modules, trust: Sequence[object]) -> None:
    trusted = {entry for entry in trust if type(entry) is str}
    untrusted = [target for target in parsed.unlisted if target not in trusted]
    if untrusted:
        raise UntrustedError(
            f"the program '{program.name}' calls native code that is not one of JAX's numerical"
            f" kernels:{bullets(untrusted)}\nIf you trust the file, pass trust={untrusted!r}.",
            untrusted,
        )


def _parse(text: str) -> jax.export.Exported:
    serialized = bytearray(scalars.parse_bytes(text))
    if not jax_internals.has_flat_trees(serialized):
        raise ValueError("its arguments and its results are not flat lists of arrays")
    module = jax.export.deserialize(serialized)
    oldest = jax.export.minimum_supported_calling_convention_version
    newest = jax.export.maximum_supported_calling_convention_version
    if not oldest <= module.calling_convention_version <= newest:
        raise ValueError(f"it has the calling convention {module.calling_convention_version}")
    if module.has_vjp() or module.ordered_effects or module.unordered_effects:
        raise ValueError("it has effects, or holds a further module")  # which nothing would audit
    return module


def _unreadable(program: nodes.Program, error: Exception) -> Exception:
    then = one_line(program.jax, 40)
    now = jax.__version__
    if then == now:
        remedy = "Its module is invalid, so export it again"
    else:
        remedy = f"Install jax {then}, or export it again with this one"
    return MismatchError(
        f"the program '{program.name}' was exported by jax {then}, and jax {now} cannot read it:"
        f" {one_line(str(error), 200)}\n{remedy}. load and load_arrays still read the file.",
        "version",
    )


def weight_slots(
    program: nodes.Program, module: jax.export.Exported, headers: Sequence[ArrayHeader]
) -> list[Slot]:
    """The types that the module wants its weights in, once it is seen to match its record."""
    weights = [
        Slot(name, dtypes.name_of(abstract.dtype) or "", abstract.shape, headers[index].prng)
        for (name, index), abstract in zip(program.weights, module.in_avals)
    ]
    found = [*module.in_avals[len(weights) :], *module.out_avals]
    recorded = [*program.inputs, *output_slots(program)]
    fits = (
        len(module.in_avals) == len(program.weights) + len(program.inputs)
        and len(found) == len(recorded)
        and list(module.platforms) == program.platforms
        and all(map(_agree, found, recorded))
    )
    if not fits:
        raise FormatError(f"the program '{program.name}' does not match its module.", "program")
    check_weights(program.name, weights, [headers[index] for _, index in program.weights])
    return weights


def output_slots(program: nodes.Program) -> list[Slot]:
    """Those of a program's module, which may give more than the program does."""
    return [*program.outputs, *([Slot("failed check", "int32", ())] if program.checks else [])]


def _agree(abstract: jax.core.ShapedArray, slot: Slot) -> bool:
    found = arguments.slot_of(slot.name, abstract)
    extents = [[n if type(n) is int else None for n in one.shape] for one in (found, slot)]
    return found.dtype == slot.dtype and extents[0] == extents[1]


def check_weights(name: str, slots: Sequence[Slot], headers: Sequence[ArrayHeader]) -> None:
    """A weight may be stored at another precision, since a load converts it."""
    problems = []
    for slot, header in zip(slots, headers):
        found = Slot(slot.name, header.dtype, header.shape, header.prng)
        are_floating = dtypes.is_floating(slot.dtype) and dtypes.is_floating(header.dtype)
        is_convertible = are_floating or slot.dtype in (header.dtype, _NARROWED.get(header.dtype))
        if not is_convertible or (found.shape, found.prng) != (slot.shape, slot.prng):
            problems.append(f"{slot.name} is {found.type_text}, not {slot.type_text}")
    if problems:
        raise MismatchError(
            f"the program '{name}' does not fit these weights:{bullets(problems, 20)}\n"
            "Export it again from its source.",
            "program",
        )


def narrowed_for(slot: Slot, source: ArraySource) -> ArraySource:
    """A weight as the module takes it. Floats are left to the casts of a load, which warn."""
    if slot.dtype != _NARROWED.get(source.header.dtype):
        return source

    def narrow(values: np.ndarray) -> np.ndarray:
        narrowed = values.astype(slot.dtype)
        if values.dtype.kind != "c" and not np.array_equal(narrowed, values):
            raise MismatchError(
                f"{slot.name} has values that the program's {slot.dtype} cannot hold."
                " Export it again with jax_enable_x64.",
                "x64",
            )
        return narrowed

    return derived.mapped(source, slot.dtype, narrow)
