"""Programs written against a release keep working: what is here may grow, and never shrink."""

import inspect

import numpy as np
import pytest

import pyjaxckpt as ckpt

SAVE = (
    "metadata=None, compress=False, skip=(), progress=None, collective=None, timeout=600,"
    " storage_options=None"
)
SIGNATURES = {
    "save": f"path, tree, *, {SAVE}",
    "save_async": f"path, tree, *, {SAVE}",
    "dumps": "tree, *, metadata=None, compress=False, skip=(), progress=None",
    "load": "path, *, trust=(), select=None, replace=None, rename=None, arrays='saved',"
    " dtype=None, sharding=None, mmap=False, progress=None, storage_options=None",
    "loads": "data, **load_options",
    "load_into": "path, like, *, select=None, skip=(), dtype=None, trust=(), rename=None,"
    " progress=None, storage_options=None",
    "load_arrays": "path, *, select=None, progress=None, storage_options=None",
    "info": "path, *, storage_options=None",
    "verify": "path, *, storage_options=None, progress=None",
    "register": "cls, *, to_state, from_state, version=1",
    "Manager": "directory, *, keep_last=None, keep_best=None, keep_every=None, metric=None,"
    " mode='min', collective=None, timeout=600, storage_options=None",
    "Manager.save": "self, step, tree, *, metrics=None, overwrite=False, metadata=None,"
    " compress=False, skip=(), progress=None",
    "Manager.load": "self, step=None, **load_options",
    "Manager.metrics": "self, step=None",
    "Manager.path": "self, step=None",
    **{f"Manager.{name}": "self" for name in ("steps", "latest_step", "best_step", "wait")},
}
ERRORS = ["FormatError", "MismatchError", "UnsupportedError", "UntrustedError"]


def test_names():
    others = ["CheckpointError", "CheckpointWarning", "Info", "__version__", *ERRORS]
    assert set(ckpt.__all__) == {*others, *(name for name in SIGNATURES if "." not in name)}
    assert all(issubclass(getattr(ckpt, name), ckpt.CheckpointError) for name in ERRORS)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    target = ckpt
    for step in name.split("."):
        target = getattr(target, step)
    found = inspect.signature(target).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in found])
    assert str(bare) == f"({SIGNATURES[name]})"


def test_what_info_offers(tmp_path):
    ckpt.save(tmp_path / "f", {"w": np.ones(2)})
    info = ckpt.info(tmp_path / "f")
    for name in [
        "path",
        "metadata",
        "arrays",
        "names",
        "libraries",
        "step",
        "metrics",
        "features",
        "stored_bytes",
        "nbytes",
    ]:
        assert hasattr(info, name)
    for name in ("shape", "dtype", "kind", "nbytes", "sharding"):
        assert hasattr(info.arrays["w"], name)
