"""Which steps of a run are kept."""

import dataclasses
import math
import operator
from collections.abc import Iterable
from typing import Literal

from .._format.manifest import Step
from .._format.scalars import parse_float


@dataclasses.dataclass(frozen=True)
class Retention:
    keep_last: int | None
    keep_best: int | None
    keep_every: int | None
    metric: str | None
    mode: Literal["min", "max"]

    def __post_init__(self) -> None:
        for name in ("keep_last", "keep_best", "keep_every"):
            count = getattr(self, name)
            if count is not None and (isinstance(count, bool) or operator.index(count) < 1):
                raise ValueError(f"{name} is None or a positive integer, not {count!r}")
        if self.mode not in ("min", "max"):
            raise ValueError(f"mode is 'min' or 'max', not {self.mode!r}")
        if self.metric is not None and not isinstance(self.metric, str):
            raise TypeError(f"metric is the name of a metric, not {self.metric!r}")
        if self.keep_best and self.metric is None:
            raise ValueError("keep_best needs the name of a metric, as in metric='loss'")

    @property
    def keeps_all(self) -> bool:
        return not (self.keep_last or self.keep_best or self.keep_every)

    def check_metrics(self, step: Step) -> None:
        """Refuse metrics that lack the one that steps are ranked by."""
        if self.keep_best and step.metrics and self.metric not in step.metrics:
            raise ValueError(
                f"keep_best ranks steps by {self.metric!r}, and these metrics are"
                f" {sorted(step.metrics)}. Add it, as NaN if this step has no value for it."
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

    def expired(self, steps: list[Step]) -> list[Step]:
        """The steps that no rule keeps."""
        numbers = sorted(step.number for step in steps)
        kept = {*numbers[-(self.keep_last or 1) :], *self.best_first(steps)[: self.keep_best or 0]}
        if self.keep_every:
            kept.update(number for number in numbers if number % self.keep_every == 0)
        return [step for step in steps if step.number not in kept]
