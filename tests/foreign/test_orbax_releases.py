"""Files that each generation of Orbax and Flax really wrote, on a disk and in a bucket."""

import json
import shutil
from pathlib import Path

import equinox as eqx
import fsspec
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorstore
from flax import serialization
from support import stores

import pyjaxckpt as ckpt

ARCHIVES = Path(__file__).with_name("orbax_releases")
TREES = "plain", "with_text", "aggregated", "without_database", "zarr3", "flax_run/checkpoint_1"
RUNS = "run", "run_of_items", "flax_run", "v1_run"
# Each release, with what it could not write yet.
RELEASES = {
    "0.2.7": ("with_text", "zarr3", "v1_run"),
    "0.4.4": ("without_database", "zarr3", "v1_run"),
    **dict.fromkeys(["0.5.10", "0.6.4", "0.11.5"], ("v1_run",)),
    "0.12.13": (),
}


def written(layouts):
    return [(r, layout) for r in RELEASES for layout in layouts if layout not in RELEASES[r]]


def tree(step):
    layer = {"kernel": jnp.arange(6.0).reshape(2, 3) + step, "bias": np.full(3, step, "float32")}
    layers = [layer, {"scale": jnp.full(2, step, jnp.bfloat16)}]
    return {"params": {"layers": layers}, "step": step, "rate": 0.5, "nothing": None}


def assert_is_tree(loaded, step, **extra):
    """Release 0.2 does not tell a number from an array of no dimensions."""
    numbers = {name: np.asarray(loaded[name]).item() for name in ("step", "rate")}
    assert repr(loaded | numbers) == repr(tree(step) | extra)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    for release in RELEASES:
        shutil.unpack_archive(ARCHIVES / f"{release}.tar.gz", folder / release, filter="data")
    fsspec.filesystem("memory").put(str(folder), "/releases", recursive=True)
    yield folder
    fsspec.filesystem("memory").rm("/releases", recursive=True)


@pytest.fixture(params=["disk", "store"])
def root(request, folder):
    return str(folder) if request.param == "disk" else "memory://releases"


@pytest.mark.parametrize(("release", "layout"), written(TREES))
def test_a_tree(root, release, layout):
    extra = {"name": "first"} if layout == "with_text" else {}
    loaded = ckpt.load_into(f"{root}/{release}/{layout}", tree(0) | extra)
    assert_is_tree(loaded, 1, **extra)


def test_a_tree_of_the_v1_interface(root):
    assert repr(ckpt.load_into(f"{root}/0.12.13/v1", tree(0), select="state")) == repr(tree(1))


@pytest.mark.parametrize(("release", "layout"), written(RUNS))
def test_a_run(convert, root, release, layout):
    convert(f"{root}/{release}/{layout}", "new", "--strict")
    manager = ckpt.Manager("new")
    assert manager.steps() == [1, 2]
    select = "state" if layout == "run_of_items" else None
    assert_is_tree(manager.load_into(tree(0), select=select), 2)
    if layout == "run_of_items":
        assert manager.load(select="config") == {"width": 3}
    elif layout != "flax_run":
        assert (manager.metrics(), ckpt.info(manager.path()).metadata) == (
            {"loss": 0.5},
            {"lr": 0.125},
        )


def test_the_aggregate_alone_does_not_pass_for_the_weights(convert, folder):
    with pytest.raises(ckpt.UnsupportedError, match="kernel: .*Name their folder"):
        convert(folder / "0.2.7/aggregated/checkpoint", "new.jaxckpt")


def uncommit(step):
    (step / "commit_success.txt").unlink()
    notes = step / "_CHECKPOINT_METADATA"
    notes.write_text(json.dumps(json.loads(notes.read_text()) | {"commit_timestamp_nsecs": None}))


@pytest.mark.parametrize(
    ("release", "crash"),
    [
        ("0.12.13", uncommit),
        ("0.4.4", lambda step: (step.with_name("1") / "commit_success.txt").touch()),
        ("0.4.4", lambda step: (step / "default").rename(step / "default.orbax-checkpoint-tmp-1")),
    ],
)
def test_a_step_that_was_not_committed_is_not_taken(convert, folder, tmp_path, release, crash):
    shutil.copytree(folder / release / "run", tmp_path / "old")
    crash(tmp_path / "old" / "2")
    convert("old", "new")
    assert ckpt.Manager("new").steps() == [1]
    if crash is uncommit:
        with pytest.raises(ckpt.FormatError, match="did not finish"):
            ckpt.load_arrays("old/2")


@pytest.mark.parametrize("step", [-1, 1e-05, 2.5, 1e16])
def test_a_step_that_is_no_count_is_not_misread(convert, tmp_path, step):
    (tmp_path / "old").mkdir()
    for number in (0, step):
        (tmp_path / f"old/checkpoint_{number}").write_bytes(serialization.to_bytes({"w": 1}))
    with pytest.raises(ckpt.UnsupportedError, match="whole step number"):
        convert("old", "new")


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    stores.keep_to_this_machine(monkeypatch)
    store = stores.open_gcs(monkeypatch, tmp_path)
    store.server.page_size = 100
    yield store
    store.server.close()


def upload(bucket, folder):
    for file in filter(Path.is_file, folder.rglob("*")):
        bucket.server.put(str(file.relative_to(folder.parent)), file.read_bytes())
    return bucket.url(folder.name)


@pytest.mark.parametrize("options", [{}, {"use_ocdbt": False}, {"use_zarr3": True}], ids=str)
def test_only_what_is_asked_for_is_fetched_from_a_bucket(bucket, tmp_path, options):
    import orbax.checkpoint as ocp

    rng = np.random.default_rng(0)
    weights = {name: rng.random((64, 2048), "float32") for name in ("a", "b", "c")}
    chunks = dict.fromkeys(weights, ocp.SaveArgs(chunk_byte_size=64 << 10))
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)) as checkpointer:
        checkpointer.save(tmp_path / "model", args=ocp.args.PyTreeSave(weights, save_args=chunks))
    url, sent, answer = upload(bucket, tmp_path / "model"), [], bucket.server.answer

    def counted(request):
        sent.append(len((reply := answer(request)).data))
        return reply

    bucket.server.answer = counted
    np.testing.assert_equal(
        ckpt.load_arrays(url, select=["b"], **bucket.keywords), {"b": weights["b"]}
    )
    assert sum(sent) < 1.2 * weights["b"].nbytes
    with ckpt.Reader(url, **bucket.keywords) as reader:
        sent.clear()
        np.testing.assert_array_equal(reader["c"][9:12, 700:900], weights["c"][9:12, 700:900])
    assert sum(sent) < weights["c"].nbytes / 2


class Affine(eqx.Module):
    kernel: jax.Array
    bias: jax.Array

    def __call__(self, x):
        return x @ self.kernel + self.bias


def test_one_model_comes_from_every_source(bucket, folder, tmp_path):
    layer = tree(1)["params"]["layers"][0]
    trained, like = (
        Affine(**jax.tree.map(jnp.asarray, layer)),
        Affine(jnp.zeros((2, 3)), jnp.zeros(3)),
    )
    (tmp_path / "flax.msgpack").write_bytes(serialization.to_bytes(layer))
    ckpt.save_arrays(tmp_path / "shards/model.safetensors", layer, shard_size=24)
    url = upload(bucket, folder / "0.12.13/plain")
    models = [
        *(
            ckpt.load_into(source, like)
            for source in (layer, tmp_path / "flax.msgpack", tmp_path / "shards")
        ),
        *(
            ckpt.load_into(folder / release / "plain", like, select="params.layers.0")
            for release in RELEASES
        ),
        ckpt.load_into(url, like, select="params.layers.0", **bucket.keywords),
    ]
    assert [model(jnp.ones(2)).tolist() for model in models] == [trained(jnp.ones(2)).tolist()] * 10


def test_on_gcs_an_old_checkpoint_needs_its_mark(bucket, folder):
    url = upload(bucket, folder / "0.4.4/run/1")
    with pytest.raises(ckpt.FormatError, match="did not finish.*commit_success.txt"):
        ckpt.load_arrays(url, **bucket.keywords)
    bucket.put("1/commit_success.txt", b"")
    assert repr(ckpt.load_into(f"{url}/default", tree(0), **bucket.keywords)) == repr(tree(1))


def test_a_deep_index_is_read_as_tensorstore_reads_it(tmp_path):
    from pyjaxckpt._foreign.orbax.remote_keys import Database
    from pyjaxckpt._storage.local import LocalPlace

    small = {"max_decoded_node_bytes": 150, "max_inline_value_bytes": 4}
    spec = {"driver": "ocdbt", "base": f"file://{tmp_path}/", "config": small}
    values = {f"params.layer{i // 3}/0.{i}": b"x" * i for i in range(40)}
    theirs = tensorstore.KvStore.open(spec).result()
    for key, value in values.items():
        theirs[key] = value
    assert Database(LocalPlace(str(tmp_path))).get_all([*values, "absent"]) == values
