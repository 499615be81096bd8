import equinox as eqx
import flax
import jax
import jax.numpy as jnp
import lineax as lx
import pytest
import two_processes
from flax import nnx
from support import scenarios
from support.trips import trip

import pyjaxckpt as ckpt


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return [
        scenarios.finish([scenarios.start(two_processes.__file__, stage, folder)])[0]
        for stage in ("save", "load")
    ]


@pytest.mark.parametrize("name", [case.__name__ for case in two_processes.CASES])
@pytest.mark.slow
def test_from_one_process_to_another(outcomes, name):
    for outcome in outcomes:
        outcome.check(name)


def test_paths_follow_jax_keys(tmp_path):
    tree = {
        "frozen": flax.core.freeze({"z": {"w": jnp.ones(1)}, "a": jnp.ones(2)}),
        "nnx": nnx.Sequential(nnx.Linear(1, 1, rngs=nnx.Rngs(0))),
        "state": nnx.state(nnx.Linear(1, 1, rngs=nnx.Rngs(0))),
        "eqx": eqx.nn.Sequential([eqx.nn.Linear(1, 1, key=jax.random.key(0))]),
    }
    ckpt.save(tmp_path / "f", tree)
    keyed = jax.tree.leaves_with_path(tree)
    spelt = {jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in keyed}
    assert set(ckpt.load_arrays(tmp_path / "f")) == spelt
    for path, leaf in keyed:
        assert (ckpt.load(tmp_path / "f", select=path) == leaf).all()
    assert list(ckpt.load(tmp_path / "f")["frozen"]) == list(tree["frozen"])


def test_enumerations_survive_renumbering(modules, tmp_path):
    def define(*members):
        lines = "".join(f"\n    {member} = '{member}'" for member in members)
        return modules.write("results", f"import equinox\nclass R(equinox.Enumeration):{lines}").R

    old = define("good", "bad", "unused")
    batch = jax.vmap(lambda ok: old.where(ok, old.good, old.bad))(jnp.array([True, False]))
    ckpt.save(tmp_path / "f", [old.bad, batch])
    new = define("other", "bad", "extra", "good")
    like = [new.other, jax.vmap(lambda ok: new.where(ok, new.other, new.extra))(jnp.ones(2, bool))]
    for single, many in (ckpt.load(tmp_path / "f"), ckpt.load_into(tmp_path / "f", like)):
        assert single == new.bad
        assert (many == new.good).tolist() == [True, False]
    define("good")
    with pytest.raises(ckpt.MismatchError, match="no longer has the member bad"):
        ckpt.load(tmp_path / "f")


def test_a_new_equinox_field_goes_through_its_converter(modules):
    text = "import equinox as eqx\nclass Net(eqx.Module):\n    a: int\n    {}"
    data = ckpt.dumps(modules.write("grown", text.format("")).Net(1))
    new = modules.write("grown", text.format("b: int = eqx.field(default=2, converter=str)")).Net
    with pytest.warns(ckpt.CheckpointWarning):
        assert ckpt.loads(data) == new(1)


def test_loaded_linen_modules_are_not_taken_for_others():
    layer = flax.linen.Dense(2)
    both = flax.linen.Sequential([layer, trip(layer)])
    assert len(both.init(jax.random.key(0), jnp.ones(2))["params"]) == 2


def test_load_into_library_models(tmp_path):
    def make(seed):
        mlp = eqx.nn.MLP(2, 2, 2, 1, key=jax.random.key(seed))
        net = nnx.Sequential(
            nnx.Linear(2, 2, rngs=nnx.Rngs(seed)), nnx.Dropout(0.1, rngs=nnx.Rngs(seed))
        )
        dense = flax.linen.Dense(2)
        variables = flax.core.freeze(dense.init(jax.random.key(seed), jnp.ones(2)))
        return eqx.filter_jit(mlp), net, dense, variables

    def outputs(mlp, net, dense, variables):
        return [f(jnp.ones(2)).tolist() for f in (mlp, net, lambda x: dense.apply(variables, x))]

    ckpt.save(tmp_path / "f", make(1))
    for like in (make(2), eqx.filter_eval_shape(make, 2)):
        assert outputs(*ckpt.load_into(tmp_path / "f", like)) == outputs(*make(1))


def test_a_jit_wrapper_around_a_cycle_is_refused_and_not_flattened_for_ever():
    wrapper, loop = eqx.filter_jit(jnp.sin), []
    loop += [loop, loop]
    vars(wrapper).update(_dynamic_fun=(loop,), _static_fun=((None,), wrapper._static_fun[1]))
    with pytest.raises(ckpt.MismatchError, match="not flat"):
        trip(wrapper)


def test_a_linear_operator_keeps_its_jaxpr_and_a_solver_state_its_token():
    operator = lx.JacobianLinearOperator(lambda y, _: y * y, jnp.array([1.0, 2.0]))
    solver, linear = lx.AutoLinearSolver(well_posed=True), lx.linearise(operator)
    loaded, state = ckpt.loads(ckpt.dumps((linear, solver.init(linear, {}))))
    assert loaded.T.mv(jnp.ones(2)).tolist() == [2, 4]
    assert solver.compute(state, jnp.array([2.0, 2.0]), {})[0].tolist() == [1, 0.5]
