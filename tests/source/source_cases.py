"""Programs as people write them. Each has `build()`, and `use(tree)` is a method or is given."""

HEADER = (
    "import dataclasses, enum, functools, typing\nimport equinox as eqx, jax, jax.numpy as jnp\n"
)

# Each module's `build()` gives something to call with the number 2.0.
ONE_MODULE = {
    "equinox": """
        OMEGA = 30.0  # from the paper
        WIDTH = 3
        SCALE = 2 * jnp.pi
        FREQUENCIES = 2.0 ** jnp.arange(WIDTH)
        def swish(x):
            return x * jax.nn.sigmoid(x)
        class Net(eqx.Module):
            w: jax.Array
            act: typing.Callable = eqx.field(static=True, default=swish)
            def __call__(self, x, width=WIDTH):
                return self.act(OMEGA * self.w * x * FREQUENCIES).sum() * SCALE + width
        def build(): return Net(jnp.array(0.01))
    """,
    "linen": """
        import flax.linen as nn
        INIT = nn.initializers.normal(0.5)
        class Block(nn.Module):
            width: int = 3
            @nn.compact
            def __call__(self, x):
                return nn.Dense(self.width, kernel_init=INIT)(x)
        Recomputed = nn.remat(Block)
        class Net(nn.Module):
            def setup(self):
                self.block = Recomputed()
            def __call__(self, x):
                return self.block(jnp.ones(2) * x).sum()
        def build():
            return functools.partial(Net().apply, Net().init(jax.random.key(0), 1.0))
    """,
    "nnx": """
        from flax import nnx
        class Count(nnx.Variable): pass
        class Net(nnx.Module):
            def __init__(self, rngs):
                self.linear, self.count = nnx.Linear(1, 1, rngs=rngs), Count(jnp.array(3))
            @nnx.jit
            def __call__(self, x):
                return self.linear(jnp.ones(1) * x).sum() + self.count[...]
        def build(): return Net(nnx.Rngs(0))
    """,
    "registered by calls": """
        class Box:
            def __init__(self, value): self.value = value
            def __call__(self, x): return sum(jax.tree.leaves(self)) * x
        def _flatten(box): return [box.value], None
        jax.tree_util.register_pytree_node(Box, _flatten, lambda _, children: Box(*children))
        @dataclasses.dataclass
        class A: value: float
        @dataclasses.dataclass
        class B: value: float
        for cls in (A, B):
            jax.tree_util.register_dataclass(cls)
        class C(Box):
            def tree_flatten(self): return [self.value], None
            tree_unflatten = classmethod(lambda cls, _, children: cls(*children))
        C = jax.tree_util.register_pytree_node_class(C)
        def build(): return Box([A(1.0), C(B(2.0))])
    """,
    "enums and named tuples": """
        import collections
        class Mode(enum.Enum):
            ADD = enum.auto()
            MULTIPLY = enum.auto()
            def apply(self, a, b): return a + b if self is Mode.ADD else a * b
        Pair = collections.namedtuple("Pair", "mode value")
        T = typing.TypeVar("T")
        Table = dict[str, T]
        class Step(typing.NamedTuple):
            pair: Pair
            extra: Table = None
            def __call__(self, x): return self.pair.mode.apply(self.pair.value, x)
        def build(): return Step(Pair(Mode.MULTIPLY, 4.0))
    """,
    "decorated functions": """
        def scaled(factor):
            def decorate(function):
                @functools.wraps(function)
                def wrapper(x): return factor * function(x)
                return wrapper
            return decorate
        @functools.lru_cache
        def table(n): return n + 1
        @scaled(3)
        def tripled(x): return x + table(2)
        def plain(x): return tripled(x) + 1
        plain = jax.jit(plain)
        @functools.singledispatch
        def size(x): return 0
        @size.register
        def _(x: float): return 5
        @(
            functools.partial(jax.jit, static_argnums=0)
        )
        def outer(x): return plain(x) + size(x)
        def build(): return outer
    """,
    "custom derivatives": """
        @jax.custom_vjp
        def clip(x): return x
        def forward(x): return clip(x), None
        clip.defvjp(forward, lambda _, g: (0.25 * g,))
        @jax.custom_jvp
        def step(x): return jnp.round(x)
        @step.defjvp
        def step_jvp(primals, tangents): return step(*primals), 3 * tangents[0]
        def slope(x): return jax.grad(lambda x: clip(step(x)))(x)
        def build(): return slope
    """,
    "a class in a function": """
        def build(scale=3.0, bias=1.0, width=2, password="dummy-secret"):
            import math
            from jax import nn
            def helper(x): return nn.relu(x) * scale
            class Base(eqx.Module):
                BIAS = bias
            @dataclasses.dataclass
            class Inner:
                value: float
                def outer(self): return Net
            jax.tree_util.register_dataclass(Inner)
            class Net(Base):
                inner: Inner
                size: int = eqx.field(static=True, default=width)
                def __call__(self, x):
                    text = '''two
            lines'''
                    assert self.inner.outer() is type(self)
                    return helper(x) * sum(jax.tree.leaves(self)) + self.BIAS + math.pi + len(text)
            print("dummy-secret", end="")
            return Net(Inner(2.0))
    """,
    "two classes of one function": """
        def make(scale, table):
            class Net(eqx.Module):
                inner: object = None
                def __call__(self, x):
                    return scale * (self.inner(x) if self.inner else x) + table.sum()
            return Net
        Global = make(7.0, jnp.ones(1))
        def build(): return make(2.0, jnp.ones(2))(make(3.0, jnp.ones(3))(Global()))
    """,
    "a class in a method": """
        class Factory:
            SECRET = "dummy-secret"
            def make(self, gain):
                class Net(eqx.Module):
                    def __call__(self, x): return gain * x
                return Net()
        def build(): return Factory().make(4.0)
    """,
    "nested functions": """
        OFFSET = 4.0
        LAMBDAS = [lambda x, k=k: f"{x}".count("0") * k for k in (1, 2)]
        def build(password="dummy-secret"):
            import math
            total = 0
            def count(x):
                nonlocal total
                total += 1
                return x * math.e + OFFSET
            def twice(x): return count(count(x)) + LAMBDAS[1](x)
            text = lambda x: twice(x) + len(f"{x}")
            return eqx.nn.Sequential([eqx.nn.Lambda(text), eqx.nn.Lambda(LAMBDAS[0])])
    """,
    "settings": """
        import argparse, ml_dtypes, threading, types
        args = argparse.Namespace(gain=2, model=types.SimpleNamespace(depth=3, key="dummy-secret"))
        args.token = "dummy-secret"
        CONFIG = {"act": jnp.tanh, "token": "dummy-secret", "sizes": {"a": 1, "b": "dummy-secret"}}
        RATE, TOKEN = 0.5, "dummy-secret"
        STEP = 1; PASSWORD = "dummy-secret"
        LOCK = threading.Lock()
        MISSING = object()
        @dataclasses.dataclass
        class Defaults:
            shift: float
            def total(self): return self.shift
        DEFAULTS = Defaults(args.gain * 2)
        def f(x, given=MISSING):
            with LOCK:
                y = CONFIG["act"](x) * args.gain + args.model.depth + CONFIG.get("absent", 3)
            return y + CONFIG["sizes"]["a"] + RATE + STEP + DEFAULTS.total() + (given is MISSING)
        def build(): return f
    """,
    "a registry": """
        REGISTRY = {}
        def register(function):
            REGISTRY[function.__name__] = function
            return function
        @register
        def double(x): return 2 * x
        def halve(x): return x / 2
        REGISTRY["half"] = halve
        TABLE = {"sine": jnp.sin, "square": lambda x: x * x}
        def f(x): return sum(g(x) for g in [*REGISTRY.values(), *TABLE.values()])
        def build(): return f
    """,
    "registries of other kinds": """
        class Registry:
            def __init__(self, name): self.items = {}
            def add(self, function): return self.items.setdefault(function.__name__, function)
        ACTIVATIONS = Registry("activations")
        @ACTIVATIONS.add
        def double(x): return 2 * x
        class Base:
            KINDS = {}
            def __init_subclass__(cls): Base.KINDS[cls.__name__] = cls
        class Kind(Base):
            def __call__(self, x): return x + 1
        def f(x): return Base.KINDS["Kind"]()(ACTIVATIONS.items["double"](x))
        def build(): return f
    """,
    "libraries' objects as globals": """
        import flax.linen as nn
        ENCODER = eqx.nn.MLP("scalar", "scalar", 3, 1, key=jax.random.key(0))
        SHIFT = eqx.nn.Lambda(lambda x: x + OFFSET)
        OFFSET = 2.0
        def make(k): return jax.jit(lambda x: x * k)
        SCALED = make(3)
        class Jitted(nn.Module):
            @nn.jit
            def __call__(self, x): return x * 2
        def build(settings={"gain": 2, "token": "dummy-secret"}):
            class Net:
                def __call__(self, x):
                    return Jitted().apply({}, SCALED(SHIFT(ENCODER(x)))) * settings["gain"]
            Net()(1.0)
            return Net()
    """,
    "globals that the program sets": """
        SCALE = 1.0
        ACT = jnp.sin
        HISTORY = []
        def f(x): return ACT(x) * SCALE + len(HISTORY)
        def build():
            global SCALE, ACT
            SCALE, ACT = 5.0, jnp.cos
            HISTORY.append(jnp.ones(2))
            return f
    """,
    "branches and second definitions": """
        try:
            from absent_library import relu
        except ImportError:
            from jax.nn import relu
        if 1 + 1 == 2:
            def g(x): return x + 1
            h = jnp.sin
        else:
            def g(x): return x - 1
            h = jnp.cos
        WIDTH = 2
        def first(x, width=WIDTH): return x * width
        WIDTH = 5
        class Net(eqx.Module):
            def __call__(self, x): return first(g(h(relu(x)))) + WIDTH
        class Net(Net):
            def __call__(self, x): return super().__call__(x) * 2
        Net.extra = lambda self: 1
        def build(): return Net()
    """,
    "a codec and a history": """
        import pyjaxckpt as ckpt
        @ckpt.formerly("lab:Old", fields={"a": "value"})
        class Handle:
            def __init__(self, value): self.value = value
            def __call__(self, x): return self.value * x
        ckpt.register(Handle, to_state=lambda h: h.value, from_state=lambda v, _: Handle(v))
        def build(): return Handle(3.0)
    """,
    "a default that is compared by identity": """
        @dataclasses.dataclass(frozen=True)
        class Options:
            gain: float
        class Net(eqx.Module):
            options: Options = eqx.field(static=True)
            USUAL = Options(2.0)
            def __call__(self, x): return x * (self.options is self.USUAL)
        def build(): return Net(Net.USUAL)
    """,
}

# The first module is the one with `build()`.
PACKAGES = {
    "relative imports": {
        "lab.models.net": """
            from __future__ import annotations
            from typing import TYPE_CHECKING, ClassVar
            import equinox as eqx
            from . import layers
            from .. import BETA
            from ..utils.maths import double as twice, unused
            if TYPE_CHECKING:
                from absent_library import Thing
            class Net(eqx.Module):
                block: layers.Block
                GAIN: ClassVar[float] = 3.0
                def __call__(self, x: Thing) -> Later:
                    from ..utils.late import shift
                    return twice(self.block(x)) * BETA * self.GAIN + shift(x)
            class Later: pass
            def build(): return Net(layers.Block(2.0))
        """,
        "lab.__init__": "from .settings import BETA\nTOKEN = 'dummy-secret'",
        "lab.settings": "BETA = 1.5\nTOKEN = 'dummy-secret'",
        "lab.models.__init__": "",
        "lab.models.layers": """
            import equinox as eqx
            import lab.utils.maths
            from lab.utils.maths import *
            class Block(eqx.Module):
                w: float
                def __call__(self, x): return lab.utils.maths.double(x) * self.w + double(1)
        """,
        "lab.utils.maths": "def double(x): return 2 * x\ndef unused(): return 'dummy-secret'",
        "lab.utils.late": "def shift(x): return x + 1\nTOKEN = 'dummy-secret'",
    },
    "a cycle of imports, and a module as a table": {
        "entry": """
            import activations, ring
            class Net:
                def __init__(self, name): self.name = name
                def __call__(self, x): return getattr(activations, self.name)(ring.back(x))
            def forth(x): return x + 1
            def build(): return Net("cube")
        """,
        "ring": "import entry\ndef back(x): return entry.forth(x)",
        "activations": "def cube(x): return x**3\ndef square(x): return x**2",
    },
    "a package that imports its own modules": {
        "tools.net": "import tools\nfrom . import ops\ndef f(x): return ops.g(tools.ops.g(x))\n"
        "def build(): return f",
        "tools.__init__": "from . import ops",
        "tools.ops": "def g(x): return x + 1",
    },
    "a class that another module registers": {
        "entry": """
            import jax, nodes, registration
            def build(): return nodes.Box(3.0)
        """,
        "nodes": """
            import jax
            class Box:
                def __init__(self, value): self.value = value
                def __call__(self, x): return jax.tree.leaves(self)[0] * x
        """,
        "registration": """
            import jax
            from nodes import Box
            jax.tree_util.register_pytree_node(Box, lambda b: ([b.value], 0), lambda _, c: Box(*c))
        """,
    },
}

REFUSED = {
    "calls globals": """
        def g(x): return x
        def f(x): return globals()["g"](x)
        def build(): return f
    """,
    "calls __subclasses__": """
        class Base: pass
        def f(x): return Base.__subclasses__()
        def build(): return f
    """,
    "it reads flags.FLAGS.rate": """
        from absl import flags
        values = flags.FLAGS
        if "rate" not in values: flags.DEFINE_float("rate", 0.5, "")
        values.mark_as_parsed()
        def f(x): return flags.FLAGS.rate
        def build(): return f
    """,
    "lab:LOG, which cannot be stored": """
        import os
        LOG = open(os.devnull, "w"); LOG.close()
        def f(x): return LOG.closed
        def build(): return f
    """,
    "lab:Net.__call__ is not what its text makes": """
        class Net:
            def __call__(self, x): return x
        def build():
            Net.__call__ = lambda self, x: -x
            return Net()
    """,
    "lab:Box is registered by a statement that was not found": """
        class Box: pass
        def build():
            jax.tree_util.register_pytree_node(Box, lambda b: ([], 0), lambda *_: Box())
            return Box()
    """,
    "made from the variable n": """
        def build(n=2):
            class Net:
                WIDTH = 2 * n
            return Net()
    """,
}
