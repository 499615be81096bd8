"""SPEC.md, "Arrays", "Shardings" and "Layout": the rules that the schema cannot express."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from msgspec import UNSET

from .._errors import FormatError
from .._runtime.display import one_line
from . import limits, scalars, strict_json
from .container import ALIGNMENT, PREAMBLE
from .dtypes import ITEM_BYTES
from .manifest import Array, ArrayHeader, Contents, Manifest, Region, Shard, Sharding

_FORM = operator.attrgetter(*(name for name in ArrayHeader.__struct_fields__ if name != "path"))


def _fault(array: ArrayHeader, problem: str, code: str = "array") -> FormatError:
    return FormatError(f"the array '{one_line(array.path, 200)}' is invalid: {problem}.", code)


def region_of(array: ArrayHeader, shard: Shard) -> Region:
    return whole(array) if shard.box is UNSET else shard.box


def whole(array: ArrayHeader) -> Region:
    return Region((0,) * len(array.shape), array.shape)


def features_used(manifest: Manifest) -> list[str]:
    shards = list(map(operator.attrgetter("shards"), manifest.arrays))
    blocks = map(operator.attrgetter("blocks"), chain.from_iterable(shards))
    used = set(map(operator.attrgetter("encoding"), chain.from_iterable(blocks))) - {"raw"}
    if max(map(len, shards), default=0) > 1:
        used.add("shards")
    if manifest.parts is not UNSET:
        used.add("parts")
    return sorted(used)


def check_contents(contents: Contents, arrays: Sequence[ArrayHeader]) -> None:
    strict_json.check_metadata(contents.metadata)
    if contents.step is not UNSET:
        for text in contents.step.metrics.values():
            scalars.parse_float(text)
    for sharding in contents.shardings:
        _check_sharding(sharding)
    for array in dict(zip(map(_FORM, arrays), arrays)).values():  # most repeat another's form
        _check_header(array, contents.shardings)
    by_path = {array.path: array for array in arrays}
    if len(by_path) < len(arrays):
        twin = next(array for array in arrays if by_path[array.path] is not array)
        raise _fault(twin, "another array has the same path")


def _check_sharding(sharding: Sharding) -> None:
    axes = sharding.mesh or ()
    names = {axis.name for axis in axes}
    used = [name for group in sharding.spec for name in group]
    if len(axes) > limits.RANK:
        raise limits.exceeded("the number of mesh axes", limits.RANK)
    if len(set(sharding.devices)) < len(sharding.devices) or len(names) < len(axes):
        problem = "repeats a device or an axis"
    elif math.prod(axis.size for axis in axes) != len(sharding.devices):
        problem = "does not have one device for each place in its mesh"
    elif len(set(used)) < len(used) or not names.issuperset(used):
        problem = "has a spec that repeats an axis or names an unknown one"
    elif sharding.spec and sharding.mesh is UNSET:
        problem = "has a spec and no mesh"
    else:
        return
    raise FormatError(f"a sharding {problem}.", "array")


def _check_header(array: ArrayHeader, shardings: list[Sharding]) -> None:
    kind = array.kind
    shape = array.shape
    if len(shape) > limits.RANK:
        raise limits.exceeded(f"the rank of '{one_line(array.path, 200)}'", limits.RANK)
    if math.prod(filter(None, shape)) * ITEM_BYTES[array.dtype] > limits.SAFE_INTEGER:
        raise limits.exceeded(f"the size of '{one_line(array.path, 200)}'", limits.SAFE_INTEGER)
    if (kind == "key") != (array.prng != "") or (array.prng and array.dtype != "uint32"):
        raise _fault(array, "a key, and nothing else, names a prng and has dtype uint32")
    if (kind == "scalar" and shape) or (kind == "key" and not shape):
        raise _fault(array, f"a {kind} cannot have that rank")
    on_device = array.committed or array.sharding >= 0
    if (
        (array.weak and kind != "jax")
        or (array.big_endian and kind != "numpy")
        or (on_device and kind not in ("jax", "key"))
    ):
        raise _fault(array, f"it has a member that kind {kind} cannot have")
    if array.sharding >= len(shardings):
        raise _fault(array, "its sharding does not exist")
    if array.sharding >= 0:
        sharding = shardings[array.sharding]
        sizes = {axis.name: axis.size for axis in sharding.mesh or ()}
        ways = [math.prod(sizes[name] for name in group) for group in sharding.spec]
        if len(ways) > len(shape) - (kind == "key") or any(n % w for n, w in zip(shape, ways)):
            raise _fault(array, "its sharding does not divide its shape")


def check(manifest: Manifest, manifest_offset: int) -> None:
    check_contents(manifest, manifest.arrays)
    ends = {-1: manifest_offset}
    if manifest.parts is not UNSET:
        ends |= dict(enumerate(manifest.parts.sizes))
    blobs: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    decoded = stored = 0
    for array in manifest.arrays:
        item = ITEM_BYTES[array.dtype]
        nbytes = array.nbytes
        if len(array.shards) != 1 or array.shards[0].box is not UNSET or not nbytes:
            _check_grid(array)
        for shard in array.shards:
            if shard.part not in ends or (shard.part < 0 and len(ends) > 1):
                raise _fault(array, "a shard is not in one of the checkpoint's parts", "layout")
            size, length = _check_blocks(array, shard, item)
            if size != (nbytes if shard.box is UNSET else math.prod(shard.box.shape) * item):
                raise _fault(array, "its blocks do not add up to its shape")
            blobs[shard.part].append((shard.offset, length))
            decoded = decoded + size
            stored = stored + length
    allowed = limits.FREE_DECODED_BYTES + limits.DECODED_RATIO * stored
    if decoded > allowed:
        raise limits.exceeded("the decoded size, for a file this small,", allowed)
    for part, end in ends.items():
        _check_placement(blobs[part], end)


def _check_blocks(array: Array, shard: Shard, item: int) -> tuple[int, int]:
    size = length = 0
    for block in shard.blocks:
        if block.size > limits.LARGEST_BLOCK_BYTES:
            raise limits.exceeded("the size of a block", limits.LARGEST_BLOCK_BYTES)
        if block.size % item:
            raise _fault(array, "a block holds part of an element")
        if (block.encoding == "raw") != (block.stored == 0) or block.stored >= block.size:
            raise _fault(array, "an encoded block, and no other, has a `stored` below its size")
        size = size + block.size
        length = length + (block.stored or block.size)
    return size, length


def _check_grid(array: Array) -> None:
    if not array.nbytes:
        if array.shards:
            raise _fault(array, "it is empty and has shards")
        return
    regions = [region_of(array, shard) for shard in array.shards]
    rank = len(array.shape)
    if any(len(region.start) != rank or len(region.shape) != rank for region in regions):
        raise _fault(array, "a shard has another rank")
    cells = 1
    for axis, extent in enumerate(array.shape):
        spans = sorted({(region.start[axis], region.shape[axis]) for region in regions})
        reached = 0
        for start, length in spans:
            reached = start + length if start == reached and length else -1
        cells *= len(spans) if reached == extent else 0
    if not cells or cells != len(regions) or len(set(regions)) != cells:
        raise _fault(array, "its shards do not tile it as a grid")


def _check_placement(blobs: list[tuple[int, int]], end: int) -> None:
    reached = len(PREAMBLE)
    for offset, length in sorted(blobs):
        expected = reached + -reached % ALIGNMENT
        if offset != expected:
            raise FormatError(
                f"a blob starts at byte {offset:,} and not {expected:,}: blobs overlap, leave a"
                " gap or are not aligned.",
                "layout",
            )
        reached = offset + length
    if reached != end:
        raise FormatError(f"the blobs end at byte {reached:,} and not {end:,}.", "layout")
