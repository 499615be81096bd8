"""When a load gives back the very object that was saved, and when a copy."""

import collections
import dataclasses
import enum
import threading

import jax
import numpy as np
import pytest
from support import scenarios
from support.crafted import MarkedModules
from support.trips import trip

import pyjaxckpt as ckpt

pytestmark = pytest.mark.core

PACKAGE = """
    import numpy as np

    class Model:
        def __init__(self):
            self.params, self.step = {"w": np.zeros(3)}, 0

    class Config:
        def __init__(self):
            self.lr = 0.1

    class Constraint:
        def __eq__(self, other):
            return type(other) is Constraint
        def __hash__(self):
            return 0

    class Marker:
        pass

    class Layer:
        AUTO = Marker()
        def __init__(self, domain=Constraint(), *, mode=Marker()):
            self.domain, self.mode, self.size = domain, mode, Layer.AUTO

    model, config, real = Model(), Config(), Constraint()
"""
RESUME = """
import sys
import pyjaxckpt as ckpt

tree = ckpt.load(sys.argv[1], trust=["project"])
import project

assert tree["model"].params["w"].tolist() == [7, 7, 7]
assert (tree["model"].step, tree["config"].lr) == (1000, 0.5)
assert project.model.params["w"].tolist() == [0, 0, 0]
assert (project.model.step, project.config.lr) == (0, 0.1)
assert tree["real"] is project.real
for name, value in vars(project.Layer()).items():
    assert getattr(tree["layer"], name) is value, name
"""


@pytest.fixture(params=[True, False], ids=["installed", "own"])
def project(request, tmp_path):
    with MarkedModules(tmp_path) as modules:
        yield modules.load("project", PACKAGE, installed=request.param)


@pytest.mark.parametrize("project", [True], indirect=True, ids=["installed"])
def test_a_trained_global_keeps_its_weights_in_a_fresh_process(project, tmp_path):
    project.model.params["w"] += 7
    project.model.step, project.config.lr = 1000, 0.5
    tree = {name: getattr(project, name) for name in ("model", "config", "real")}
    ckpt.save(tmp_path / "f", tree | {"layer": project.Layer()})
    assert list(ckpt.info(tmp_path / "f").arrays) == ["model.params.w"]
    script = tmp_path / "site-packages" / "resume.py"  # so that the package is on its path
    script.write_text(RESUME)
    (outcome,) = scenarios.finish([scenarios.start(script, tmp_path / "f")])
    assert outcome.status == 0, outcome.output


def test_a_singleton_is_told_from_an_equal_instance(project):
    real, other = trip([project.real, project.Constraint()], trust=["project"])
    assert real is project.real
    assert other == project.real and other is not project.real


@pytest.mark.parametrize("name", ["domain", "mode", "size"])
def test_defaults_and_class_attributes_come_back_as_themselves(project, name):
    layer = project.Layer()
    assert getattr(trip(layer, trust=["project"]), name) is getattr(layer, name)


def test_only_a_library_s_global_is_returned_and_only_while_it_is_equal(project):
    data = ckpt.dumps(project.config)
    is_installed = "site-packages" in project.__file__
    assert (ckpt.loads(data, trust=["project"]) is project.config) == is_installed
    project.config.lr = 0.5
    assert (ckpt.loads(data, trust=["project"]).lr, project.config.lr) == (0.1, 0.5)
    del project.config
    assert ckpt.loads(data, trust=["project"]).lr == 0.1


def test_training_a_global_after_the_save_does_not_reach_the_loaded_one(project):
    data = ckpt.dumps(project.model)
    project.model.params["w"][1] = 1
    assert ckpt.loads(data, trust=["project"]).params["w"].tolist() == [0, 0, 0]
    assert project.model.params["w"].tolist() == [0, 1, 0]


class Mode(enum.Enum):
    TRAIN = 1
    EVAL = 2


@dataclasses.dataclass
class Settings:
    lr: float = 0.1


@jax.tree_util.register_pytree_node_class
class Agent:
    """Its lock cannot be stored, so the only way is through flatten and unflatten."""

    def __init__(self, w, name="new"):
        self.w, self.name, self.lock = w, name, threading.Lock()
        self.mode, self.settings, self.num_hashes = Mode.TRAIN, Settings(), 1
        self.rng, self.replay = np.random.default_rng(0), collections.deque()
        self.target = {"w": np.zeros(2)}

    def tree_flatten(self):
        return (self.w,), self.name

    @classmethod
    def tree_unflatten(cls, name, children):
        return cls(*children, name)


def test_unflatten_is_used_when_it_brings_everything_back():
    live = Agent(np.arange(2.0), "trained")
    loaded = trip(live)
    assert (loaded.w.tolist(), loaded.name, loaded.lock.locked()) == ([0, 1], "trained", False)
    assert loaded.rng.random() == live.rng.random()


CHANGES = {
    "enum": lambda agent: setattr(agent, "mode", Mode.EVAL),
    "setting": lambda agent: setattr(agent.settings, "lr", 9.0),
    "named like a hash": lambda agent: setattr(agent, "num_hashes", 8),
    "new attribute": lambda agent: setattr(agent, "best", 0.5),
    "generator": lambda agent: agent.rng.random(),
    "buffer": lambda agent: agent.replay.append(np.ones(3)),
    "weights": lambda agent: agent.target["w"].fill(1),
    "dtype": lambda agent: agent.target.update(w=np.zeros(2, np.float32)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_unflatten_is_refused_when_it_would_reset_something(change):
    agent = Agent(np.arange(2.0))
    CHANGES[change](agent)
    with pytest.raises(ckpt.UnsupportedError, match="cannot save agent"):
        ckpt.dumps({"agent": agent})
