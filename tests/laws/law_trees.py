"""Generates trees of ordinary parts and a few unusual ones, from a seed."""

import dataclasses
import datetime
import functools
import itertools
import random

import jax
import numpy as np
import pandas as pd
from flax import nnx
from law_classes import (
    HOLDERS,
    LINKS,
    Coded,
    Deriving,
    Layer,
    Linked,
    Node,
    Plain,
    Reducing,
    Tupled,
    closure_over,
    identity,
)

FLOAT_KINDS = ("float32", "bfloat16")
ARRAY_KINDS = (*FLOAT_KINDS, "float32", "int32", "numpy", "scalar", "key")
ODD_KEYS = [("x.y", "x/z"), ("value", "w"), (0, 1), ("0", "1"), ((0, 1), (1, 0))]


@dataclasses.dataclass(frozen=True)
class Values:
    """What may differ between two builds of one tree. None of it changes a path or a class."""

    floats: int = 0  # added to floating arrays
    others: int = 0  # added to all other arrays
    scalars: int = 0  # added to Python values
    reordered: bool = False  # dictionaries and tables are filled backwards
    alike: bool = False  # one array serves everywhere, as after an initialiser of zeros


class Builder:
    def __init__(self, seed, values):
        self.random = random.Random(seed)
        self.values = values
        self.count = 0
        self.made = {}

    def number(self, offset):
        if self.values.alike:
            return offset
        self.count += 1
        # Small enough for bfloat16, and far enough apart that no offset gives a neighbour.
        return self.count * 4 % 120 + offset

    def new_array(self, kind, shape):
        is_floating = kind not in ("int32", "key")
        value = self.number(self.values.floats if is_floating else self.values.others)
        if kind == "key":
            return jax.random.wrap_key_data(np.uint32([0, value]))
        if kind == "numpy":
            return np.full(shape or 1, value, "float32")
        if kind == "scalar":
            return np.float32(value)
        return jax.device_put(np.full(shape, value, kind))

    def array(self, kind, shape):
        array = self.new_array(kind, shape)
        # NumPy arrays are mutable, so to share one would change the tree's meaning.
        if self.values.alike and kind != "numpy":
            return self.made.setdefault((kind, shape), array)
        return array

    def any_array(self, kinds):
        kind = self.random.choice(kinds)
        shape = self.random.choice([(), (2,), (2, 3)])
        return self.array(kind, shape)

    def weight(self):
        return self.array("float32", (2,))

    def mapping(self, keys, values):
        items = list(zip(keys, values))
        return dict(reversed(items) if self.values.reordered else items)

    def holder(self, a, b):
        kind = self.random.choice([*HOLDERS, Layer, Node, dict, dict, list, tuple])
        if kind is dict:
            return self.mapping("ab", (a, b))
        if kind in (list, tuple):
            return kind([a, b])
        return kind(a, b)

    def ordinary(self, depth):
        if depth and self.random.random() < 0.75:
            return self.holder(self.ordinary(depth - 1), self.ordinary(depth - 1))
        kind = self.random.choice(["array"] * 4 + ["param"] * 2 + [int, float, str, None])
        if kind == "array":
            return self.any_array(ARRAY_KINDS)
        if kind == "param":
            return nnx.Param(self.any_array(FLOAT_KINDS))
        if kind is None:
            return None
        return kind(self.number(self.values.scalars))

    def tree(self, unusual):
        body = self.ordinary(3)
        for name in unusual:
            part = UNUSUAL[name](self)
            parts = [body, self.holder(part, self.ordinary(1))]
            self.random.shuffle(parts)
            body = self.holder(*parts)
        return {"first": self.weight(), "body": body}


def linked(link, build):
    return Linked(build.weight(), link)


def tied_array(build):
    shared = build.weight()
    return build.holder(shared, shared)


def tied_object(build):
    shared = build.holder(build.weight(), build.ordinary(1))
    return build.holder(shared, shared)


def twelve_uses(build):
    return [build.holder(build.weight(), build.ordinary(1))] * 12


def cycle(build):
    parent = Plain(build.weight(), None)
    parent.b = Plain(build.weight(), parent)
    return parent


def keyed(build, keys):
    return build.mapping(keys, [build.weight() for _ in keys])


def table(build):
    columns = [build.array("numpy", (2,)) for _ in "ab"]
    return pd.DataFrame(build.mapping("ab", columns))


def whole_values(build):
    offset = build.values.scalars
    return [{build.number(offset)}, datetime.date(2000 + offset, 1, 1)]


def loader_state(build):
    """A position in a list, a counter and a bound lookup, as a data loader keeps them."""
    offset = build.values.scalars
    position = iter([build.number(offset), build.number(offset)])
    next(position)
    return [position, itertools.count(build.number(offset)), {"a": 1}.get]


UNUSUAL = {
    **{name: functools.partial(linked, link) for name, link in LINKS.items()},
    "tied array": tied_array,
    "tied object": tied_object,
    "twelve uses": twelve_uses,
    "cycle": cycle,
    "closure over array": lambda build: closure_over(build.weight()),
    "partial over array": lambda build: functools.partial(identity, build.weight()),
    "derived state": lambda build: Deriving(build.weight()),
    "tuple state": lambda build: Tupled(build.weight(), build.weight()),
    "numpy keys": lambda build: keyed(build, np.arange(2)),
    "odd keys": lambda build: keyed(build, build.random.choice(ODD_KEYS)),
    "float64": lambda build: np.arange(20.0) + build.number(build.values.floats),
    "text array": lambda build: np.array([f"{build.number(build.values.others):03}"]),
    "table": table,
    "codec": lambda build: Coded(build.weight()),
    "whole values": whole_values,
    "loader state": loader_state,
    "own reduction": lambda build: Reducing(build.weight()),
}


@dataclasses.dataclass(frozen=True)
class Recipe:
    seed: int
    unusual: tuple[str, ...]

    def build(self, values):
        return Builder(self.seed, values).tree(self.unusual)

    def __str__(self):
        return f"{self.seed} {' + '.join(self.unusual) or 'ordinary'}"


def recipes(seed, count):
    """Yield in turn: no unusual part, each one alone, and then as many mixtures."""
    alone = [(), *((name,) for name in UNUSUAL)]
    for number in range(count):
        own_seed = seed * 1_000_000 + number
        turn = number % (2 * len(alone))
        if turn < len(alone):
            yield Recipe(own_seed, alone[turn])
        else:
            mixture = random.Random(own_seed).sample(list(UNUSUAL), 2 + number % 2)
            yield Recipe(own_seed, tuple(mixture))
