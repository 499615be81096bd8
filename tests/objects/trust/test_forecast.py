"""What `show` says of a name is what `load` does, for all that the known libraries export.

The file is also its own worker script.
"""

import importlib
import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import pytest
from support import scenarios

import pyjaxckpt as ckpt
from pyjaxckpt._objects.libraries import library_of


def save_each_export(folder):
    from support.admitted import EXPORTING

    from pyjaxckpt._io.checkpoint import Checkpoint
    from pyjaxckpt._objects.libraries import LIBRARIES
    from pyjaxckpt._objects.trust import forecast
    from pyjaxckpt._storage.streams import BytesPlace

    files = {}
    for module in {*EXPORTING, *(name for one in LIBRARIES.values() for name in one.public)}:
        for name, obj in list(vars(importlib.import_module(module)).items()):
            try:
                data = ckpt.dumps(obj) if name[0] != "_" else None
            except (ckpt.UnsupportedError, ckpt.CheckpointWarning):
                continue
            graph = data and Checkpoint(BytesPlace(data)).graph
            if graph and getattr(graph.root, "name", ""):
                files[graph.root.name] = forecast.judge(graph)[graph.root.name], data.hex()
    (folder / "files.json").write_text(json.dumps(files))


def loads(data):
    try:
        ckpt.loads(bytes.fromhex(data))
    except ckpt.UntrustedError:
        return False
    return True


def load_each_export(folder):
    """Defaults go first, while the process has imported nothing that a load did not."""
    files = json.loads((folder / "files.json").read_text())
    counts = Counter(verdict for verdict, _ in files.values())
    assert counts["default"] > 1500 and counts["trust"] > 500, counts
    wrong = [name for name, (said, data) in files.items() if said == "default" and not loads(data)]
    for name, (said, data) in files.items():
        importlib.import_module(name.partition(":")[0])
        if library_of(name.partition(":")[0]) and loads(data) == (said in ("trust", "place")):
            wrong.append(name)
    assert not wrong, wrong


@pytest.mark.slow
def test_the_forecast_agrees_with_load_on_every_exported_name(tmp_path):
    for stage in ("save_each_export", "load_each_export"):
        scenarios.finish([scenarios.start(__file__, stage, tmp_path)])[0].check(stage)


if __name__ == "__main__":
    warnings.simplefilter("error", ckpt.CheckpointWarning)
    scenarios.run([globals()[sys.argv[1]]], Path(sys.argv[2]))
