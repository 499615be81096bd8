"""Check what release 1.0 makes of files that today's code writes. Exits with 1 on a failure.

    python tests/frozen/with_release_1_0.py

It takes that release from the git history, so it needs a full clone, and `make test` leaves it out.
"""

import argparse
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import pyjaxckpt as ckpt

COMMIT = "a9f5a86"
ROOT = Path(__file__).resolve().parents[2]
WEIGHTS = {"w": jnp.arange(6.0).reshape(2, 3), "n": np.arange(300), "b": jnp.ones(4, "bfloat16")}


def plain_tree():
    import equinox as eqx
    import optax

    key = jax.random.key(0)
    model = eqx.nn.MLP(2, 2, 4, 1, activation=lambda x: 2 * jnp.tanh(x), key=key)
    state = optax.adam(1e-3).init(eqx.filter(model, eqx.is_array))
    return {"model": model, "optimiser": state, "key": key, "step": 7, **WEIGHTS}


def counter():
    count = 0

    def advance():
        nonlocal count
        count += 1

    return advance, lambda: count


def write(folder):
    """Save the files, and return the features that release 1.0 lacks for each."""
    tree = plain_tree()
    ckpt.save(folder / "plain", tree)
    ckpt.save(folder / "compressed", tree, compress=True)
    with ckpt.Manager(folder / "run", incremental=True) as manager:
        for step in (1, 2, 3):
            manager.save(step, tree, metrics={"loss": 1 / step}, local={"seen": step})
        manager.add_metrics(3, {"accuracy": 0.5})
    values = {
        "extended_objects": counter(),
        "extended_codecs": re.compile("a+"),
        "jaxprs": jax.make_jaxpr(lambda x: x * WEIGHTS["w"])(1.0),
        "exported": jax.export.export(jax.jit(jnp.sin))(1.0),
    }
    for feature, value in values.items():
        ckpt.save(folder / feature, {**WEIGHTS, "new": value})
    program = ckpt.program(lambda tree, x: tree["w"] * x, 1.0)
    ckpt.save(folder / "programs", WEIGHTS, programs={"scale": program})
    lacking = {feature: [feature] for feature in [*values, "programs"]}
    return {"plain": [], "compressed": [], "run": [], **lacking}


def digests(arrays):
    return {
        name: [str(array.dtype), list(array.shape), hashlib.sha256(array.tobytes()).hexdigest()]
        for name, array in arrays.items()
    }


def observe(path):
    """What the imported release makes of one file or run, as JSON."""
    seen = {"version": ckpt.__version__}
    if path.is_dir():
        manager = ckpt.Manager(path, metric="loss")
        seen["steps"] = [manager.steps(), manager.best_step()]
        path = path / f"step-{manager.latest_step():08}.jaxckpt"
    seen["arrays"] = digests(ckpt.load_arrays(path))
    try:
        tree = ckpt.load(path, trust=[__name__, jax.export.Exported])
    except ckpt.FormatError as error:
        return seen | {"refusal": str(error)}
    # Saving it again shows that the tree holds every array, and the call that its code is there.
    seen["tree"] = digests(ckpt.load_arrays(io.BytesIO(ckpt.dumps(tree))))
    if "model" in tree:
        seen["results"] = [tree["step"], tree["model"](jnp.ones(2)).tolist()]
    return seen


def observe_with_the_release(folder, names):
    archive = subprocess.check_output(["git", "archive", COMMIT, "pyjaxckpt"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder / "release", filter="data")
    command = [sys.executable, __file__, "--observe", *(folder / name for name in names)]
    environment = {**os.environ, "PYTHONPATH": str(folder / "release")}
    return json.loads(subprocess.check_output(command, env=environment))


def problem_with(old, new, lacking):
    if old["version"] != "1.0.0":
        return f"it was read by release {old['version']}"
    if not new["arrays"] or old["arrays"] != new["arrays"]:
        return "its arrays differ"
    if not lacking:
        is_same = all(old.get(key) == new.get(key) for key in ("tree", "results", "steps"))
        return old.get("refusal") or (None if is_same else "its tree differs")
    # The message begins with the path, and the files are named for their features.
    refusal = old.get("refusal", "").partition("too new")[2]
    return None if all(name in refusal for name in lacking) else f"load does not name {lacking}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--observe", nargs="+", type=Path, help=argparse.SUPPRESS)
    paths = parser.parse_args().observe
    if paths:
        print(json.dumps([observe(path) for path in paths]))
        return 0
    failures = 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        cases = write(folder)
        for name, old in zip(cases, observe_with_the_release(folder, cases), strict=True):
            problem = problem_with(old, observe(folder / name), cases[name])
            outcome = old.get("refusal", "the tree loads").removeprefix(f"{folder / name}: ")
            summary = f"{len(old['arrays'])} arrays are read, and {outcome}"
            print(f"FAILED {name}: {problem}" if problem else f"ok     {name}: {summary}")
            failures += bool(problem)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
