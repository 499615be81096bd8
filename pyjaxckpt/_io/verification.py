"""The full check of SPEC.md: every rule, and every byte of every file."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from msgspec import UNSET

from .._errors import FormatError
from .._format import container, schema
from .._format.encodings import Coder
from .._format.graph import paths
from .._format.graph import rules as graph_rules
from .._format.manifest import Array, Block, Shard
from .._runtime.display import bullets, one_line
from .._runtime.progress import Progress, tracking
from .._runtime.threads import ordered_map
from . import framing, reader
from .checkpoint import Checkpoint

_AHEAD_BYTES = 64 << 20


def check(checkpoint: Checkpoint, progress: Progress = False) -> None:
    """`verify`, for a checkpoint that is open."""
    # Opening a remote file takes its preamble on trust.
    framing.check_preamble(framing.read_head(checkpoint.source))
    if checkpoint.has_readable_graph:
        graph_rules.check_paths(checkpoint.graph, checkpoint.manifest.arrays)
    schema.check_manifest(checkpoint.manifest_bytes)
    if faults := _check_bytes(checkpoint, progress):
        raise FormatError(_report(faults), faults[0].code)


class _Fault(NamedTuple):
    array: Array | None  # whose values are lost
    problem: str
    code: str


class _Piece(NamedTuple):
    array: Array
    block: Block
    start: int  # of the padding before the block
    offset: int

    @property
    def end(self) -> int:
        return self.offset + self.block.stored_bytes


def _check_bytes(checkpoint: Checkpoint, progress: Progress) -> list[_Fault]:
    manifest, tuning, coder = checkpoint.manifest, checkpoint.place.tuning, Coder()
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

    def check_run(task: tuple[int, list[_Piece]]) -> tuple[int, list[_Fault]]:
        part, run = task
        with checkpoint.part(part) as source:
            data = memoryview(source.read(run[0].start, run[-1].end - run[0].start))
        return sum(piece.block.size for piece in run), list(_check_run(run, data, coder))

    tasks = ((part, run) for part in files for run in _runs(files[part], tuning.request_bytes))
    ahead = max(tuning.workers + 1, _AHEAD_BYTES // tuning.request_bytes)
    with (
        tracking(progress, sum(array.nbytes for array in manifest.arrays), "Verifying") as advance,
        closing(ordered_map(check_run, tasks, tuning.workers, ahead)) as results,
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


def _runs(shards: list[tuple[Array, Shard]], run_bytes: int) -> Iterator[list[_Piece]]:
    """All of one file's blobs and padding, as runs that can each be read at once."""
    run: list[_Piece] = []
    reached, size = len(container.PREAMBLE), 0
    for array, shard in sorted(shards, key=lambda pair: pair[1].offset):
        offset = shard.offset
        for block in shard.blocks:
            run.append(_Piece(array, block, reached, offset))
            size += offset - reached + block.size
            reached = offset = run[-1].end
            if size >= run_bytes:
                yield run
                run, size = [], 0
    if run:
        yield run


def _check_run(run: list[_Piece], data: memoryview, coder: Coder) -> Iterator[_Fault]:
    origin = run[0].start
    for piece in run:
        array, block, start, offset = piece
        if any(data[start - origin : offset - origin]):
            problem = f"the padding at byte {start:,}, before {_where(array)}, is not zeros"
            yield _Fault(None, problem, "layout")
        stored = data[offset - origin : piece.end - origin]
        try:
            reader.unpack(array, block, offset, stored, coder, None)
        except reader.DamagedArray as error:
            yield _Fault(array, error.summary, error.code)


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
