"""An object of a generated class is refused or comes back equal, and is unchanged by the save."""

import random
import textwrap

import numpy as np
import pytest
from support.crafted import MarkedModules

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

CLASSES_PER_SEED = 40
PRELUDE = """
import collections, functools, threading, weakref
import jax
import numpy as np

class Renamed:
    def __get__(self, obj, cls=None):
        return self if obj is None else obj._b
    def __set__(self, obj, value):
        obj._b = value

class Outside:
    def __init__(self):
        self.values = weakref.WeakKeyDictionary()
    def __get__(self, obj, cls=None):
        return self if obj is None else self.values[obj]
    def __set__(self, obj, value):
        self.values[obj] = value
"""
# Every class has `a` and `b`, which are its state, and `helper`, which it can make again.
BODY = """
def __init__(self, a=0, b=0):
    self.a, self.b, self.helper = a, b, {helper}
"""
DESCRIPTORS = {
    "plain": "",
    "renamed": "b = Renamed()",
    "outside": "b = Outside()",
    "property": "b = property(lambda s: s._b, lambda s, value: setattr(s, '_b', value))",
}
HOOKS = {
    "none": "",
    "dict": """
        def __getstate__(self): return {"a": self.a, "b": self.b}
        def __setstate__(self, state): self.__init__(**state)
    """,
    "tuple": """
        def __getstate__(self): return self.b, self.a
        def __setstate__(self, state): self.__init__(*state[::-1])
    """,
    "nested": """
        def __getstate__(self): return 1, {"b": [self.a], "a": (self.b,)}
        def __setstate__(self, state): self.__init__(*state[1]["b"], *state[1]["a"])
    """,
    "careless": """
        def __getstate__(self):
            del self.helper
            return [self.a, self.b]
        def __setstate__(self, state): self.__init__(*state)
    """,
}
MIXINS = [
    "",
    "def __eq__(self, other): return type(other) is type(self)\ndef __hash__(self): return 0",
    "def __call__(self): return self.a",
]
NODE = """
def tree_flatten(self): return (self.a,), None
@classmethod
def tree_unflatten(cls, aux, children): return cls(*children)
"""
VALUES = [0, 1, None, True, 2.5, "text", (1, "b"), [1, [2]], {"k": 3}, b"raw"]


def class_source(rng, name):
    descriptor = rng.choice(list(DESCRIPTORS))
    slots = ("a", "b" if descriptor == "plain" else "_b", "helper", "__weakref__")
    layout = rng.choice(["", f"__slots__ = {slots}", "__slots__ = 'a', '__dict__', '__weakref__'"])
    is_node = rng.random() < 0.4
    parts = [
        layout,
        BODY.format(helper=rng.choice(["None", "{}", "[1]", "threading.Lock()"])),
        DESCRIPTORS[descriptor],
        textwrap.dedent(rng.choice(list(HOOKS.values()))),
        # A table of weak keys would take equal instances for one.
        rng.choice(MIXINS) if descriptor != "outside" else "",
        NODE if is_node else "",
    ]
    decorator = "@jax.tree_util.register_pytree_node_class\n" if is_node else ""
    body = textwrap.indent("\n".join(parts), "    ")
    return f"{decorator}class {name}:\n{body}\nthe_{name} = {name}()\n"


def random_value(rng):
    array = np.full(2, rng.randrange(100), rng.choice(["f4", "i2"]))
    return rng.choice([array, {"w": array}, rng.choice(VALUES), rng.choice(VALUES)])


def observe(obj):
    """A text, which tells True from 1 and one dtype from another."""
    return repr((type(obj).__name__, obj.a, obj.b, type(obj.helper)))


def identities(obj):
    return [id(obj.a), id(obj.b), id(obj.helper), list(getattr(obj, "__dict__", ()))]


@pytest.mark.parametrize("installed", [False, True], ids=["own", "installed"])
@pytest.mark.parametrize("seed", range(4))
def test_objects_are_refused_or_come_back_equal(seed, installed, tmp_path):
    rng, package = random.Random(seed), f"generated_{seed}_{installed}"
    sources = {f"C{i}": class_source(rng, f"C{i}") for i in range(CLASSES_PER_SEED)}
    saved = 0
    with MarkedModules(tmp_path) as modules:
        module = modules.load(package, PRELUDE + "".join(sources.values()), installed=installed)
        for name, source in sources.items():
            is_global = rng.random() < 0.5
            live = getattr(module, f"the_{name}") if is_global else getattr(module, name)()
            live.a, live.b = random_value(rng), random_value(rng)
            expected, held = observe(live), identities(live)
            try:
                data = ckpt.dumps(live)
            except ckpt.UnsupportedError:
                data = None
            assert (observe(live), identities(live)) == (expected, held), source
            if data is None:
                continue
            saved += 1
            assert observe(ckpt.loads(data, trust=[package])) == expected, source
            # A new run finds the global as its module made it, and must leave it so.
            live.__init__()
            untrained = observe(live)
            assert observe(ckpt.loads(data, trust=[package])) == expected, source
            assert observe(live) == untrained, source
    assert saved >= 0.75 * CLASSES_PER_SEED
