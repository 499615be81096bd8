"""An open checkpoint never changes, so it can be loaded from any number of times."""

import dataclasses
from contextlib import closing

import msgspec
import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._io import checkpoint
from pyjaxckpt._storage.streams import BytesPlace

pytestmark = pytest.mark.core


@dataclasses.dataclass
class Before:
    rate: float
    tags: set


@dataclasses.dataclass
class After:
    speed: float
    tags: set
    added: int = 7


@pytest.fixture
def opened(monkeypatch):
    """Every load in the test reads this one open checkpoint."""
    data = ckpt.dumps({"config": Before(0.5, {"a"}), "w": np.arange(3)}, metadata={"by": ["me"]})
    with closing(checkpoint.Checkpoint(BytesPlace(data))) as one:
        monkeypatch.setattr(checkpoint, "read", lambda place, action, first=None: action(one))
        monkeypatch.setattr(checkpoint, "open_one_version", lambda place: one)
        monkeypatch.setattr(checkpoint, "open_exactly", lambda place: one)
        yield one


def test_loads_with_edits_leave_it_as_it_was(opened):
    before = msgspec.json.encode([opened.manifest, opened.graph])
    rename = {f"{__name__}:Before": After, (After, "rate"): "speed"}
    for _ in range(2):
        with pytest.warns(ckpt.CheckpointWarning, match="added"):
            edited = ckpt.load("any", rename=rename, replace={"w": "mine"})
        assert edited == {"config": After(0.5, {"a"}), "w": "mine"}
        filled = ckpt.load_into(
            "any", After(0.0, set()), select="config", rename=rename, skip=["added"]
        )
        assert filled == After(0.5, {"a"})
        assert ckpt.load("any", replace={"": 1}) == 1
        ckpt.info("any").metadata["by"].append("you")
        plain = ckpt.load("any")
        assert (plain["config"], plain["w"].tolist()) == (Before(0.5, {"a"}), [0, 1, 2])
        plain["w"] += 1
    assert msgspec.json.encode([opened.manifest, opened.graph]) == before


def test_its_graph_cannot_be_assigned_to(opened):
    with pytest.raises(AttributeError, match="immutable"):
        opened.graph.root = None
    with pytest.raises(AttributeError, match="immutable"):
        opened.graph.nodes[0].items = []
    with pytest.raises(TypeError, match="assignment"):
        opened.graph.nodes[0] = None
