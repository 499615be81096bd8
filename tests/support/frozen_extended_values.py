"""What tests/frozen/format-1-extended holds. Those files name this module: keep it in place."""

import dataclasses
import functools
import logging
import operator
import re
import weakref

import jax
import numpy as np

RATE = 3


class ByName:
    """Its state leaves out an attribute, which `__setstate__` works out again."""

    def __init__(self, size):
        self.size, self.squares = size, [i * i for i in range(size)]

    def __getstate__(self):
        return {"size": self.size}

    def __setstate__(self, state):
        self.__init__(state["size"])


class Versioned:
    """Its state has a shape of its own."""

    def __init__(self, weight):
        self.weight = weight

    def __getstate__(self):
        return 2, {"w": self.weight}

    def __setstate__(self, state):
        self.version, self.weight = state[0], state[1]["w"]


@dataclasses.dataclass
class Options:
    depth: int


class Net:
    DEFAULT = Options(4)

    def act(self, x):
        return x


class Sized:
    @classmethod
    @functools.cache
    def __class_getitem__(cls, size):
        return type(f"Sized{size}", (cls,), {"size": size})


class Tagged(np.ndarray):
    pass


def make_counter():
    count = 0

    def advance():
        nonlocal count
        count += RATE

    return advance, lambda: count


def objects():
    net = Net()
    net.act = abs
    return {
        "by_name": ByName(3),
        "versioned": Versioned(np.arange(3.0)),
        "default": Net.DEFAULT,
        "overriding": net,
        "derived": Sized[5](),
        "counter": make_counter(),
    }


def codecs():
    target = Options(1)
    tagged = np.arange(2).view(Tagged)
    tagged.unit = "m"
    return {
        "pattern": re.compile("a+", re.IGNORECASE),
        "logger": logging.getLogger("frozen.values"),
        "attrgetter": operator.attrgetter("depth"),
        "cached": functools.lru_cache(8)(abs),
        "target": target,
        "weak": weakref.ref(target),
        "float0": np.zeros((2, 3), jax.dtypes.float0),
        "masked": np.ma.array([1.0, 2.0], mask=[False, True], fill_value=-1.0),
        "tagged": tagged,
    }


def frame():
    import pandas as pd

    columns = {
        "loss": [0.5, 0.25],
        "split": pd.Categorical.from_codes([1, 0], [10, 20]),
        "count": pd.array([1, None], "Int32"),
    }
    index = pd.date_range("2020-01-02", periods=2, unit="s", tz="UTC")
    return pd.DataFrame(columns, index).set_axis(pd.Index(list(columns), dtype=object), axis=1)


def lifted():
    import flax.linen as nn

    return nn.remat(nn.Dense)(2, use_bias=False)
