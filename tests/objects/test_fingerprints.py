"""A load names the user's definitions that have changed, and says nothing of any other edit."""

import io
import json
import subprocess
import sys
import textwrap
import warnings

import jax.numpy as jnp
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._format import fingerprints

HELPERS = """
import jax.numpy as jnp
BETA = 1.5
def swish(x):
    return x / (1 + jnp.exp(-BETA * x))
def unused(x):
    return x + 1
"""
MODEL = '''
import argparse, dataclasses, enum, functools
import diffrax, equinox as eqx, jax, jax.numpy as jnp, numpy as np
from jax.nn import relu as act
import helpers

OMEGA = 30.0
TABLE = np.linspace(0, 1, 50_000)
ACTIVATIONS = {"a": jnp.sin, "b": helpers.swish}
CONTROLLER = diffrax.PIDController(rtol=1e-3, atol=1e-6)
args = argparse.Namespace(gain=2, resume=False)
SETTINGS = {"depth": 3, "folder": "/tmp/a"}
CALLS = 0
HISTORY = []
UNUSED = 1

class Mode(enum.Enum):
    FAST = 1

def scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(x):
            return factor * function(x)
        return wrapper
    return decorate

@scaled(3)
def lift(x, seen={}):
    seen[len(seen)] = 1
    return x

@functools.partial(jax.vmap, in_axes=0)
def rows(x):
    return x.sum()

@jax.custom_vjp
def clip(x):
    return x
clip.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))

@dataclasses.dataclass(frozen=True)
class Config:
    rate: float = 0.1

@dataclasses.dataclass(frozen=True)
class Made:
    width: int = 4

class Base(eqx.Module):
    def offset(self):
        return 0.25

class Net(Base):
    """A model."""
    w: jax.Array
    config: Config = eqx.field(static=True)
    inner: object
    GAIN = 2.0

    def __call__(self, x, shift=0.5):
        global CALLS
        CALLS += 1
        HISTORY.append(x)
        def local(y):
            """Twice."""
            return 2 * y
        y = act(jnp.sin(OMEGA * self.w * x)) * self.GAIN + shift + self.offset()
        y = ACTIVATIONS[self.kind](y) + TABLE[7] + lift(local(y)) + clip(y) + Made().width
        return y * args.gain + SETTINGS["depth"] + Mode.FAST.value

    @property
    def kind(self):
        return "b"

    def solve(self, x):
        return CONTROLLER, rows(x)

def make(rate):
    def inner(x):
        return rate * x * OUTER
    return inner

OUTER = 7
def build():
    return Net(jnp.array(0.3), Config(), make(2.0))
'''


def changed_names(call):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        call()
    messages = [str(one.message) for one in seen if one.category is ckpt.CheckpointWarning]
    assert len(messages) <= 1
    lines = (line for text in messages for line in text.split("\n") if line.startswith("  - "))
    return sorted(line[4:].split()[0].rstrip(",") for line in lines)


def write(modules, old="", new=""):
    assert old in HELPERS + MODEL
    modules.write("helpers", HELPERS.replace(old, new) if old else HELPERS)
    return modules.write("siren", MODEL.replace(old, new) if old else MODEL)


@pytest.fixture
def data(modules):
    model = write(modules).build()
    model(1.0)
    return ckpt.dumps(model)


def loads(data):
    return ckpt.loads(data, trust=["siren"])


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("OMEGA = 30.0", "OMEGA = 10.0", "siren:OMEGA"),
        ("GAIN = 2.0", "GAIN = 3.0", "siren:Net.GAIN"),
        ("shift=0.5", "shift=1.5", "siren:Net.__call__"),
        ("+ shift", "- shift", "siren:Net.__call__"),
        ("return 2 * y", "return 3 * y", "siren:Net.__call__"),
        ("relu as act", "gelu as act", "siren:Net.__call__"),
        ('return "b"', 'return "a"', "siren:Net.kind"),
        ("return 0.25", "return 0.75", "siren:Base.offset"),
        ("    GAIN", "    def offset(self): return 1\n    GAIN", "siren:Net"),
        ("def solve(", "def resolve(", "siren:Net.solve"),
        ("BETA = 1.5", "BETA = 1.0", "helpers:BETA"),
        ("x / (1 +", "x * (1 +", "helpers:swish"),
        ('"a": jnp.sin', '"a": jnp.cos', "siren:ACTIVATIONS"),
        ("50_000)", "50_000); TABLE[31_415] += 1e-9", "siren:TABLE"),
        ("rtol=1e-3", "rtol=1e-2", "siren:CONTROLLER"),
        ("gain=2", "gain=3", "siren:args.gain"),
        ('"depth": 3', '"depth": 4', "siren:SETTINGS[depth]"),
        ("@scaled(3)", "@scaled(4)", "siren:lift"),
        ("factor * function", "factor + function", "siren:lift"),
        ("in_axes=0", "in_axes=1", "siren:rows"),
        ("g, -1, 1", "g, -2, 2", "siren:clip"),
        ("FAST = 1", "FAST = 2", "siren:Mode.FAST"),
        ("width: int = 4", "width: int = 5", "siren:Made.width"),
        ("OUTER = 7", "OUTER = 8", "siren:OUTER"),
        ("rate * x * OUTER", "rate + x * OUTER", "siren:make.<locals>.inner"),
    ],
)
def test_an_edit_in_the_reach_is_named(modules, data, tmp_path, old, new, names):
    module = write(modules, old, new)
    assert changed_names(lambda: loads(data)) == names.split()
    (tmp_path / "file").write_bytes(data)
    assert changed_names(lambda: ckpt.load_into(tmp_path / "file", module.build())) == names.split()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import argparse", "# A comment.\n\n\nimport argparse"),
        ('"""A model."""', '"""Another text."""'),
        ('"""Twice."""', '"""Two times."""'),
        ("shift=0.5):", 'shift=0.5):\n        """New."""'),
        ("x, shift=0.5)", "x: jax.Array, shift: float = 0.5) -> jax.Array"),
        ("def local(y):", "def local(y: Config) -> float:"),
        ("y = act(", "y: float = act("),
        ("return y * args.gain +", "return (\n  (y * args.gain)\n) +"),
        ('SETTINGS["depth"]', "SETTINGS['depth']"),
        ("OMEGA = 30.0", "OMEGA = 3e1"),
        ("jnp.sin(OMEGA", "jax.numpy.sin(OMEGA"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("return x + 1", "return x + 2"),
        ("resume=False", "resume=True"),
        ("/tmp/a", "/tmp/b"),
        ("CALLS = 0", "CALLS = 5"),
        ("rate: float = 0.1", "rate: float = 0.2"),  # the file holds the instance's own value
        ("    GAIN", "    def added(self): return 1\n    GAIN"),
        ("FAST = 1", "FAST = 1\n    SLOW = 2"),
        ("import helpers", "import helpers\nfrom helpers import swish"),
    ],
)
def test_an_edit_that_changes_no_result_is_not(modules, data, old, new):
    write(modules, old, new)
    assert changed_names(lambda: loads(data)) == []


def test_the_warning_says_where_each_is_now(modules, data):
    module = write(modules, "OMEGA = 30.0", "OMEGA = 1.0\nimport os")
    line = MODEL.split("\n").index("OMEGA = 30.0") + 1
    with pytest.warns(
        ckpt.CheckpointWarning, match=f"siren:OMEGA, now at {module.__file__}:{line}\n"
    ):
        loads(data)


def test_only_what_is_selected_is_compared(modules, data):
    write(modules, "OMEGA = 30.0", "OMEGA = 1.0")
    assert ckpt.loads(data, select="config").rate == 0.1
    assert ckpt.loads(data, select="inner", trust=["siren"])(1) == 14


def test_a_definition_may_move_to_another_module(modules, data):
    modules.write("moved", HELPERS)
    modules.write("helpers", "from moved import swish")
    modules.write("siren", MODEL)
    assert changed_names(lambda: loads(data)) == []
    modules.write("moved", HELPERS.replace("1.5", "2.5"))
    modules.write("helpers", "from moved import swish")
    modules.write("siren", MODEL)
    assert changed_names(lambda: loads(data)) == ["helpers:BETA"]


def test_no_text_and_no_value_is_stored(modules):
    text = "TOKEN = 'dummy-token'\nPIN = 123456789\ndef f(): return TOKEN, PIN, 'inner text'"
    data = ckpt.dumps(modules.write("secretive", text).f)
    assert b"secretive:TOKEN=" in data
    assert not any(secret in data for secret in (b"dummy-token", b"123456789", b"inner text"))


SMALL = """
import equinox as eqx, pyjaxckpt as ckpt
class Inner(eqx.Module):
    weight: float
{decorator}
class {name}(eqx.Module):
    {field}: float
    inner: Inner
    def __init__(self, {field}):
        self.{field}, self.inner = {field}, Inner(1.0)
    def __call__(self, x):
        return self.{field} {sign} x * self.inner.weight
    def twin(self):
        return {name}({field}=self.{field})
"""


def small(modules, name="Net", field="w", sign="+", decorator=""):
    text = SMALL.format(name=name, field=field, sign=sign, decorator=decorator)
    return getattr(modules.write("small", text), name)


@pytest.mark.parametrize(("sign", "names"), [("+", []), ("-", ["small:Net.__call__"])])
@pytest.mark.parametrize("by_rename", [False, True])
def test_a_new_name_accounts_for_itself_and_for_no_other_edit(modules, sign, names, by_rename):
    data = ckpt.dumps(small(modules)(2.0))
    entry = "@ckpt.formerly('small:Net', fields={'w': 'scale'})"
    cls = small(modules, "Model", "scale", sign, "" if by_rename else entry)
    rename = {"small:Net": cls, ("small:Net", "w"): "scale"} if by_rename else None
    assert changed_names(lambda: ckpt.loads(data, rename=rename)) == names


def test_an_upgrade_accounts_for_its_class_once(modules):
    old = ckpt.dumps(small(modules)(2.0))
    entry = "@ckpt.formerly(upgrade=lambda old: old | {'w': -old['w']})"
    new = ckpt.dumps(small(modules, sign="-", decorator=entry)(2.0))
    assert changed_names(lambda: ckpt.loads(old)) == []
    small(modules, sign="*", decorator=entry)
    assert changed_names(lambda: ckpt.loads(new)) == ["small:Net.__call__"]


@pytest.mark.parametrize("is_text_kept", [True, False])
def test_the_hash_is_of_the_code_that_ran(modules, monkeypatch, is_text_kept):
    if not is_text_kept:  # as when pyjaxckpt is imported only after the edit
        monkeypatch.setattr("pyjaxckpt._runtime.source_texts.remember", lambda file, text: None)
    model = small(modules)(2.0)
    modules.edit("small", SMALL.format(name="Net", field="w", sign="-", decorator="# a note"))
    data = ckpt.dumps(model)
    small(modules, sign="-")
    assert changed_names(lambda: ckpt.loads(data)) == ["small:Net.__call__"]
    small(modules)
    assert changed_names(lambda: ckpt.loads(data)) == []


def test_an_instance_of_a_class_that_was_redefined_is_not_saved_as_the_new_one(modules):
    first = small(modules)(2.0)
    small(modules, decorator="# only a comment")
    assert ckpt.loads(ckpt.dumps(first))(5) == 7
    second = small(modules, sign="*")(2.0)
    with pytest.warns(ckpt.CheckpointWarning, match="small:Net#2, which has been defined again"):
        data = ckpt.dumps([first, second])
    with pytest.raises(ckpt.MismatchError, match="a class with other code"):
        ckpt.loads(data)
    assert [m(5) for m in ckpt.loads(data, rename={"small:Net#2": type(first)})] == [7, 10]


def test_a_manager_records_a_constant_as_it_is_at_each_step(modules, tmp_path):
    module = write(modules)
    with ckpt.Manager(tmp_path / "run", trust=["siren"]) as manager:
        for step in range(3):
            manager.save(step, module.build())
        module.OMEGA = 5.0
        module.SETTINGS["depth"] = 9
        manager.save(3, module.build())
    assert changed_names(lambda: manager.load(3)) == []
    assert changed_names(lambda: manager.load(2)) == ["siren:OMEGA", "siren:SETTINGS[depth]"]


@pytest.mark.parametrize(
    "changing",
    [
        "import numpy\nfor n in range({n}): STATE = numpy.ones(n)",
        "STATE = 0\nwhile STATE < {n}: STATE += 1",
        "STATE = {{}}\ndef note(): STATE[len(STATE)] = 1\nfor _ in range({n}): note()",
        "class Meter:\n  total = 0\n  def add(self): self.total += 1\nSTATE = Meter()\n"
        "for _ in range({n}): STATE.add()",
        "import time\nSTATE = time.perf_counter()",
        "import numpy\nSTATE = numpy.random.default_rng({n})",
        "import logging\nSTATE = logging.getLogger('run {n}')",
    ],
)
def test_a_global_that_changes_as_the_program_runs_is_no_constant(modules, changing):
    def write_for(n):
        return modules.write("running", changing.format(n=n) + "\ndef f(): return STATE").f

    data = ckpt.dumps(write_for(2))
    write_for(3)
    assert changed_names(lambda: ckpt.loads(data, trust=["running"])) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("K", "K = {}\ndef never():\n  global K\n  K = 0\ndef f(): return K"),
        (
            "g",
            "T = {{}}\ndef add(g): T['g'] = g; return g\n"
            "@add\ndef g(): return {}\ndef f(): return T['g']",
        ),
        ("g", "def g(): pass\ng.k = {}\ndef f(): return g.k"),
        ("S", "class C:\n  def __init__(s, k): s.k = k\nS = C({})\ndef f(): return S"),
        (
            "P.<fields>",
            "import typing\nclass P(typing.NamedTuple):\n  a{}: int\ndef f(): return P(1)",
        ),
        ("C.k", "import attrs\n@attrs.define\nclass C:\n  k: int = {}\ndef f(): return C()"),
        ("M", "import scipy.sparse\nM = scipy.sparse.csr_matrix([[{}.0]])\ndef f(): return M"),
        ("T", "T = []\nfor i in range({}): T.append(i)\ndef f(): return T"),
        ("K", "for K in (1, {}): pass\ndef f(): return K"),
        ("K", "for k in (1, {}): K = 2 * k\ndef f(): return K"),
        ("C[k]", "for C in [dict(k={})]: pass\ndef f(): return C['k']"),
        ("C.k", "class C:\n  k = 0\nfor k in [{}]: C.k = k\ndef f(): return C.k"),
        ("V", "V = dict(zip(map(str, range(99)), range({}, 200)))\ndef f(): return V"),
        *(
            (
                name,
                "import flax.linen as nn\nclass B(nn.Module):\n  def __call__(self): return "
                + rest,
            )
            for name, rest in [
                ("B.__call__ R", "{}\nR = nn.remat(B)\ndef f(): return R"),
                ("R", "0\nR = nn.vmap(B, {{}}, {{}}, out_axes={})\ndef f(): return R"),
            ]
        ),
    ],
)
def test_less_usual_constants(modules, name, text):
    data = ckpt.dumps(modules.write("unusual", text.format(2)).f)
    for value, expected in [(2, []), (3, [f"unusual:{one}" for one in name.split()])]:
        modules.write("unusual", text.format(value))
        assert changed_names(lambda: ckpt.loads(data, trust=["unusual"])) == expected


def test_an_average_of_files_from_different_code_says_so(modules, tmp_path):
    for name, sign in zip("ab", "+-"):
        ckpt.save(tmp_path / name, small(modules, sign=sign)(jnp.ones(1)))
    with pytest.warns(ckpt.CheckpointWarning, match="small:Net.__call__"):
        ckpt.average([tmp_path / "a", tmp_path / "b"], tmp_path / "mean")


def test_what_another_module_changes_in_place_is_no_constant(modules):
    state = modules.write("shared_state", "SEEN = []\ndef f(): return len(SEEN)")
    loop = modules.write("loop", "from shared_state import SEEN\ndef step(): SEEN.append(1)")
    data = ckpt.dumps(state.f)
    loop.step()
    assert changed_names(lambda: ckpt.loads(data, trust=["shared_state"])) == []


def test_the_hooks_of_a_registered_class_are_in_its_reach(modules):
    text = """
    import jax
    class Box:
        def __init__(self, value): self.value = value
    jax.tree_util.register_pytree_node(Box, lambda b: ([b.value], None), lambda _, c: Box({}c[0]))
    """
    data = ckpt.dumps(modules.write("boxes", text.format("")).Box(1))
    modules.write("boxes", text.format("-"))
    assert changed_names(lambda: ckpt.loads(data)) == ["boxes:Box.<unflatten>"]


def test_last_bits_and_libraries_settings_count_only_beside_the_same_versions(modules, data):
    def elsewhere():
        document = ckpt.info(io.BytesIO(data))
        return {key: "other" if key != "python" else "3.0.0" for key in document.libraries}

    before = fingerprints.read(libraries_of(data))
    for edit, is_seen in [("50_000) * (1 + 1e-7)", False), ("50_000) * 1.1", True)]:
        module = write(modules, "50_000)", edit)
        libraries = libraries_of(ckpt.dumps(module.build()))
        after = fingerprints.read(libraries)
        assert fingerprints.differ(
            before["siren:TABLE"], after["siren:TABLE"], libraries, libraries
        )
        differing = [
            n for n in before if fingerprints.differ(before[n], after[n], elsewhere(), libraries)
        ]
        assert differing == ["siren:TABLE"] * is_seen


def libraries_of(data):
    length = int.from_bytes(data[-24:-16], "little")
    return json.loads(data[-24 - length : -24])["libraries"]


def test_the_portable_hashes_are_the_same_on_every_python(modules, data):
    found = fingerprints.read(libraries_of(data))
    names = ("siren:Net.__call__", "siren:lift", "siren:clip", "siren:ACTIVATIONS", "siren:TABLE")
    hashes = " ".join(found[name].portable[:8] for name in names)
    assert hashes == "146fffbb 9700208f 9e96c24d 28fe2693 80d0696c"


@pytest.mark.slow
def test_a_program_with_no_text_is_compared_by_its_instructions(tmp_path):
    script = """
    import sys, pyjaxckpt as ckpt
    SEEN = []
    def f(x): SEEN.append(x); return x {} 2
    f(len(sys.argv[1]))
    ckpt.save("f", f) if sys.argv[1] == "save" else ckpt.load("f", trust=["__main__"])
    """

    def run(sign, action):
        command = [sys.executable, "-c", textwrap.dedent(script).format(sign), action]
        return subprocess.run(
            command, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stderr

    assert run("*", "save") == run("*", "loading") == ""
    assert "__main__:f, now at" in run("+", "loading")


def test_the_error_for_missing_code_names_the_other_ways(modules):
    cls = small(modules)
    program = ckpt.program(lambda model, x: model(x), 1.0)
    plain = ckpt.dumps(cls(jnp.array(2.0)))
    rich = ckpt.dumps(cls(jnp.array(2.0)), source=True, programs={"predict": program})
    modules.remove("small")
    with pytest.raises(ckpt.UntrustedError, match="(?s)cannot import small.*source=True"):
        ckpt.loads(plain)
    for trust in ([], ["small"]):
        with pytest.raises(
            ckpt.CheckpointError, match="(?s)load_with_source.*load_program.*predict"
        ):
            ckpt.loads(rich, trust=trust)
