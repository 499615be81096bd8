"""What tests/frozen/release-2.0 holds. Those files name this module: keep it in place."""

import dataclasses

import numpy as np

import pyjaxckpt as ckpt

GAIN = 3
ACCURACIES = {1: 0.25, 2: 0.75, 3: 0.5}


@ckpt.formerly(upgrade=lambda old: old | {"weight": 100 * old["weight"]})
@dataclasses.dataclass
class Layer:
    weight: np.ndarray

    def __call__(self, x):
        return GAIN * self.weight * x


def write_run(folder):
    with ckpt.Manager(folder, metric="accuracy", mode="max") as manager:
        for step, accuracy in ACCURACIES.items():
            layer = Layer(np.full(2, step, "float32"))
            local = {"seen": 32 * step} if step == 3 else None
            manager.save(step, layer, metrics={"accuracy": accuracy}, local=local, source=step == 1)
