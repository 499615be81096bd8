import functools
import gc
import inspect
import operator
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.trips import trip

import pyjaxckpt as ckpt
from pyjaxckpt._objects.reflect import source

pytestmark = pytest.mark.core

SCALE, X = 3.0, jnp.arange(6.0).reshape(2, 3)
STRAIGHT = [
    "x ** 2 - SCALE / (1 + x)",
    "-jnp.transpose(x)[1:, ::-1].T @ x.T[1:]",
    "jnp.sum(x, axis=0, keepdims=True) * jnp.pi",
    "x.at[0, ...].set(1e-3).reshape(-1, 2).astype(jnp.bfloat16)",
    "(x > 2, [x.shape[0], 2**70 % 11], [1, 2, 3], ~(x == 1) & (x <= 4))",
    "jax.nn.relu(x) * 1j + len(x) + abs(x[0:1])",
]


def sourceless(body):
    """As typed at a prompt."""
    return eval(f"lambda x: {body}")  # noqa: S307


def assert_same_result(got, expected):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected)):
        np.testing.assert_array_equal(a, b, strict=True)


def names(tree, tmp_path):
    ckpt.save(tmp_path / "f", tree)
    return list(ckpt.info(tmp_path / "f").names)


def test_names_are_public(tmp_path):
    functions = [jax.nn.relu, jnp.add, jax.lax.dot_general, np.exp, jax.nn.initializers.zeros]
    assert names(functions, tmp_path) == [
        *("jax.lax:dot_general", "jax.nn.initializers:zeros", "jax.nn:relu"),
        *("jax.numpy:add", "numpy:exp"),
    ]
    assert all(a is b for a, b in zip(trip(functions), functions))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.ndim > 5 else 0 < SCALE <= 3,
        lambda x, y=None, *rest, k=2, **more: (y is None and k, rest or 1, more, not k),
        lambda x: [row * i for i, row in enumerate(x) if i not in (5, 6)],
        lambda x: sum(row.sum() for row in x),
        lambda x: jax.tree.map(lambda a: a + x, {"b": 2}),
        lambda x: jnp.stack([*x, x[0]], **{"axis": 1}),
        lambda x, /, weight=X: {"w": weight * x}.get("w"),
        *map(sourceless, STRAIGHT),
    ],
)
def test_lambdas_need_no_trust_and_can_be_saved_again(function):
    loaded = trip(function)
    assert_same_result(loaded(X), function(X))
    assert list(inspect.signature(loaded).parameters) == list(
        inspect.signature(function).parameters
    )
    assert ckpt.dumps(loaded) == ckpt.dumps(function)


def test_a_loaded_lambda_can_be_transformed_and_collected():
    loaded = trip(lambda x: jnp.sum(x**2))
    assert_same_result(jax.jit(jax.grad(loaded))(X), 2 * X)
    alive = weakref.ref(trip(lambda x: x))
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "body", ["1 if x else 2", "x is None", "f'{x}'", "x and 1", "[a for a in x]"]
)
def test_without_source_only_straight_lines_are_recovered(body):
    with pytest.raises(ckpt.UnsupportedError, match="cannot save f, a lambda"):
        ckpt.dumps({"f": sourceless(body)})


def test_values_are_captured_at_save(modules):
    module = modules.write("captures", "RATE = 2\nf = lambda x: x * RATE")
    data = ckpt.dumps(module.f)
    modules.write("captures", "RATE = 5\nf = lambda x: x + RATE")
    assert ckpt.loads(data)(10) == 20


def test_two_lambdas_on_one_line_stay_apart():
    first, second = trip((lambda p: p[1] if p else 0, lambda p: p[0] if p else 0))
    assert (first("ab"), second("ab")) == ("b", "a")


def test_source_edited_since_import_is_not_believed(modules, monkeypatch):
    kept = modules.write("kept", "g = [lambda x: 1 if x else 2]")
    modules.edit("kept", "g = [lambda x: 3 if x else 4]")
    assert trip(kept.g)[0](True) == 1
    # As if pyjaxckpt had been imported only after the edit.
    monkeypatch.setattr("pyjaxckpt._runtime.source_texts.remember", lambda file, text: None)
    module = modules.write("stale", "f = lambda x: x + 1\ng = [lambda x: 1 if x else 2]")
    modules.edit("stale", "f = lambda x: x + 2\ng = [lambda x: 3 if x else 4]")
    assert trip(module.f)(0) == 1
    with pytest.raises(ckpt.UnsupportedError, match="no source that matches"):
        ckpt.dumps(module.g)


def make_counter():
    import jax.numpy as xp

    count = 0

    def step(by=1, *, times=2):
        nonlocal count
        count += by * times

    @functools.wraps(step)
    def read():
        return xp.asarray(count)

    def factorial(n):
        return n * factorial(n - 1) if n else 1

    return step, read, factorial


def test_closures_keep_cells_defaults_sharing_and_recursion():
    original = make_counter()
    original[0]()
    step, read, factorial = trip(original, trust=[__name__])
    step(5)
    assert (read(), original[1](), factorial(5)) == (12, 2, 120)
    assert (read.__name__, read.__wrapped__) == ("step", step)


@jax.jit
def decorated(x):
    return x + 1


def power(x, n):
    return x**n


def test_jit_keeps_its_function_and_options():
    wrappers = [decorated, decorated.__wrapped__, jax.jit(power, static_argnums=1)]
    same, bare, jitted = trip(wrappers, trust=[__name__])
    assert (same, bare) == (decorated, decorated.__wrapped__)
    assert jitted.__wrapped__ is power
    with pytest.raises(ValueError, match="[Nn]on-hashable static"):
        jitted(2.0, [2])


def cube(x: "float") -> float:
    return x**3


def doubled(function):
    @functools.wraps(function)
    def wrapper(x):
        return 2 * function(x)

    return wrapper


@pytest.mark.parametrize("function", [cube, jax.nn.gelu, jnp.tanh, jax.nn.relu, lambda x: x * x])
@pytest.mark.parametrize(
    "wrap",
    [
        *(doubled, jax.grad, jax.value_and_grad, jax.jacfwd, jax.jacrev, jax.checkpoint),
        lambda f: jax.jit(jax.grad(f)),
        lambda f: (lambda g: lambda x: g(x * X[0]))(jax.vmap(f)),
    ],
)
def test_a_wrapper_is_not_taken_for_the_function_whose_name_it_borrows(wrap, function):
    wrapped = wrap(function)
    assert_same_result(trip(wrapped, trust=[__name__])(3.0), wrapped(3.0))


def test_itemgetter():
    assert trip(operator.itemgetter(2, 0))("abc") == ("c", "a")


PAIR = """
def make(k):
    {}
    {}
    return a, b
"""
PLUS, MINUS = 'a = lambda x: f"{x}+{k}"', 'b = lambda x: f"{x}-{k}"'
DEF_A = "def f(x): return f'{x}+{k}'\n    a = f"
DEF_B = "def f(x): return f'{x}-{k}'\n    b = f"


@pytest.mark.parametrize(("first", "second"), [(PLUS, MINUS), (DEF_A, DEF_B)])
def test_edits_give_the_right_function_or_an_error(modules, first, second):
    data = ckpt.dumps(modules.write("edited", PAIR.format(first, second)).make(7))
    modules.write("edited", "# moved\nimport os\n" + PAIR.format(second, first))
    assert [f(1) for f in ckpt.loads(data, trust=["edited"])] == ["1+7", "1-7"]
    for changed in ("a = None", first.replace("+", "*")):
        modules.write("edited", PAIR.format(changed, second))
        with pytest.raises(ckpt.MismatchError, match=r"edited or removed \(at 0\)"):
            ckpt.loads(data, trust=["edited"])
        assert ckpt.loads(data, trust=["edited"], select="1")(1) == "1-7"


def test_a_def_that_is_alone_may_change_but_not_in_what_it_reads(modules):
    text = "def make(k, j=0):\n    def f({}): return {}\n    return f"
    data = ckpt.dumps(modules.write("alone", text.format("x", "x + k")).make(7))
    modules.write("alone", text.format("x, y=100", "x + k + y"))
    with pytest.warns(ckpt.CheckpointWarning, match="alone:make.<locals>.f, now at"):
        assert ckpt.loads(data, trust=["alone"])(1) == 108
    modules.write("alone", text.format("x", "x + k + j"))
    with pytest.raises(ckpt.MismatchError, match="now also reads 'j'"):
        ckpt.loads(data, trust=["alone"])
    with pytest.warns(ckpt.CheckpointWarning, match="the code has changed"):
        assert ckpt.loads(data, trust=["alone"], replace={"j": 10})(1) == 18


def test_a_lambda_in_a_table_is_found_by_its_fingerprint(modules):
    module = modules.write("table", "T = [lambda x: f'a{x}', lambda x: f'b{x}']")
    data = ckpt.dumps(module.T[1])
    modules.write("table", "T = [lambda x: f'b{x}', lambda x: f'a{x}']")
    assert ckpt.loads(data, trust=["table"])(1) == "b1"


def test_a_redefined_function_is_not_swapped(modules):
    old = modules.write("redefined", "def f(): return 1").f
    modules.write("redefined", "def f(): return 2")
    assert trip(old)() == 1
    old = modules.write("redefined", "def f(): x = 1; return x").f
    modules.write("redefined", "def f(): return 2")
    with pytest.raises(ckpt.UnsupportedError, match="cannot be found again"):
        ckpt.dumps(old)


def sample(x: int, *rest, k=1):
    """Ignored."""
    table = {name: f"{x!r:>{k}} {name['a']}" f"{x=}" for name in rest}  # fmt: skip
    return [b"\0", 1.5, None, ..., lambda y: (y, table)]


def test_fingerprints_are_the_same_on_every_python():
    assert source.fingerprint(sample.__code__, globals()) == "9780ff1b0f0ce154"
