"""What a step of a run has beside its tree, which a copy of it keeps: local state and metrics."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from msgspec import UNSET, structs

from .._format import container, step_facts
from .._format.manifest import Manifest, Step, total_bytes
from .._io import checkpoint, local_files, metric_files, steps, verification, writer
from .._io.checkpoint import Checkpoint
from .._io.document_writer import Write
from .._runtime.progress import Advance
from .._saving import directories
from .._storage.base import Place


def late_metrics_of(opened: Checkpoint) -> dict[str, str]:
    number = steps.number_of(os.path.basename(opened.place.name.rstrip("/")))
    run = opened.place.parent()
    if number is not None and run is not None:
        with suppress(PermissionError):  # credentials that may read and not list
            folder = metric_files.folder_of(run, number)
            return metric_files.read_metrics(folder, metric_files.checksum_of(opened))
    return {}


def with_metrics(write: Write, metrics: dict[str, str]) -> Write:
    def write_with_them(draft: Manifest, blobs: Iterable[writer.Blob]) -> None:
        if metrics and draft.step is not UNSET:
            step = Step(draft.step.number, draft.step.metrics | metrics)
            draft = structs.replace(draft, step=step)
        write(draft, blobs)

    return write_with_them


def to_directory(
    place: Place, local: Sequence[Place], level: int | None, advance: Advance | None
) -> Write:
    """Write a checkpoint of one part, with a copy of each process's local state beside it."""

    def write(draft: Manifest, blobs: Iterable[writer.Blob]) -> None:
        directories.refuse_to_replace_a_file(place)
        save_id = directories.new_save_id()
        names = [local_files.name_for(save_id, i, len(local)) for i in range(len(local))]
        facts = structs.replace(step_facts.read(draft.libraries), local=len(local))
        try:
            for file, name in zip(local, names):
                _copy_checked(file, directories.new_file(place, name))
            part = directories.part_place(place, save_id, 0)
            size = total_bytes(draft.arrays)
            written = writer.write_part(
                part, blobs, level, advance, part=0, part_count=1, size_hint=size
            )
        except BaseException:
            directories.discard(place, [*names, container.part_name(save_id, 0)])
            raise
        manifest = writer.completed(step_facts.added_to(draft, facts), [written], save_id)
        directories.commit(place, manifest)

    return write


def _copy_checked(file: Place, destination: Place) -> None:
    local_files.read(file, lambda place: checkpoint.read(place, verification.check))
    step = file.tuning.request_bytes
    with closing(file.open()) as source, destination.create(source.size) as append:
        for offset in range(0, source.size, step):
            append([source.read(offset, min(step, source.size - offset))])
