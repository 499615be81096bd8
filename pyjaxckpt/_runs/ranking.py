"""The best step of a run, by a manager's metric or by the one that the run has recorded."""

from collections.abc import Collection

from .._errors import CheckpointError
from .._io.catalogue import Summary
from .._runtime.display import one_line
from .retention import Retention


def ranked_as_the_run(retention: Retention, summaries: Collection[Summary]) -> Retention:
    return retention.ranked_as(summary.facts for summary in list(summaries)[::-1])


def best_step(retention: Retention, summaries: Collection[Summary], run: str) -> int | None:
    retention = ranked_as_the_run(retention, summaries)
    metric = retention.metric
    if metric is None:
        raise ValueError(
            f"no step of {run} records a metric to rank by. Name one: Manager(..., metric='loss')"
        )
    names = {name for summary in summaries for name in summary.step.metrics}
    may_come = retention.keep_unscored or any(
        summary.facts.scored_later and summary.facts.metric == metric for summary in summaries
    )
    if names and metric not in names and not may_come:
        raise CheckpointError(
            f"no step of {run} has the metric {metric!r}. They have"
            f" {one_line(', '.join(sorted(names)), 400)}. Correct the name. If the metric comes"
            " later, through add_metrics, give the manager keep_unscored=True.",
            "no-such-metric",
        )
    return next(iter(retention.best_first(summary.step for summary in summaries)), None)
