"""`pyjaxckpt show` for a manager's directory: a line for each step."""

import dataclasses
import functools
from typing import Any

from .._errors import CheckpointError
from .._format.scalars import parse_float
from .._inspect.info import Info, info_of, metrics_text
from .._inspect.outline import labels
from .._inspect.outline.text import StyledText
from .._io import metric_files
from .._io.checkpoint import Checkpoint, read
from .._io.document import CheckpointDocument
from .._io.steps import entry_name
from .._runtime.display import one_line
from .._runtime.threads import ordered_map
from .._storage.base import Place
from . import output


def show_steps(place: Place, steps: dict[int, Place], as_json: bool) -> int:
    rescored = set(map(metric_files.step_of_folder, place.list()))

    def with_late_metrics(number: int, opened: Checkpoint) -> Info:
        found = info_of(CheckpointDocument(opened))
        if number not in rescored:
            return found
        folder = metric_files.folder_of(place, number)
        checksum = metric_files.checksum_of(opened)
        late = metric_files.read_metrics(folder, checksum).items()
        metrics = found.metrics | {name: parse_float(text) for name, text in late}
        return dataclasses.replace(found, metrics=metrics)

    def look(number: int) -> dict[str, Any]:
        try:
            found = read(steps[number], functools.partial(with_late_metrics, number))
        except (CheckpointError, OSError) as error:
            gone = isinstance(error, FileNotFoundError)  # a running manager deleted it
            failure = {
                "path": steps[number].name,
                "step": number,
                "error": output.error_text(error),
            }
            return {} if gone else failure
        return summary_of(found) | {"step": number, "error": None}

    workers = place.tuning.workers
    entries = [entry for entry in ordered_map(look, list(steps), workers, workers) if entry]
    if as_json:
        output.write_json({"path": place.name, "steps": entries})
    else:
        title = f"{one_line(place.name)}: {labels.counted(len(entries), 'step')}"
        header = [(name, "note") for name in ("step", "file", "size", "metrics")]
        output.write([[(title, "label")], *output.table([header, *map(_step_row, entries)])])
    return output.FAILED if any(entry["error"] for entry in entries) else output.FINE


def _step_row(entry: dict[str, Any]) -> list[StyledText]:
    start = [(str(entry["step"]), "label"), (entry_name(entry["step"]), "")]
    if entry["error"]:
        return [*start, ("damaged", "bad"), (entry["error"].removeprefix(f"{entry['path']}: "), "")]
    metrics = metrics_text({name: float(value) for name, value in entry["metrics"].items()})
    return [*start, (labels.size(entry["stored_bytes"]), ""), (one_line(metrics, 400), "")]


def summary_of(found: Info) -> dict[str, Any]:
    return {
        "path": found.path,
        "step": found.step,
        "metrics": {name: output.json_number(value) for name, value in found.metrics.items()},
        "metadata": found.metadata,
        "nbytes": found.nbytes,
        "stored_bytes": found.stored_bytes,
    }
