"""What tests/frozen/release-1.1 holds. Those files name this module: keep it in place."""

import msgspec
import numpy as np

import pyjaxckpt as ckpt

STEPS = (1, 2, 3)
TABLE = np.arange(64, dtype="float32")


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, x):
        return self.factor * x


class Holder:
    def __init__(self, layer):
        self.layer = layer


def call_through(holder):
    return lambda x: holder.layer.apply(x)


def codecs():
    holder = Holder(Scale(3))
    return {
        "holder": holder,
        "call": call_through(holder),
        "raw": msgspec.Raw(b"[1]"),
        "extension": msgspec.msgpack.Ext(5, b"ab"),
    }


def checked_scaler(factor):
    import beartype
    import jaxtyping

    @jaxtyping.jaxtyped(typechecker=beartype.beartype)
    def scale(x: int):
        return factor * x

    return scale


def project(layer, x, shift):
    return layer(x) + shift


def jitted():
    from flax import nnx

    return nnx.jit(project, static_argnums=2)


def state(step):
    return {"table": TABLE, "w": np.full(16, step, "float32"), "step": step}


def write_run(folder):
    with ckpt.Manager(folder, incremental=True) as manager:
        for step in STEPS:
            manager.save(step, state(step), metrics={"loss": 1 / step}, local={"seen": 32 * step})
        manager.add_metrics(1, {"eval": {"accuracy": 0.5}})
        manager.add_metrics(2, {"eval": {"accuracy": 0.25}})
        manager.add_metrics(2, {"eval": {"accuracy": 0.75}})
