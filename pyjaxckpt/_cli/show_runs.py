"""`pyjaxckpt show` for a folder of runs, such as a sweep: a line for each run."""

from typing import Any

from .._errors import CheckpointError
from .._format.scalars import parse_float
from .._inspect.info import metrics_text
from .._inspect.outline import labels
from .._inspect.outline.text import StyledText
from .._io import steps
from .._io.catalogue import Catalogue, Summary
from .._runs import ranking
from .._runs.retention import Retention
from .._runtime.display import one_line
from .._storage.base import Place
from . import output

_COLUMNS = ("run", "steps", "size", "latest", "its metrics", "best", "its metrics")


def show_runs(place: Place, runs: dict[str, Place], as_json: bool) -> int:
    entries = [_describe(name, run) for name, run in runs.items()]
    if as_json:
        output.write_json({"path": place.name, "runs": entries})
    else:
        title = f"{one_line(place.name)}: {labels.counted(len(entries), 'run')}"
        header = [(name, "note") for name in _COLUMNS]
        output.write([[(title, "label")], *output.table([header, *map(_row, entries)])])
    return output.FAILED if any(entry["error"] for entry in entries) else output.FINE


def _describe(name: str, run: Place) -> dict[str, Any]:
    try:
        summaries = Catalogue(run).summaries()
        entries = steps.list_steps(run)
        size = _stored_bytes(run)
    except (CheckpointError, OSError) as error:
        return {"name": name, "path": run.name, "error": output.error_text(error)}
    retention = ranking.ranked_as_the_run(Retention(), summaries.values())
    best = next(iter(retention.best_first(summary.step for summary in summaries.values())), None)
    return {
        "name": name,
        "path": run.name,
        "steps": len(entries),
        "stored_bytes": size,
        "metric": retention.metric,
        "mode": retention.metric and retention.mode,
        "latest": _step(max(entries, default=None), summaries),
        "best": _step(best, summaries),
        "error": None,
    }


def _stored_bytes(run: Place) -> int:
    files = run.versions_within(steps.PREFIX)
    if files is not None:
        return sum(version.size or 0 for version in files.values())
    return sum(
        sum(filter(None, run.child(name).list().values())) if size is None else size
        for name, size in run.list().items()
        if name.startswith(steps.PREFIX)
    )


def _step(number: int | None, summaries: dict[int, Summary]) -> dict[str, Any] | None:
    if number is None:
        return None
    spelt = summaries[number].step.metrics if number in summaries else {}
    metrics = {name: output.json_number(parse_float(text)) for name, text in spelt.items()}
    return {"step": number, "metrics": metrics}


def _row(entry: dict[str, Any]) -> list[StyledText]:
    row = [(one_line(entry["name"]), "label")]
    if entry["error"]:
        return [*row, ("unreadable", "bad"), (entry["error"], "")]
    row += [(f"{entry['steps']:,}", ""), (labels.size(entry["stored_bytes"]), "")]
    for step in filter(None, (entry["latest"], entry["best"])):
        metrics = metrics_text({name: float(value) for name, value in step["metrics"].items()})
        row += [(str(step["step"]), ""), (one_line(metrics, 200), "")]
    return row
