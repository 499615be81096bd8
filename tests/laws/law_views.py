"""The oracle: what a tree holds and what a pattern means, found with nothing of pyjaxckpt."""

import collections
import copy
import fnmatch
import re
import types
import weakref

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
from flax import nnx
from law_classes import (
    HOLDERS,
    After,
    Block,
    Coded,
    Deriving,
    Jitted,
    Layer,
    Linked,
    Node,
    Plain,
    Reducing,
    Slotted,
    Stack,
    Tupled,
)

BOXES = (nnx.Variable, nn.Partitioned)
MUTABLE = (Plain, Slotted, Node, Linked, nnx.Variable, np.ndarray)
CALL = ("call",)


def is_array(value):
    return isinstance(value, jax.Array | np.ndarray | np.generic)


def on_host(array):
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array)


def parts_of(value):
    """Map each step that leads out of the value to what is there."""
    if isinstance(value, nnx.Variable):
        return {"value": value.get_value()}
    if isinstance(value, nn.Partitioned):
        return {"value": value.value}
    if isinstance(value, pd.DataFrame):
        return {("column", name): value[name].to_numpy() for name in value}
    if isinstance(value, HOLDERS):
        return {"a": value.a, "b": value.b}
    if isinstance(value, Block):
        return {"w": value.w, "b": value.b}
    if isinstance(value, Stack):
        return {"embed": value.embed, "h": value.h}
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | nnx.List):
        return dict(enumerate(value))
    if isinstance(value, Deriving | Tupled | Linked | Coded | Jitted | After | Reducing):
        return vars(value)
    # A callable is judged by its result, which shows whose weights it leads to.
    if isinstance(value, weakref.ref):
        return {CALL: getattr(value(), "w", "dead")}
    if isinstance(value, types.BuiltinMethodType):
        return {CALL: value("a")}
    if callable(value):
        return {CALL: value()}
    return {}


def walk(value, path=(), above=()):
    """Yield every path with its value. A shared object is entered each time, and a cycle once."""
    yield path, value
    if id(value) in above:
        return
    for step, child in parts_of(value).items():
        yield from walk(child, (*path, step), (*above, id(value)))


def shown(value):
    """Describe the value without its parts, in a form that `==` can compare."""
    if is_array(value):
        kind = "jax" if isinstance(value, jax.Array) else type(value).__name__
        return kind, str(value.dtype), on_host(value).tolist()
    if isinstance(value, Node):
        # NNX records which attributes are children, and that must survive too.
        children, _ = jax.tree_util.default_registry.flatten_one_level(value)
        return "Node", len(children)
    if isinstance(value, Layer):
        return "Layer", shown(value.size)
    if isinstance(value, dict):
        # Keys of different types can be equal, as 1 and np.int64(1) are.
        return "dict", sorted(map(repr, value))
    if isinstance(value, nn.Partitioned):
        return "Partitioned", value.names
    if isinstance(value, type(iter([]))):
        return "iterator", list(copy.copy(value))
    if parts_of(value):
        return type(value).__name__
    return repr(value)


def view(tree):
    return {path: shown(value) for path, value in walk(tree)}


def is_simple(path):
    """Return whether the path is one of stored names and indices, which a user could write."""
    return all(type(step) in (str, int) for step in path) and "derived" not in path


def sharing(tree):
    """Return the groups of paths that lead to one mutable object."""
    # The list keeps each value alive, so that no id is used twice.
    found = list(walk(tree))
    groups = collections.defaultdict(set)
    for path, value in found:
        if isinstance(value, MUTABLE) and is_simple(path):
            groups[id(value)].add(path)
    return {frozenset(group) for group in groups.values() if len(group) > 1}


def assert_views_equal(got, expected):
    """Name the first path that differs, which pytest's own report would bury."""
    for path in [*expected, *got]:
        assert got.get(path) == expected.get(path), (
            f"at {path}: expected {expected.get(path)}, got {got.get(path)}"
        )


def assert_same(got, expected):
    assert_views_equal(view(got), view(expected))
    assert sharing(got) == sharing(expected), "other objects are shared"


def steps_of(spelling):
    """Split a name, a pattern or a tuple of keys into steps, and drop the step into a box."""
    keys = spelling if isinstance(spelling, tuple) else (spelling,)
    steps = [step for key in keys for step in re.split("[./]", str(key))]
    return steps[:-1] if steps[-1:] == ["value"] else steps


def name_of(spelling):
    return ".".join(steps_of(spelling))


def covers(pattern, name):
    """Return whether the pattern matches the name, or something that the name is inside."""

    def match(wanted, steps):
        if not wanted:
            return True
        if wanted[0] == "**":
            return any(match(wanted[1:], steps[start:]) for start in range(len(steps) + 1))
        if not steps or not fnmatch.fnmatchcase(steps[0], wanted[0]):
            return False
        return match(wanted[1:], steps[1:])

    return match(steps_of(pattern), steps_of(name))


def mark_of(array):
    return on_host(array).flat[-1].item()


def marks_in(tree):
    return {mark_of(value) for _, value in walk(tree) if is_array(value)}


def marks_by_name(tree):
    """Map every name of every array that has one to the array's mark."""
    found = [(path, value) for path, value in walk(tree) if is_array(value)]
    return {name_of(path): mark_of(array) for path, array in found if is_simple(path)}


def as_dictionaries(tree):
    """Return the tree as Flax's state dictionaries have it: text keys, and NumPy arrays."""
    if is_array(tree):
        return np.array(tree)
    return {str(step): as_dictionaries(child) for step, child in parts_of(tree).items()}
