"""Real objects of many libraries, from one process to another with another hash seed.

The same process also opens the frozen files of each released format, whichever versions of the
libraries are installed. With ZOO_EXCHANGE set to a folder, it opens what runs on other Pythons
have left there, and leaves its own.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import scenarios
from zoo import CASES

STAGES = Path(__file__).with_name("stages.py")
FROZEN = STAGES.parents[1] / "frozen" / "format-1" / "zoo"
EXCHANGE = os.environ.get("ZOO_EXCHANGE")
OURS = f"python-{sys.version_info.minor}"
OTHERS = [f for f in Path(EXCHANGE).glob("python-*") if f.name != OURS] if EXCHANGE else []


FOREIGN = [*OTHERS, FROZEN]


def stage(seed, *arguments):
    process = scenarios.start(STAGES, *arguments, environment={"PYTHONHASHSEED": str(seed)})
    (finished,) = scenarios.finish([process], timeout=900)
    assert finished.status == 0, finished.output
    return finished


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh", numbered=False)
    stage(1, "save", folder)
    return folder


@pytest.fixture(scope="module")
def outcome(folder):
    if EXCHANGE:
        shutil.copytree(folder, Path(EXCHANGE, OURS), dirs_exist_ok=True)
    return stage(2, "load", folder, *FOREIGN)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("origin", ["fresh", *(folder.name for folder in FOREIGN)])
@pytest.mark.slow
def test_comes_back(outcome, origin, name):
    outcome.check(f"{origin}/{name}")


@pytest.fixture(scope="module")
def without_libraries(folder):
    return scenarios.finish([scenarios.start(STAGES.with_name("without_libraries.py"), folder)])[0]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_stand_ins_save_again_as_the_same_bytes(without_libraries, name):
    without_libraries.check(name)
