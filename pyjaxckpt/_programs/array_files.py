"""`pyjaxckpt run`: a program's inputs from NumPy's files, and its outputs for them."""

import io
import zipfile
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from .._arrays.mappings import array_in_memory
from .._errors import MismatchError, warn
from .._format import dtypes
from .._format.graph.slots import Slot
from .._storage.base import Place
from .._weights import write
from .running import Program, record_and_slots, run_on_arrays

_UNNAMED = "result"  # for a result that is one array, whose path is empty


def run_on_files(
    program: Program, sources: Sequence[tuple[str | None, Place]], target: Place
) -> list[str]:
    """Run it on files, each with the name of its input or None. Returns a line for each output."""
    record = record_and_slots(program)[0]
    is_single = target.name.endswith(".npy")
    if is_single and len(record.outputs) != 1:
        problem = f"the program has {len(record.outputs)} outputs, so give -o a .npz file."
        raise MismatchError(problem, "usage")
    slots = {slot.name: slot for slot in record.inputs}
    given = _inputs(sources, list(slots))
    inputs = {n: _converted(v, slots[n]) if n in slots else v for n, v in given.items()}
    outputs = {
        name or _UNNAMED: _portable(name or _UNNAMED, np.asarray(value))
        for name, value in run_on_arrays(program, inputs).items()
    }
    _write(outputs, target)
    return [f"{name}: {value.dtype}{list(value.shape)}" for name, value in outputs.items()]


def _inputs(sources: Sequence[tuple[str | None, Place]], names: list[str]) -> dict[str, np.ndarray]:
    """Arrays with no name, and those that NumPy calls `arr_0` and so on, fill the rest in order."""
    found = [(given or name, value) for given, place in sources for name, value in _read(place)]
    is_named = [bool(n) and (n in names or not n.startswith("arr_")) for n, _ in found]
    named = [pair for pair, has_name in zip(found, is_named) if has_name]
    unnamed = [value for (_, value), has_name in zip(found, is_named) if not has_name]
    rest = [name for name in names if name not in dict(named)]
    if len(unnamed) > len(rest) or len(dict(named)) < len(named):
        problem = f"give one array for each input of the program: {', '.join(names) or 'none'}."
        raise MismatchError(problem, "usage")
    return dict([*named, *zip(rest, unnamed)])


def _read(place: Place) -> list[tuple[str, np.ndarray]]:
    with closing(place.open()) as source:
        stream = io.BytesIO(source.read_all())
    try:
        loaded = np.load(stream, allow_pickle=False)
        return [("", loaded)] if isinstance(loaded, np.ndarray) else list(loaded.items())
    except (ValueError, EOFError, OSError, zipfile.BadZipFile):
        problem = f"{place.name} is not a .npy or .npz file of numeric arrays."
        raise MismatchError(problem, "usage") from None


def _converted(value: np.ndarray, slot: Slot) -> np.ndarray:
    """NumPy writes 64 bits unless it is told otherwise, and has no bfloat16."""
    dtype = dtypes.numpy_dtype(slot.dtype)
    if value.dtype.kind == "f" and dtypes.is_floating(slot.dtype):
        return value.astype(dtype)
    if value.dtype.kind in "iu" and dtype.kind in "iu":
        if not np.array_equal(value.astype(dtype), value):
            raise MismatchError(f"{slot.name} has values that {dtype} cannot hold.", "argument")
        return value.astype(dtype)
    if value.dtype.kind not in "biufc":
        raise MismatchError(f"{slot.name} is {value.dtype}, not {slot.type_text}.", "argument")
    return value


def _portable(name: str, value: np.ndarray) -> np.ndarray:
    if value.dtype.isbuiltin == 1:
        return value
    wider = "float32" if dtypes.is_floating(value.dtype.name) else "int8"
    warn(f"NumPy's files have no {value.dtype}, so {name} is written as {wider}.")
    return value.astype(wider)


def _write(outputs: dict[str, np.ndarray], target: Place) -> None:
    if target.name.endswith(".npy"):
        stream = io.BytesIO()
        (values,) = outputs.values()
        np.save(stream, values, allow_pickle=False)
        with target.create(stream.tell()) as append:
            append([stream.getvalue()])
        return
    arrays = {name: array_in_memory(values) for name, values in outputs.items()}
    write.write_arrays(target, "npz", write.Export(arrays), write.WriteOptions())
