"""The trees of the agreement table.

Each has the weights `embed.w` and `h.N.w`, with a `b` beside each. A weight is filled with a
number of its own, its *mark*, so a test can tell which array it got whatever the name.
"""

import datetime
import functools
import itertools

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
from law_classes import Block, Jitted, Layer, Site, Stack

# float16 cannot hold these, so a cast that should not happen changes them.
INEXACT = (np.float32(0.1), np.float32(0.3))


class Source:
    """Hands out the marks 4, 8, 12 and so on, each plus `offset`."""

    def __init__(self, offset, dtype, reordered):
        self.marks = itertools.count(4 + offset, 4)
        self.offset = offset
        self.dtype = dtype
        self.reordered = reordered

    def weight(self):
        return jax.device_put(np.full(2, next(self.marks), self.dtype))

    def block(self):
        return {"w": self.weight(), "b": self.weight()}

    def mapping(self, items):
        items = list(items)
        return dict(reversed(items) if self.reordered else items)


def nested(source):
    return {"embed": source.block(), "h": [source.block(), source.block()]}


def flat_keys(source):
    blocks = ("embed", "h.0", "h.1")
    return {f"{block}.{name}": source.weight() for block in blocks for name in "wb"}


def slash_keys(source):
    """As Haiku has them."""
    return {block: source.block() for block in ("embed", "h/0", "h/1")}


def nnx_boxes(source):
    embed, *layers = (Block(**source.block()) for _ in range(3))
    return Stack(embed, layers)


def linen_boxes(source):
    return jax.tree.map(lambda array: nn.Partitioned(array, names=("data",)), nested(source))


def tied_arrays(source):
    tree = nested(source)
    # `embed` comes first, so `h.0.w` is the name that a file only notes.
    tree["h"][0]["w"] = tree["embed"]["w"]
    return tree


def shared_block(source):
    return {"embed": source.block(), "h": [source.block()] * 12}


def table(source):
    columns = [(name, np.full(2, next(source.marks), "float32")) for name in "xy"]
    return pd.DataFrame(source.mapping(columns))


def keyed(keys, source):
    return source.mapping((key, source.weight()) for key in keys)


def static_scalar(source):
    return Layer(source.weight(), source.weight(), size=INEXACT[0])


def random_key(source):
    # Keys are not averaged, so the mean of the offsets 0 and 2 must have the key of the last.
    return jax.random.key(1001 if source.offset else 1000)


def with_part(make_part, source):
    return nested(source) | {"part": make_part(source)}


# These differ in how a weight is named.
NAMINGS = {
    "nested": nested,
    "flat keys": flat_keys,
    "slash keys": slash_keys,
    "nnx boxes": nnx_boxes,
    "linen boxes": linen_boxes,
    "tied arrays": tied_arrays,
    "shared block": shared_block,
}
# These stand beside the weights of `nested`.
PARTS = {
    "table": table,
    "numpy keys": functools.partial(keyed, INEXACT),
    "date keys": functools.partial(keyed, [datetime.date(2000, 1, day) for day in (1, 2)]),
    "dataclass keys": functools.partial(keyed, [Site(0), Site(1)]),
    "static scalar": static_scalar,
    "random key": random_key,
    "jitted method": lambda source: Jitted(source.weight()),
}
MODELS = NAMINGS | {name: functools.partial(with_part, make) for name, make in PARTS.items()}


def build(model, offset=0, dtype="float32", reordered=False):
    return MODELS[model](Source(offset, dtype, reordered))
