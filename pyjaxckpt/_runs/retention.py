"""Which steps of a run are kept."""

import dataclasses
import math
import secrets
from collections.abc import Iterable, Mapping
from typing import Self

from .._format.manifest import Step
from .._format.scalars import parse_float
from .._format.step_facts import Mode, StepFacts
from .arguments import check_count, check_seconds


@dataclasses.dataclass(frozen=True)
class Retention:
    keep_last: int | None = None
    keep_best: int | None = None
    keep_every: int | None = None
    metric: str | None = None
    mode: Mode | None = None
    keep_every_seconds: float | None = None
    keep_unscored: bool = False

    def __post_init__(self) -> None:
        for name in ("keep_last", "keep_best", "keep_every"):
            check_count(name, getattr(self, name))
        check_seconds("keep_every_seconds", self.keep_every_seconds)
        if self.mode not in ("min", "max", None):
            raise ValueError(f"mode is 'min' or 'max', not {self.mode!r}")
        if self.metric is not None and not isinstance(self.metric, str):
            raise TypeError(f"metric is the name of a metric, not {self.metric!r}")

    @property
    def needs_a_metric(self) -> bool:
        return self.metric is None and bool(self.keep_best or self.keep_unscored)

    def ranked_as(self, recorded: Iterable[StepFacts]) -> Self:
        """With a missing metric or mode taken from the first step that was ranked alike."""
        if self.metric is not None and self.mode is not None:
            return self
        alike = (one for one in recorded if one.metric and self.metric in (None, one.metric))
        run = next(alike, StepFacts())
        metric = run.metric if self.metric is None else self.metric
        return dataclasses.replace(self, metric=metric, mode=self.mode or run.mode or "min")

    def facts_at(self, time: float | None) -> StepFacts:
        attempt = secrets.token_hex(8)
        if self.metric is None:
            return StepFacts(time, attempt)
        return StepFacts(time, attempt, self.metric, self.mode, self.keep_unscored)

    @property
    def keeps_all(self) -> bool:
        return not (self.keep_last or self.keep_best or self.keep_every or self.keep_every_seconds)

    def check_metrics(self, step: Step) -> None:
        """Refuse metrics that lack the one that steps are ranked by."""
        is_missing = self.keep_best and step.metrics and self.metric not in step.metrics
        if is_missing and not self.keep_unscored:
            raise ValueError(
                f"keep_best ranks steps by {self.metric!r}, and these metrics are"
                f" {sorted(step.metrics)}. Add it, as NaN if this step has no value for it. If it"
                " comes later, through add_metrics, give the manager keep_unscored=True."
            )

    def best_first(self, steps: Iterable[Step]) -> list[int]:
        """Rank the steps that have a value for the metric. Of equals, the earliest is best."""
        sign = 1 if self.mode == "min" else -1
        scores = [
            (sign * parse_float(step.metrics[self.metric]), step.number)
            for step in steps
            if self.metric in step.metrics
        ]
        return [number for _, number in sorted(s for s in scores if not math.isnan(s[0]))]

    def latest(self, steps: Iterable[Step]) -> list[int]:
        """The steps that are kept for being the latest, in falling order."""
        return sorted((step.number for step in steps), reverse=True)[: self.keep_last or 1]

    def best(self, steps: Iterable[Step]) -> list[int]:
        return self.best_first(steps)[: self.keep_best] if self.keep_best else []

    def is_milestone(self, number: int) -> bool:
        return self.keep_every is not None and number % self.keep_every == 0

    def unscored(self, steps: Iterable[Step]) -> list[int]:
        return [s.number for s in steps if self.keep_unscored and self.metric not in s.metrics]

    def spaced_in_time(self, times: Mapping[int, float | None]) -> list[int]:
        """The first step, each that came long enough after the last of these, and any undated."""
        if self.keep_every_seconds is None:
            return []
        kept = []
        last = -math.inf
        for number, time in sorted(times.items()):
            # By either sign, so that a clock which was once ahead does not doom the later steps.
            if time is None or abs(time - last) >= self.keep_every_seconds:
                kept.append(number)
                last = last if time is None else time
        return kept
