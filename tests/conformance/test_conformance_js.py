"""The JavaScript implementation: through the suite, and to and from the reference."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._cli.main import main
from pyjaxckpt._conformance import adapter, meaning
from pyjaxckpt._conformance.process import AdapterProcess
from pyjaxckpt._conformance.suite import FEATURES

pytestmark = pytest.mark.node

JS = Path(__file__).parents[2] / "conformance/js"
COMMAND = ["node", str(JS / "adapter.mjs")]


@pytest.fixture(scope="module")
def js():
    with AdapterProcess(COMMAND, 60) as running:
        yield running.ask


def check_the_whole_suite(command, tmp_path, capsys):
    path = tmp_path / "report.json"
    options = ["--objects", "--large", "--timeout", "300", "--json", str(path)]
    assert main(["conformance", *options, "--", *command]) == 0, capsys.readouterr().out
    report = json.loads(path.read_bytes())
    assert set(report["read"]) >= set(FEATURES) and report["not_run"] == 0
    levels = Counter(test["id"].partition("/")[0] for test in report["tests"])
    assert levels["load"] == 4 and levels["build"] == 6 and levels["arrays"] > 400


def test_js_passes_the_whole_suite(tmp_path, capsys):
    check_the_whole_suite(COMMAND, tmp_path, capsys)


def test_js_reads_every_value_as_python_writes_it(js, suite, tmp_path):
    # The other direction is the suite's own write level.
    path = str(tmp_path / "written.jaxckpt")
    for case in suite.cases:
        if case.expected:
            assert adapter.answer({"op": "write", "value": case.value(), "path": path})["ok"]
            reply = js({"op": "read", "path": path})
            assert meaning.difference(case.value(), reply.get("value")) is None, (case.id, reply)


def test_extended_members_at_their_defaults_need_no_feature(js, tmp_path):
    bare = {"kind": "object", "class": "app:Thing"}
    graph = {"root": {"node": 0}, "nodes": [bare | {"overrides": [], "places": []}]}
    value = {"jaxckpt": 1, "names": ["app:Thing"], "arrays": [], "graph": graph}
    for name, ask in {"js": js, "python": adapter.answer}.items():
        path = str(tmp_path / f"{name}.jaxckpt")
        assert ask({"op": "write", "value": value, "path": path}) == {"ok": True}
        assert ckpt.info(path).features == ("objects",)
        assert js({"op": "read", "path": path})["value"]["graph"]["nodes"] == [bare]


@pytest.mark.parametrize("compress", [False, True, 9])
def test_a_training_state_goes_through_js_and_back(compress, js, tmp_path):
    model = eqx.nn.MLP(8, 2, 800, 2, key=jax.random.key(0))  # one weight is over a block
    term = diffrax.ODETerm(lambda t, y, args: -y)
    state = {
        "model": model,
        "moments": optax.adam(1e-3).init(eqx.filter(model, eqx.is_array)),
        "solution": diffrax.diffeqsolve(term, diffrax.Euler(), 0, 1, 0.5, np.float32(1)),
        "half": model.layers[0].weight.astype("bfloat16"),
        "count": 2**70,
    }
    there, back = tmp_path / "there.jaxckpt", tmp_path / "back.jaxckpt"
    ckpt.save(there, state, compress=compress)
    value = js({"op": "read", "path": str(there)})["value"]
    assert js({"op": "write", "value": value, "path": str(back)}) == {"ok": True}
    assert eqx.tree_equal(ckpt.load(back), state, typematch=True)


def test_the_mlp_that_js_builds_is_loaded_and_called(tmp_path):
    path = tmp_path / "mlp.jaxckpt"
    printed = json.loads(subprocess.check_output(["node", JS / "mlp.mjs", path]))
    ckpt.verify(path)
    model = ckpt.load(path)
    assert type(model) is eqx.nn.MLP and np.any(printed["output"])
    output = eqx.filter_jit(model)(np.array(printed["input"], "float32"))
    np.testing.assert_allclose(output, printed["output"], rtol=1e-5, atol=1e-6)


def test_the_reference_passes_the_whole_suite(tmp_path, capsys):
    """Last in this file, so that another worker can take it while the first such test runs."""
    adapter_command = [sys.executable, "-m", "pyjaxckpt._conformance.adapter"]
    check_the_whole_suite(adapter_command, tmp_path, capsys)
