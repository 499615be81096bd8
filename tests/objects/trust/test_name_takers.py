"""No admitted code turns a value from a file into an attribute's name, except behind a gate.

The census finds each place in the libraries that computes a name. The reach follows the callers of
those whose name comes from data. The canary tries all of it on real files.
"""

import ast
import json
import subprocess
import sys

import pytest
from support import canary, census

from pyjaxckpt._objects import libraries
from pyjaxckpt._objects.libraries import UNSAFE_ATTRIBUTES, guard_for, has_role
from pyjaxckpt._objects.reflect import lookup
from pyjaxckpt._objects.trust import admitted

pytestmark = pytest.mark.census

# Nothing admitted uses these, but their methods have names such as `update`.
DEAD_ENDS = ("flax.cursor:", "jax._src.debugger", "flax.traverse_util:Trav")
# The reach takes `x.f()` for every `f`. These pass on no name that a file chose (model-labelled).
PASS_NO_NAME = {
    "flax.linen.attention": "SelfAttention.__call__",
    "flax.linen.module": """Module._call_wrapped_method Module._validate_setup
        Module._wrap_module_attributes wrap_method_once""",
    "flax.linen.normalization": "SpectralNorm.__call__ WeightNorm.__call__",
    "flax.linen.recurrent": "RNN.__call__",
    "flax.nnx.helpers": "TrainState.apply",  # which hands its argument on only if it is a State
    # A file can name none of these four, and no admitted code passes them its own data.
    "flax.nnx.module": "Module.eval Module.train",
    "flax.nnx.pytreelib": "Pytree._graph_node_pop_key Pytree._graph_node_set_key",
    "flax.nnx.nn.lora": "LoRALinear.__call__",
    "flax.nnx.nn.recurrent": "RNN.__call__",
    "flax.nnx.transforms.autodiff": "remat",
    "flax.nnx.transforms.iteration": "_graph_updates_scan _simple_scan vmap while_loop",
    "flax.nnx.transforms.transforms": "cond switch",
}
REVIEWED = {f"{module}:{name}" for module, names in PASS_NO_NAME.items() for name in names.split()}


@pytest.fixture
def read_versions():
    """Both the verdicts and the reviews are of one set of releases, which CI pins."""
    assert census.versions() == census.verdicts()[1], "install those of .ci/pinned.txt"


def test_the_census_is_of_the_releases_that_ci_pins(pytestconfig):
    pinned = (pytestconfig.rootpath / ".ci" / "pinned.txt").read_text().split()
    assert set(census.verdicts()[1].split()) <= set(pinned)


@pytest.mark.usefixtures("read_versions")
def test_each_place_that_computes_a_name_has_a_verdict():
    assert {site.key for site in census.sites()} == set(census.verdicts()[0])


@pytest.mark.usefixtures("read_versions")
def test_the_census_notices_an_edit():
    site = census.sites()[0]
    edited = ast.parse(f"{ast.unparse(site.node)}\n    pass").body[0]
    assert site._replace(node=edited).key not in census.verdicts()[0]


def is_gated(function):
    found = lookup.find(function.name)
    owner, _, member = function.name.rpartition(".")
    cls = lookup.find(owner) if "." in function.qualname else None
    has_gate = cls and (has_role(cls, "fetches_names") or has_role(cls, "attribute_items"))
    is_unobtainable = member in UNSAFE_ATTRIBUTES and not admitted.lists("", found)
    return bool(has_gate or guard_for(found) or is_unobtainable)


def ungated():
    code = census.admitted_code()
    reached = (f for f in census.name_takers(DEAD_ENDS) if (f.file, f.qualname) in code)
    return {function.name for function in reached if not is_gated(function)}


@pytest.mark.usefixtures("read_versions")
def test_no_admitted_name_reaches_a_name_from_data_without_a_gate():
    assert ungated() == REVIEWED


@pytest.mark.usefixtures("read_versions")
def test_the_attributes_that_libraries_take_are_listed():
    assert census.attributes_taken() <= admitted.library_attributes()


def test_the_canary_is_never_looked_up():
    result = subprocess.run([sys.executable, canary.__file__], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    outcome = json.loads(result.stdout)
    assert outcome["tried"] > 3000 and outcome["finds"] == {}


def without_role(monkeypatch, name):
    monkeypatch.delitem(libraries._ROLES, name)
    monkeypatch.setattr(libraries, "_roles_of", libraries._roles_of.__wrapped__)


def without_adapter(monkeypatch, name):
    cls = lookup.find(name)
    adapter = libraries.adapter_for(cls)
    unchecked = libraries.adapter_for(cls.__mro__[1])
    for module in [m for n, m in sys.modules.items() if n.startswith("pyjaxckpt.")]:
        if vars(module).get("adapter_for") is libraries.adapter_for and module is not libraries:
            monkeypatch.setattr(
                module,
                "adapter_for",
                lambda one: unchecked if one is cls else libraries.adapter_for(one),
            )
    assert adapter is not unchecked


def admitting(monkeypatch, name):
    listed = admitted.recorded() | {name: "default"}
    monkeypatch.setattr(admitted, "recorded", lambda: listed)


GATES = {
    "instances only": ("equinox.nn:WeightNorm", lambda m: without_role(m, "equinox:WeightNorm")),
    "no GraphDef": ("flax.nnx:MultiMetric", lambda m: without_role(m, "flax:MultiMetric")),
    "not held by code": ("flax.nnx:Dict", lambda m: without_role(m, "flax:Dict")),
    "a check of each call": (
        "flax.linen:Module.apply",
        lambda m: m.delitem(libraries._GUARDS, "flax.linen:Module.apply"),
    ),
}
OTHER_GATES = {
    "a check of each instance": (
        "equinox.nn:WeightNorm",
        lambda m: without_adapter(m, "equinox.nn:WeightNorm"),
    ),
    "not listed": ("flax.nnx.bridge:ToNNX", lambda m: admitting(m, "flax.nnx.bridge:ToNNX")),
}


@pytest.mark.parametrize("gate", GATES | OTHER_GATES)
def test_the_canary_notices_a_missing_gate(gate, monkeypatch):
    name, remove = (GATES | OTHER_GATES)[gate]
    with canary.marked_bases():
        assert canary.finds(name) == []
        remove(monkeypatch)
        assert canary.finds(name) == ["lookup"]


@pytest.mark.usefixtures("read_versions")
@pytest.mark.parametrize("gate", GATES)
def test_the_reach_notices_a_missing_gate(gate, monkeypatch):
    name, remove = GATES[gate]
    remove(monkeypatch)
    assert any(name.partition(":")[2] in function for function in ungated() - REVIEWED)


@pytest.mark.usefixtures("read_versions")
def test_the_reach_notices_a_class_that_only_passes_a_name_on(monkeypatch):
    listed = admitted.recorded() | {"flax.nnx.bridge:ToNNX": "default"}
    monkeypatch.setattr(census, "recorded", lambda: listed)
    monkeypatch.setattr(census, "admitted_code", census.admitted_code.__wrapped__)
    assert "flax.nnx.bridge.wrappers:ToNNX.__call__" in ungated()
