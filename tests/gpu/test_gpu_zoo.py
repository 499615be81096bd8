"""The zoo, saved on a GPU and on CPU, and each loaded on both."""

from pathlib import Path

import pytest
from support import scenarios

pytestmark = pytest.mark.gpu
STAGES = Path(__file__).parents[1] / "zoo" / "stages.py"
PLATFORMS = {
    "cpu": {},
    # Kernels chosen by timing would round differently from one process to the next.
    "gpu": {"JAX_PLATFORMS": "cuda,cpu", "XLA_FLAGS": "--xla_gpu_autotune_level=0"},
}


def on_both(stage, folders):
    processes = [
        scenarios.start(STAGES, stage, *folders(name), environment=environment)
        for name, environment in PLATFORMS.items()
    ]
    outcomes = scenarios.finish(processes)
    for outcome in outcomes:
        assert outcome.status == 0, outcome.output
    return dict(zip(PLATFORMS, outcomes))


@pytest.fixture(scope="module")
def loads(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name, numbered=False) for name in PLATFORMS}
    on_both("save", lambda name: [folders[name]])
    return on_both("load", lambda name: [folders[name], *{*folders.values()} - {folders[name]}])


@pytest.mark.parametrize("loaded_on", PLATFORMS)
@pytest.mark.parametrize("saved_on", PLATFORMS)
def test_every_case_comes_back(loads, saved_on, loaded_on):
    found = loads[loaded_on].failures.items()
    cases = {name: failure for name, failure in found if name.startswith(f"{saved_on}/")}
    assert cases
    assert {name: failure for name, failure in cases.items() if failure} == {}
