"""The two halves of the zoo's test, each for a process of its own.

    python stages.py save FOLDER
    python stages.py load FOLDER [OTHER_FOLDER ...]

Files in other folders come from other versions or devices, so results in use need only be close.
"""

import functools
import json
import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from zoo import CASES

import pyjaxckpt as ckpt

JAXPR_CASE = "optx_least_squares"
# These hold functions or markers in static data, which compare by identity.
INCOMPARABLE = {
    *("eqx_stateful_raw", "linen_train_state", "nnx_cycle", "nnx_optimizer", JAXPR_CASE),
}
# A wrapper copies the annotations that it finds, and Python 3.14 shows it fewer than 3.13 does.
HOLD_ANNOTATIONS = {"eqx_filter_jit"}


def on_own_thread(function, *arguments):
    """Flattening a cycle spoils a thread's recursion budget."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def use(name, obj, has_jaxprs=True):
    return CASES[name].use(obj) if has_jaxprs or name != JAXPR_CASE else obj.value


def save(folder):
    import compare

    record = {}
    for name, case in CASES.items():
        obj = case.build()
        ckpt.save(folder / f"{name}.jaxckpt", obj)
        has_leaves = name != "nnx_cycle"
        record[name] = {
            "leaves": compare.exact_leaves(obj) if has_leaves else None,
            "use": compare.result_bits(use(name, obj)),
        }
    (folder / "record.json").write_text(json.dumps(record, separators=(",", ":")))


def read(folder, name):
    return ckpt.load(folder / f"{name}.jaxckpt", trust=[CASES[name].module, "zoo_core"])


@functools.cache
def built(name):
    return CASES[name].build()


def check(name, obj, expected, is_same_version):
    import compare
    import jax

    if expected["leaves"] is not None:
        assert compare.exact_leaves(obj) == expected["leaves"]
    fresh = built(name)
    if name not in INCOMPARABLE and (is_same_version or name not in HOLD_ANNOTATIONS):
        difference = compare.structure_diff(jax.tree.structure(obj), jax.tree.structure(fresh))
        assert difference is None, difference
    has_jaxprs = expected["leaves"] is not None  # the first release's file skips its jaxpr
    result = use(name, obj, has_jaxprs)
    if is_same_version:
        assert compare.result_bits(result) == expected["use"]
    elif compare.result_bits(result) != expected["use"]:
        wanted = use(name, fresh, has_jaxprs)
        if not compare.are_close(result, wanted):
            # Building may round differently here, and Adam magnifies a gradient of about zero.
            wanted = use(name, compare.with_arrays_of(obj, fresh), has_jaxprs)
        assert compare.are_close(result, wanted), (result, wanted)


def attempt(function, *arguments):
    try:
        return on_own_thread(function, *arguments), None
    except Exception:
        return None, traceback.format_exc()


def load(*folders):
    """Everything is read before anything is built, so the libraries start unimported."""
    loaded = {(f, name): attempt(read, f, name) for f in folders for name in CASES}
    records = {f: json.loads((f / "record.json").read_text()) for f in folders}
    for (folder, name), (obj, failure) in loaded.items():
        failure = (
            failure or attempt(check, name, obj, records[folder][name], folder == folders[0])[1]
        )
        print("\nscenario:", json.dumps([f"{folder.name}/{name}", failure]), flush=True)


if __name__ == "__main__":
    # Most of the time goes to compiling, and the load compiles what the save has compiled already.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{sys.argv[2]}-compiled"
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    {"save": save, "load": load}[sys.argv[1]](*map(Path, sys.argv[2:]))
