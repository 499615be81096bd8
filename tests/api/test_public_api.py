"""Programs written against a release keep working: what is here may grow, and never shrink."""

import inspect
import operator
import os
import re

import jax
import numpy as np
import pytest

import pyjaxckpt as ckpt
from pyjaxckpt._api.keywords import LoadIntoKeywords, LoadKeywords

SAVE = (
    "metadata=None, compress=False, skip=(), progress=None, collective=None, timeout=600,"
    " storage_options=None, dtype=None, programs=None, source=False"
)
SIGNATURES = {
    "save": f"path, tree, *, {SAVE}",
    "save_async": f"path, tree, *, {SAVE}",
    "dumps": "tree, *, metadata=None, compress=False, skip=(), progress=None, dtype=None,"
    " programs=None, source=False",
    "program": "fn, *example_args, shapes=None, platforms=('cpu', 'cuda', 'tpu'), gradient=False",
    "load_program": "path, name=None, *, trust=(), sharding=None, storage_options=None",
    "Program.apply": "self, weights, /, *args, **kwargs",
    "load": "path, *, trust=(), select=None, replace=None, rename=None, arrays='saved',"
    " dtype=None, sharding=None, mmap=False, progress=None, storage_options=None,"
    " stand_ins=False",
    "check": "tree, *, skip=(), trust=()",
    "trust": "*entries",
    "formerly": "*old_names, fields=None, upgrade=None",
    "load_with_source": "path, digest=None, **load_options",
    "loads": "data, **load_options",
    "load_into": "path, like, *, select=None, skip=(), dtype=None, sharding=None, trust=(),"
    " rename=None, progress=None, storage_options=None, paths=None, missing='error', extra='error',"
    " report=None",
    "save_arrays": "path, tree, *, select=None, paths=None, dtype=None, metadata=None,"
    " shard_size=5000000000, progress=None, storage_options=None",
    "average": "sources, destination, *, weights=None, select=None, progress=None,"
    " storage_options=None",
    "Mapped": "source, *, to_model=None, to_file=None",
    "Reader": "path, *, storage_options=None",
    "Reader.load": "self, **load_options",
    "Reader.close": "self",
    "LazyArray.astype": "self, dtype",
    "load_arrays": "path, *, select=None, progress=None, storage_options=None",
    "info": "path, *, storage_options=None",
    "verify": "path, *, storage_options=None, progress=None",
    "register": "cls, *, to_state, from_state, version=1, subclasses=False",
    "Manager": "directory, *, keep_last=None, keep_best=None, keep_every=None, metric=None,"
    " mode=None, collective=None, timeout=600, storage_options=None, trust=(), rename=None,"
    " save_every=None, save_every_seconds=None, on_preemption=False, incremental=False,"
    " read_only=False, keep_every_seconds=None, keep_unscored=False, source=False",
    "Manager.save": "self, step, tree, *, metrics=None, overwrite=False, metadata=None,"
    " compress=False, skip=(), progress=None, dtype=None, local=None, programs=None,"
    " source=None, collective=None, timeout=None, storage_options=None",
    "Manager.follow": "self, timeout=None",
    "Manager.load": "self, step=None, **load_options",
    "Manager.load_into": "self, like, step=None, **options",
    "Manager.load_local": "self, step=None, **load_options",
    "Manager.load_all_local": "self, step=None, **load_options",
    "Manager.should_save": "self, step",
    "Manager.add_metrics": "self, step, metrics",
    "Manager.delete": "self, step",
    "Manager.rewind": "self, step",
    "Manager.clean": "self, *, older_than=86400",
    "Manager.is_saving": "self",
    "Manager.metrics": "self, step=None",
    "Manager.path": "self, step=None",
    **{f"Manager.{name}": "self" for name in ("steps", "latest_step", "best_step", "wait")},
}
ERRORS = ["FormatError", "MismatchError", "UnsupportedError", "UntrustedError"]
ERRORS += ["PeerTimeoutError", "StepExistsError", "StepNotFoundError"]
CLASSES = [
    "ArrayInfo",
    "Info",
    "LazyArray",
    "LoadReport",
    "Program",
    "ProgramInfo",
    "ProgramSpec",
    "Report",
    "SaveResult",
    "ShardingInfo",
    "SourceInfo",
    "StandIn",
    "TrustGrant",
]
ALIASES = ["ArraysAs", "Location", "Progress", "Rename", "Replace", "ShardingRule"]
ALIASES += ["PathTable", "Selection", "StorageOptions", "TreePath"]


def test_names():
    others = ["CheckpointError", "CheckpointWarning", "__version__", *ERRORS, *CLASSES, *ALIASES]
    assert all(hasattr(ckpt, name) for name in ckpt.__all__)
    assert set(ckpt.__all__) == {*others, *(name for name in SIGNATURES if "." not in name)}
    assert all(issubclass(getattr(ckpt, name), ckpt.CheckpointError) for name in ERRORS)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    found = inspect.signature(operator.attrgetter(name)(ckpt)).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in found])
    assert str(bare) == f"({SIGNATURES[name]})"


def test_every_member_of_a_manager_is_pinned():
    members = {f"Manager.{name}" for name in dir(ckpt.Manager) if not name.startswith("_")}
    assert members - set(SIGNATURES) == {"Manager.preempted"}
    assert isinstance(ckpt.Manager.preempted, property)


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_docstring_has_arguments_a_result_and_an_example(name):
    target = operator.attrgetter(name)(ckpt)
    text, signature = inspect.getdoc(target), inspect.signature(target)
    section = re.search(r"(?s)\nArgs:\n(.*?)\n\n", text)
    described = re.findall(r"(?m)^    \**(\w+): ", section[1]) if section else []
    assert sorted(described) == sorted(set(signature.parameters) - {"self"})
    assert ("\nReturns:\n" in text) == (signature.return_annotation is not None)
    assert "\nExamples:\n    >>> " in text


@pytest.mark.parametrize(
    ("keywords", "call"), [(LoadKeywords, ckpt.load), (LoadIntoKeywords, ckpt.load_into)]
)
def test_keywords_that_are_passed_on_are_all_typed(keywords, call):
    parameters = inspect.signature(call).parameters.values()
    assert keywords.__optional_keys__ == {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_what_info_offers(tmp_path):
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "x"), jax.P("x"))
    tree = {"w": jax.device_put(np.ones((2, 3), "float16"), sharding), "f": abs}
    with ckpt.Manager(tmp_path) as manager:
        manager.save(7, tree, metrics={"loss": 0.5}, metadata={"by": "me"})
    path = manager.path(7)
    info = ckpt.info(path)

    def members(record):
        return {name: getattr(record, name) for name in dir(record) if name[0] != "_"}

    assert info.libraries["pyjaxckpt"] == ckpt.__version__
    assert members(info) == {
        **{"path": path, "metadata": {"by": "me"}, "step": 7, "metrics": {"loss": 0.5}},
        **{"names": ("builtins:abs",), "features": ("objects",), "libraries": info.libraries},
        **{"arrays": {"w": info.arrays["w"]}, "nbytes": 12, "stored_bytes": os.path.getsize(path)},
        **{"programs": {}, "source": None, "unreadable": {}},
    }
    array = info.arrays["w"]
    assert members(array) == {
        **{"shape": (2, 3), "size": 6, "dtype": "float16", "kind": "jax", "prng": None},
        **{"nbytes": 12, "stored_bytes": 12, "weak_type": False, "committed": True},
        "sharding": array.sharding,
    }
    assert members(array.sharding) == {
        **{"platform": jax.default_backend(), "devices": (0,), "memory": None},
        **{"mesh": (("x", 1),), "spec": (("x",),)},
    }
