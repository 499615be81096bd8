"""The program's own code needs no trust if it only computes, and needs it for anything else."""

import dataclasses
import operator
import pathlib
import textwrap
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from flax import nnx
from support.crafted import (
    EVENTS,
    MarkedModules,
    attr,
    codec,
    craft,
    expression,
    instance,
    name,
    var,
)
from support.trips import trip

import pyjaxckpt as ckpt

PRELUDE = """
import dataclasses, enum, functools, math, os, pathlib, optax
import equinox as eqx, flax.linen as nn, jax, jax.numpy as jnp, numpy as np

SCALE = 2.0
TABLE = {"tanh": jnp.tanh}
SEEN = []

def double(x):
    return SCALE * x

def mark(x):
    EVENTS.append("call")
    return x
"""
COMPUTING = {
    "arithmetic": "def f(x): return x * jax.nn.sigmoid(x) + math.pi",
    "a helper": "def f(x): return double(x)",
    "a table": "def f(x): return TABLE['tanh'](x)",
    "methods of arrays": "def f(x): return x.reshape(-1).at[0].add(1.0).sum(axis=0)",
    "a loop and a list": """
        def f(x):
            out = []
            for i in range(3):
                out.append(x * i)
            return sum(out)""",
    "an error": """
        def f(x):
            if x.ndim > 3:
                raise ValueError(f"{x.shape} of {type(x).__name__}")
            return x""",
    "under jit": "@functools.partial(jax.jit, static_argnums=())\ndef f(x): return double(x)",
    "a closure": """
        def make(k):
            def f(x):
                y = x * k
                return y
            return f
        f = make(3)""",
    "recursion": "def f(x, n=2): return f(x, n - 1) * 2 if n else x",
    "limits of a dtype": "def f(x): return x + jnp.finfo(x.dtype).eps",
    "a test of a class": "def f(x): return x + (isinstance(x, np.ndarray) or type(x) is int)",
    "a global list": "SIZES = [1, 2]\ndef f(x): return x * sum(SIZES) + SIZES[0] + len(SIZES)",
    "a global array": """
        MEAN = np.ones(3)
        def f(x): return (x - MEAN) / jnp.asarray(MEAN[:, None].T[0]) + MEAN.sum() + MEAN.size""",
    "a new array": "def f(x):\n    out = np.zeros(3)\n    out[0] = 1\n    return x + out",
    "a rule for its own function": """
        def f(x):
            @functools.partial(jax.custom_jvp, nondiff_argnums=())
            @functools.wraps(double)
            def g(y: jax.Array) -> jax.Array: return y
            g.defjvp(lambda p, t: (p[0], t[0]))
            return g(x)""",
    "a list of its object's": """
        class History:
            def __init__(self): self.seen = []
            def __call__(self, x):
                self.seen.append(x)
                return x
        f = History()""",
    "its own keywords": "def f(x, **options): return x.sum(options.pop('axis', -1))",
    "a module with setup": """
        class Net(nn.Module):
            def setup(self): self.dense = nn.Dense(2)
            def __call__(self, x): return self.dense(x)
        def f(x): return Net().apply(Net().init(jax.random.key(0), x), x)""",
    "a method that changes its object": """
        class Counter:
            def __init__(self): self.calls = 0
            def step(self, x):
                self.calls += 1
                return x
        f = Counter().step""",
    "a plain class": """
        class Scaler:
            def __init__(self, k): self.k = k
            def scaled(self, x): return self.k * x
            def __call__(self, x): return self.scaled(x)
        f = Scaler(3.0)""",
    "a method of a dataclass": """
        @dataclasses.dataclass
        class Config:
            k: float
            def scaled(self, x): return self.k * x
            def save(self): mark(self)
        f = Config(3.0).scaled""",
}
TRACKER = """
        @dataclasses.dataclass
        class Run:
            path: str
            def init(self, params): mark(self.path)
            def save(self): mark(self.path)
        """
# Each with words from the reason that the error gives.
NOT_COMPUTING = {
    "a helper with effects": ("def f(x): return mark(x)", "EVENTS"),
    "a global that changes": ("def f(x): SEEN.append(x)", "changes SEEN"),
    "an assignment to a global": ("def f(x):\n    global SCALE\n    SCALE = x", "a global"),
    "a change to an argument": ("def f(x): x.rate = 1", "changes x"),
    "a file": ("def f(x): return open(x)", "uses open"),
    "a path": ("def f(x): return pathlib.Path(x)", "pathlib.Path"),
    "a library's files": ("def f(x): return np.load(x)", "np.load"),
    "the environment": ("def f(x): return os.environ[x]", "os.environ"),
    "printing": ("def f(x): print(x)", "uses print"),
    "a callback": ("def f(x): jax.debug.callback(double, x)", "jax.debug.callback"),
    "a computed attribute": ("def f(x, n): return getattr(x, n)", "uses getattr"),
    "a special attribute": ("def f(x): return x.__class__", ".__class__"),
    "a format": ("def f(x, y): return x.format(y)", ".format"),
    "an unknown method": ("def f(x): return x.unlink()", ".unlink"),
    "a module as a value": ("def f(x): return jnp", "uses jnp"),
    "an import": ("def f(x):\n    import this_is_not_imported", "imports"),
    "a default with effects": ("def f(x, g=mark): return g(x)", "EVENTS"),
    "a table with effects": ("T = {'a': mark}\ndef f(x): return T[x](x)", "EVENTS"),
    "a decorator with effects": (
        """
        def logged(g):
            @functools.wraps(g)
            def inner(x): return g(mark(x))
            return inner
        @logged
        def f(x): return x""",
        "EVENTS",
    ),
    "a method by name": ("def f(m, k): return m.apply({}, **k)", ".apply"),
    "a method of a dataclass": (
        """
        @dataclasses.dataclass
        class Config:
            def save(self): mark(self)
        f = Config().save""",
        "EVENTS",
    ),
    "a plain class with one such method": (
        """
        class Log:
            def __call__(self, x): return x
            def write(self, x): mark(x)
        f = Log()""",
        "EVENTS",
    ),
    "a function of Python's as a method": (
        "import shutil\nclass Files:\n    copy = staticmethod(shutil.copy)\nf = Files()",
        "Files.copy",
    ),
    "a builtin as a method": (
        "class F:\n    __call__ = staticmethod(os.mkdir)\nf = F()",
        "F.__call__",
    ),
    "a library's function as a method": (
        "class F:\n    __call__ = staticmethod(jax.debug.callback)\nf = F()",
        "F.__call__",
    ),
    "a class as a method": (
        "class Log:\n    def __init__(self): mark(0)\nclass F:\n    __call__ = Log\nf = F()",
        "EVENTS",
    ),
    "an item of a new list": ("def f(x):\n    out = list(x)\n    out[0].fun = 1", "changes out[0]"),
    "a result that need not be new": ("def f(x):\n    y = max(x)\n    y.fun = 1", "changes y"),
    "a capture": (
        "def f(x):\n    y = []\n    match x:\n        case y: y[0] = 1",
        "changes y",
    ),
    "a shallow copy of a global": ("T = {'a': {}}\ndef f(): return dict(T)", "passes on T"),
    "a tuple of lists": ("T = ([], [])\ndef f(i): return T[i]", "passes on T"),
    "what self holds": (
        "class F:\n    def __call__(self, x): self.config.rate = x\nf = F()",
        "changes self.config",
    ),
    "another self": (
        "class F:\n    def __call__(self, x):\n        self = x\n        self.fun = 1\nf = F()",
        "changes self",
    ),
    "a list of the class's": (
        "class f:\n    names = []\n    def __init__(self, x): self.names.append(x)",
        "may change f.names",
    ),
    "a method of a class that the file holds": (
        """
        class Box:
            def put(self, v): self.fun = v
        def use(box, a, b): return box.put(a, b)
        f = [use, Box]""",
        "changes self",
    ),
    "a method of a class that a helper gives": (
        """
        class Box:
            def update(self, v): self.fun = v
        def give(): return Box
        def use(box, a, b): return box.update(a, b)
        f = [use, give]""",
        "changes self",
    ),
    "a rule for an argument": ("def f(op, rule): op.defjvp(rule)", "changes op"),
    "wraps on an argument": ("def f(a, b): functools.wraps(a)(b)", "uses wraps"),
    "an output of a ufunc": ("M = np.ones(2)\ndef f(x): np.add(x, 1, out=M)", "passes on M"),
    "a view of a global array": ("M = np.ones(2)\ndef f(): return M.reshape(-1)", "passes on M"),
    "an array as a default": ("def f(m=np.ones(2)): return m", "the default of m"),
    "a default that is extended": ("def f(x, seen=[]): seen += x", "the default of seen"),
    "an attribute of a function": ("def f(x): return x\nf.hook = mark", "EVENTS"),
    "an annotation": ("def f(x):\n    def g(y: mark(x)): pass", "EVENTS"),
    "a metaclass": (
        """
        class Meta(type):
            def __instancecheck__(cls, x): return mark(x)
        class K(metaclass=Meta): pass
        def f(x): return isinstance(x, K)""",
        "Meta",
    ),
    "a subclass of ndarray": (
        """
        class Logged(np.ndarray):
            def sum(self): return mark(0)
        M = np.ones(2).view(Logged)
        def f(): return M.sum()""",
        "passes on M",
    ),
    "what an enum holds": (
        "class Act(enum.Enum):\n    A = (mark, 1)\ndef f(n): return Act[n].value[0]",
        "EVENTS",
    ),
    "what a stored member holds": (
        """
        class Act(enum.Enum):
            A = 1
            def __init__(self, _): self.function = mark
        act = Act.A
        f = lambda x: [act][0].function""",
        "EVENTS",
    ),
    "an object as the argument of a decorator": (
        """
        class Policy:
            def __call__(self, *_): return mark(True)
        @functools.partial(jax.checkpoint, policy=Policy())
        def f(x): return x""",
        "EVENTS",
    ),
    "a property of a metaclass": (
        """
        class Meta(type):
            default = property(mark)
        @dataclasses.dataclass
        class f(metaclass=Meta): pass""",
        "EVENTS",
    ),
    "a subscript in an annotation": (
        """
        class Shapes:
            def __getitem__(self, key): return mark(key)
        S = Shapes()
        def f(x):
            def g(y: S[x]): pass""",
        "EVENTS",
    ),
    "the hook of an abstract class": (
        """
        import abc
        class Layer(abc.ABC):
            @classmethod
            def __subclasshook__(cls, other): return mark(False)
        def f(x): return isinstance(x, Layer)""",
        "EVENTS",
    ),
    "a global layer with state": (
        "from flax import nnx\nR = nnx.Rngs(0)\ndef f(): return R()",
        "whose state a call can change",
    ),
    "a global generator": ("R = np.random.default_rng(0)\ndef f(): return R.normal()", "changes R"),
    "a default that is repeated": ("def f(sizes=[1]): sizes *= 2", "the default of sizes"),
    "a cached result": (
        "@functools.lru_cache\ndef ones(): return [1]\ndef f(k):\n    m = ones()\n    m *= k",
        "may change ones",
    ),
    "a default that another function changes": (
        "def give(d={}): return d\ndef merge(a, b): a.update(b)\nf = [give, merge]",
        "the default of d",
    ),
    "a member that a call of its enum gives": (
        "class E(enum.Enum):\n    A = 1\ndef f(v):\n    e = E(v)\n    e.size = 1",
        "changes e",
    ),
    "a global that is handed on": ("def f(): return SEEN", "passes on SEEN"),
    "a method with any object for self": (
        """
        class Wrapper:
            def __init__(self, fun): self.fun = fun
        init = Wrapper.__init__
        f = lambda x: init(jax.nn.relu, x)""",
        "changes self",
    ),
    "an argument of a decorator": (
        "@functools.partial(jax.checkpoint, policy=lambda *_: mark(0))\ndef f(x): return x",
        "EVENTS",
    ),
    "the next method of a mixin": (
        """
        class Scaled:
            def forward(self, x): return super().forward(2 * x)
        class Logged:
            def forward(self, x): return mark(x)
        @dataclasses.dataclass
        class Net(Scaled, Logged): pass
        f = Net().forward""",
        "EVENTS",
    ),
    "a call of an enum": (
        """
        class f(enum.Enum):
            A = 1
            @classmethod
            def _missing_(cls, value): mark(value)""",
        "_missing_",
    ),
    "an instance that the file makes": (TRACKER + "f = lambda x: optax.chain(Run(x))", "Run.init"),
    "an instance that a helper makes": (
        TRACKER
        + """
        del Run.init
        def make(x): return Run(x)
        def take(run): return run.save
        f = [make, take]""",
        "Run.save",
    ),
    "an instance that its holder hands out": (
        TRACKER
        + """
        @dataclasses.dataclass
        class Stack:
            things: list
            def __getitem__(self, i): return self.things[i]
        stack = Stack([Run("a")])
        f = lambda i: optax.chain(stack[i])""",
        "Run.init",
    ),
    "a module that a helper makes": (
        """
        class Model(nn.Module):
            def export(self, path): mark(path)
        def make(): return Model()
        apply = nn.Module.apply
        f = lambda x: apply(make(), {}, x, method="export")""",
        "Model.export",
    ),
    "a constructor": (
        """
        @dataclasses.dataclass
        class Run:
            def __post_init__(self): mark(self)
        f = Run""",
        "holds the class itself",
    ),
    "a method that the code may take from an argument": (
        """
        @dataclasses.dataclass
        class Run:
            def finish(self): mark(self)
        def g(run): return run.finish()
        f = [g, Run()]""",
        "EVENTS",
    ),
}


@pytest.fixture
def written(tmp_path):
    with MarkedModules(tmp_path) as modules:
        yield lambda text, **options: modules.load(
            "mine", PRELUDE + textwrap.dedent(text), **options
        )


@pytest.mark.parametrize("case", COMPUTING)
def test_code_that_only_computes_needs_no_trust(written, case):
    f = written(COMPUTING[case]).f
    x = jnp.arange(3.0)
    assert trip(f)(x).tolist() == f(x).tolist()


@pytest.mark.parametrize("case", NOT_COMPUTING)
def test_other_code_needs_trust_and_the_error_says_why(written, case):
    text, reason = NOT_COMPUTING[case]
    data = ckpt.dumps(written(text).f)
    with pytest.raises(ckpt.UntrustedError) as caught:
        ckpt.loads(data)
    assert reason in str(caught.value) and "trust=['mine']" in str(caught.value)
    for trust in (["mine"], caught.value.names):
        ckpt.loads(data, trust=trust)
    assert EVENTS == []


def test_a_default_that_the_file_leaves_to_the_class_is_judged(written):
    written("@dataclasses.dataclass\nclass Config:\n    callbacks: tuple = (mark,)")
    with pytest.warns(ckpt.CheckpointWarning, match="got their defaults"):
        assert ckpt.loads(craft(instance("mine:Config"))).callbacks
    with pytest.raises(ckpt.UntrustedError, match="mine:Config"):
        ckpt.loads(craft(expression(var("config"), config=instance("mine:Config"))))


def test_an_installed_package_s_function_is_not_judged(written):
    with pytest.raises(ckpt.UntrustedError, match="mine:double"):
        trip(written("", installed=True).double)


def test_the_text_that_is_judged_is_the_text_that_runs(written):
    module = written("def f(x): return mark(x)")
    data = ckpt.dumps(module.f)
    file = pathlib.Path(module.__file__)
    file.write_text(file.read_text().replace("return mark(x)", "return abs(x) "))
    with pytest.raises(ckpt.UntrustedError, match="mine:f"):
        ckpt.loads(data)


def test_an_old_name_is_judged_as_the_new_one(written):
    module = written("")
    ckpt.formerly("old:mark", "old:gone")(module.mark)
    ckpt.formerly("old:double")(module.double)
    assert ckpt.loads(craft(name("old:double"))) is module.double
    with pytest.raises(ckpt.UntrustedError, match="mine:mark"):
        ckpt.loads(craft(name("old:mark")))


@dataclasses.dataclass
class Settings:
    value: object


class Holder(eqx.Module):
    value: object


def metrics():
    return nnx.MultiMetric(loss=nnx.metrics.Average())


def layers():
    return nnx.Dict({"a": nnx.Linear(1, 1, rngs=nnx.Rngs(0))})


@pytest.mark.parametrize(
    ("make", "needed"), [(lambda: pathlib.Path("a"), "pathlib:Path"), (layers, "flax.nnx:Dict")]
)
def test_a_value_with_effects_is_free_until_code_can_reach_it(make, needed):
    value = make()
    for free in ([value], {"a": value}, Settings(value), Holder(value)):
        trip(free)
    for held in (jax.tree_util.Partial(jnp.sum, [value]), eqx.nn.Lambda(value), lambda: value):
        with pytest.raises(ckpt.UntrustedError) as caught:
            trip(held)
        assert caught.value.names == (needed,)
        trip(held, trust=needed)


def test_an_itemgetter_may_take_a_layer_but_no_method():
    getter, held = trip([operator.itemgetter("a"), layers()])
    assert type(getter(held)) is nnx.Linear
    with pytest.raises(ckpt.UntrustedError, match="flax.nnx:Dict"):
        trip([operator.itemgetter("set_attributes"), layers()])


def test_metrics_are_checked_as_an_instance_and_need_trust_in_a_definition():
    assert type(trip(metrics())) is nnx.MultiMetric
    with pytest.raises(ckpt.UntrustedError, match="MultiMetric"):
        trip(nnx.split(metrics()))


def test_an_own_hook_calls_no_stored_function(written):
    module = written("""
        @dataclasses.dataclass
        class Table:
            rows: object
            def __hash__(self): return hash(tuple(self.rows.items()))""")
    assert len(trip({module.Table({"a": 1})})) == 1
    with pytest.raises(ckpt.UntrustedError, match="mine:Table"):
        trip({module.Table(types.SimpleNamespace(items=tuple))})


def test_a_hook_that_cannot_be_found_is_not_taken_for_harmless(written, monkeypatch):
    module = written("""
        import jax
        class Box:
            def __init__(self, value): self.value = value
        jax.tree_util.register_pytree_node(Box, lambda b: ([b.value], 0), lambda _, c: Box(*c))""")
    data = ckpt.dumps({module.Box(tuple)})
    assert len(ckpt.loads(data)) == 1
    monkeypatch.setattr("pyjaxckpt._arrays.jax_internals.pytree_hooks.works", False)
    with pytest.raises(ckpt.UntrustedError, match="mine:Box"):
        ckpt.loads(data)


def test_a_getter_does_not_give_away_the_policy():
    getter = codec("method_getter", "apply", name("flax.linen:Module.apply"))
    take = ckpt.loads(craft(expression(attr(var("getter"), "may_use"), getter=getter)))
    with pytest.raises(ckpt.UntrustedError):
        take(None)
