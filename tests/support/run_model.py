"""What a run should hold, worked out with nothing of pyjaxckpt."""

import dataclasses
from typing import NamedTuple


class Held(NamedTuple):
    version: int  # which save it came from
    local: object
    metrics: dict


@dataclasses.dataclass
class Rules:
    keep_last: int
    keep_best: int | None
    keep_every: int | None
    keep_every_seconds: float | None
    mode: str

    @classmethod
    def drawn(cls, rng):
        choices = [1, 3], [None, 2], [None, 4], [None, 5.5], ["min", "max"]
        return cls(*map(rng.choice, choices))

    def ranked(self, steps):
        sign = 1 if self.mode == "min" else -1
        return sorted(steps, key=lambda step: (sign * steps[step].metrics["loss"], step))

    def spaced(self, steps, times):
        kept = []
        for step in sorted(steps) if self.keep_every_seconds else ():
            if not kept or times[step] - times[kept[-1]] >= self.keep_every_seconds:
                kept.append(step)
        return kept

    def states_after_saving(self, steps, saved, times):
        """From the commit to the last deletion."""
        kept = {saved, *sorted(steps)[-self.keep_last :], *self.spaced(steps, times)}
        kept |= {*self.ranked(steps)[: self.keep_best or 0]}
        kept |= {step for step in steps if self.keep_every and step % self.keep_every == 0}
        expired = sorted(steps.keys() - kept)
        return [without(steps, expired[:count]) for count in range(len(expired) + 1)]


def without(steps, gone):
    return {step: held for step, held in steps.items() if step not in gone}


def states_of_rewinding(steps, to):
    later = sorted(step for step in steps if step > to)
    return [without(steps, later[:count]) for count in range(len(later) + 1)]
