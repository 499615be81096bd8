"""The classes that the laws' trees are made of. The tests trust this module by its name."""

import collections
import dataclasses
import functools
import weakref

import equinox as eqx
import jax
from flax import nnx

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: object
    b: object


class Layer(eqx.Module):
    a: object
    b: object
    size: object = eqx.field(static=True, default=3)


class Node(nnx.Module):
    def __init__(self, a, b):
        self.a = nnx.data(a)
        self.b = nnx.data(b)
        self.size = 3


class Plain:
    def __init__(self, a, b):
        self.a = a
        self.b = b


class Slotted:
    __slots__ = ("a", "b")
    __init__ = Plain.__init__


@jax.tree_util.register_pytree_node_class
class Registered:
    __init__ = Plain.__init__

    def tree_flatten(self):
        return (self.a, self.b), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


# Each of these holds two values of any kind, as `a` and `b`.
HOLDERS = (Pair, Record, Layer, Node, Plain, Slotted, Registered)


class Deriving:
    """Its state is a dictionary, from which it computes a further array."""

    def __init__(self, w):
        self.w = w
        self.derived = w * 2

    def __getstate__(self):
        return {"w": self.w}

    def __setstate__(self, state):
        self.__init__(state["w"])


class Tupled:
    """Its state is a tuple, in another order than its attributes."""

    def __init__(self, v, w):
        self.v = v
        self.w = w
        self.scratch = "unsaved"

    def __getstate__(self):
        return self.w, self.v

    def __setstate__(self, state):
        self.__init__(state[1], state[0])


class Linked:
    """It has a callable that leads back to itself."""

    def __init__(self, w, link):
        self.w = w
        self.derived = link(self)

    def read(self):
        return self.w


LINKS = {
    "bound method": lambda owner: owner.read,
    "closure over self": lambda owner: lambda: owner.w,
    "partial": lambda owner: functools.partial(Linked.read, owner),
    "weak reference": weakref.ref,
}


def closure_over(array):
    return lambda: array


def identity(value):
    return value


class Jitted:
    """Its compiled method keeps the weight that it was first called with."""

    def __init__(self, w):
        self.w = w
        self.step = jax.jit(self.step)

    def step(self):
        return self.w


class Coded:
    """The tests give it a codec."""

    def __init__(self, w):
        self.w = w


class Block(nnx.Module):
    def __init__(self, w, b):
        self.w = nnx.Param(w)
        self.b = nnx.Param(b)


class Stack(nnx.Module):
    def __init__(self, embed, h):
        self.embed = embed
        self.h = nnx.List(h)


@dataclasses.dataclass(frozen=True)
class Site:
    """A dictionary key that has no text form."""

    number: int


@dataclasses.dataclass
class Before:
    kernel: object
    variance: float


@dataclasses.dataclass
class After:
    """What `Before` became: one field has another name, and one has another meaning."""

    w: object
    scale: float


class Reducing:
    """It says how it is rebuilt, and its attributes say the same."""

    def __init__(self, w):
        self.w = w

    def __reduce__(self):
        return Reducing, (self.w,)
