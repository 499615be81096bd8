"""The full check of SPEC.md: every rule, and every byte of every file."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec import UNSET

from .._errors import FormatError
from .._format import container, strict_json
from .._format.encodings import Coder
from .._format.graph import paths, rules
from .._format.manifest import Array, Shard, total_bytes
from .._runtime.display import bullets, one_line
from .._runtime.progress import Progress, tracking
from .._runtime.threads import ordered_map
from .._storage.base import Tuning
from . import framing, local_files
from .blocks import BlockGroup, DamagedArray, LocatedBlock, groups_ahead, located_blocks, unpack
from .checkpoint import Checkpoint, read


def check(checkpoint: Checkpoint, progress: Progress = False) -> None:
    """`verify`, for a checkpoint that is open."""
    # Opening a remote file takes its preamble on trust.
    framing.check_preamble(checkpoint.source)
    if checkpoint.has_readable_graph:
        rules.check_paths(checkpoint.graph, checkpoint.manifest.arrays)
    else:  # a graph that is too new must still be strict JSON
        strict_json.parse(checkpoint.manifest_bytes, "the manifest")
    faults = _check_bytes(checkpoint, progress)
    if faults:
        raise FormatError(_report(faults), faults[0].code)
    for file in local_files.visible_beside(checkpoint):
        local_files.read(file, lambda place: read(place, check))


class _Fault(NamedTuple):
    array: Array | None  # whose values are lost
    problem: str
    code: str


class _Stretch(NamedTuple):
    """Bytes of a file that are read at once: some blocks, and the padding before each."""

    start: int
    blocks: list[LocatedBlock]


def _check_bytes(checkpoint: Checkpoint, progress: Progress) -> list[_Fault]:
    manifest = checkpoint.manifest
    tuning = checkpoint.place.tuning
    coder = Coder()
    files: defaultdict[int, list[tuple[Array, Shard]]] = defaultdict(list)
    for array in manifest.arrays:
        for shard in array.shards:
            files[shard.part].append((array, shard))
    faults: list[_Fault] = []
    for part in range(0 if manifest.parts is UNSET else len(manifest.parts.sizes)):
        try:
            faults += _check_part_preamble(checkpoint, part)
        except FormatError as error:
            if checkpoint.place.kind() != "directory":
                raise  # a manifest on its own, which is not damage
            faults.append(_Fault(None, str(error), error.code))
            for array, _ in files.pop(part, []):
                faults.append(_Fault(array, f"{_where(array)}: it needs part {part}", error.code))

    def check_stretch(stretch: _Stretch) -> tuple[int, list[_Fault]]:
        start, blocks = stretch
        with checkpoint.part(blocks[0].part) as source:
            data = memoryview(source.read(start, blocks[-1].end - start))
        return sum(located.block.size for located in blocks), list(_faults_in(stretch, data, coder))

    tasks = (stretch for shards in files.values() for stretch in _stretches(shards, tuning))
    with (
        tracking(progress, total_bytes(manifest.arrays), "Verifying") as advance,
        closing(ordered_map(check_stretch, tasks, tuning.workers, groups_ahead(tuning))) as results,
    ):
        for size, found in results:
            faults += found
            if advance:
                advance(size)
    return faults


def _check_part_preamble(checkpoint: Checkpoint, part: int) -> list[_Fault]:
    with checkpoint.part(part) as source:
        if framing.read_head(source).startswith(container.PART_PREAMBLE):
            return []
    return [_Fault(None, f"part {part} does not begin with the preamble of a part", "part")]


def _stretches(shards: list[tuple[Array, Shard]], tuning: Tuning) -> Iterator[_Stretch]:
    """Cover all of one file's blobs, and the padding between them."""
    start = len(container.PREAMBLE)
    group = BlockGroup()
    for array, shard in sorted(shards, key=lambda pair: pair[1].offset):
        for located in located_blocks(array, shard):
            while not group.try_to_add(located, tuning.request_bytes, container.ALIGNMENT):
                yield _Stretch(start, group.blocks)
                start = group.blocks[-1].end
                group = BlockGroup()
    yield _Stretch(start, group.blocks)


def _faults_in(stretch: _Stretch, data: memoryview, coder: Coder) -> Iterator[_Fault]:
    origin = reached = stretch.start
    for located in stretch.blocks:
        if any(data[reached - origin : located.offset - origin]):
            where = f"at byte {reached:,}, before {_where(located.array)}"
            yield _Fault(None, f"the padding {where}, is not zeros", "layout")
        try:
            unpack(located, data[located.offset - origin : located.end - origin], coder, None)
        except DamagedArray as error:
            yield _Fault(located.array, error.summary, error.code)
        reached = located.end


def _where(array: Array) -> str:
    return one_line(paths.shown(array.path), 200)


def _report(faults: list[_Fault]) -> str:
    lines = [fault.problem for fault in faults if fault.array is None]
    by_array: defaultdict[str, list[str]] = defaultdict(list)
    for array, problem, _ in faults:
        if array is not None:
            by_array[array.path].append(problem)
    for first, *others in by_array.values():
        lines.append(f"{first} (and {len(others):,} more)" if others else first)
    count = len(by_array)
    harmed = f"{count:,} array{'s' * (count > 1)}" if count else "no array"
    return f"it is damaged, and that affects {harmed}:{bullets(lines)}\nRestore it from a copy."
