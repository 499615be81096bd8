"""`pyjaxckpt stablehlo`: one program as text for one platform, with its arguments in order."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from msgspec import structs

from .._errors import MismatchError, warn
from .._format import dtypes
from .._format.graph.slots import Slot
from .._io.array_source import Request, read_many
from .._io.document import Document
from .._objects.kinds.codecs.traced.jax_internals import without_locations
from .._weights.casts import Casts
from . import arguments, jax_internals, loading, modules

MODULE_NAME = "module.mlir"
LISTING_NAME = "arguments.json"
_SYMBOL = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")


def write_folder(
    document: Document, name: str | None, platform: str, sizes: Mapping[str, int], folder: Path
) -> dict[str, Any]:
    """Write the folder, and return the listing that is in it. Nothing is compiled or run."""
    record = loading.choose_program(document, name)
    if platform not in record.platforms:
        known = ", ".join(record.platforms)
        raise MismatchError(f"the program is for {known}, and not for {platform}.", "usage")
    parsed = modules.parse_modules(record)
    if parsed.unlisted:
        warn(f"the program calls native code outside JAX: {', '.join(parsed.unlisted)}.")
    weights = modules.weight_slots(record, parsed.forward, [a.header for a in document.arrays])
    types = _types([*weights, *record.inputs], sizes)
    with jax.enable_x64(True):  # which lets every dtype through as it is
        exported = _specialise(parsed.forward, types, platform)
    is_static = all(type(extent) is int for one in types for extent in one.shape)
    text = jax_internals.static_text(exported) if is_static else exported.mlir_module()

    folder.mkdir(parents=True, exist_ok=True)
    (folder / MODULE_NAME).write_text(text, encoding="utf-8")
    files = _write_weights(document, [index for _, index in record.weights], weights, folder)
    entries = list(map(_entry, [*weights, *record.inputs], types))
    listing = {
        "program": record.name,
        "platform": platform,
        "arguments": [{**entry, "file": files.get(n)} for n, entry in enumerate(entries)],
        "results": list(map(_entry, modules.output_slots(record), exported.out_avals)),
        **({"checks": record.checks} if record.checks else {}),
    }
    (folder / LISTING_NAME).write_text(json.dumps(listing, indent=1) + "\n", encoding="utf-8")
    return listing


def _types(slots: Sequence[Slot], sizes: Mapping[str, int]) -> list[jax.ShapeDtypeStruct]:
    shapes = [", ".join(map(str, slot.shape)) for slot in slots]
    symbols = sorted(set(_SYMBOL.findall(" ".join(shapes))))
    unknown = [name for name in sizes if name not in symbols]
    if unknown:
        has = ", ".join(symbols) or "none"
        raise MismatchError(
            f"{unknown[0]} is not a symbolic size. The program has: {has}.", "usage"
        )
    scope = jax.export.SymbolicScope()

    def shape_of(text: str) -> Any:
        filled = _SYMBOL.sub(lambda symbol: str(sizes.get(symbol[0], symbol[0])), text)
        return jax.export.symbolic_shape(filled, scope=scope)

    pairs = zip(slots, map(shape_of, shapes))
    return [jax.ShapeDtypeStruct(shape, dtypes.numpy_dtype(slot.dtype)) for slot, shape in pairs]


def _specialise(module: jax.export.Exported, types: Sequence[Any], platform: str) -> Any:
    def program(*data: Any) -> Any:
        return module.call(*data)

    jitted = jax.jit(program, keep_unused=True)  # so that the listing is the module's own order
    return without_locations(jax_internals.export(jitted, types, [platform], []))


def _write_weights(
    document: Document, indices: Sequence[int], slots: Sequence[Slot], folder: Path
) -> dict[int, str]:
    """One at a time, in the dtype that the module takes. Returns each file by its position."""
    files = {}
    casts = Casts()
    for position, (index, slot) in enumerate(zip(indices, slots)):
        source = modules.narrowed_for(slot, document.arrays[index])
        ((array,),) = read_many([Request(source)])
        (array,) = casts.apply([array], source.header, slot.dtype)
        if array.dtype.isbuiltin != 1:  # such as bfloat16, of which the file holds the bits
            array = array.view(f"u{array.itemsize}")
        files[position] = f"argument-{position}.npy"
        np.save(folder / files[position], array, allow_pickle=False)
    casts.report()
    return files


def _entry(slot: Slot, array: Any) -> dict[str, Any]:
    slot = structs.replace(slot, shape=arguments.slot_of(slot.name, array).shape)
    return {"name": slot.name, "dtype": slot.dtype, "shape": list(slot.shape)}
