import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xxhash
from support.gate import Gate, disk_full

import pyjaxckpt as ckpt
from pyjaxckpt._io import writer
from pyjaxckpt._saving import incremental
from pyjaxckpt._storage.local import LocalPlace

pytestmark = pytest.mark.core


@pytest.fixture(autouse=True)
def small_blocks_and_no_syncing(monkeypatch):
    monkeypatch.setattr(writer, "BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr("pyjaxckpt._storage.atomic._sync", lambda fd: None)


def weights(convert=np.asarray):
    rng = np.random.default_rng(0)
    shapes = {"kernel": (256, 256), "adapter": (256, 2)}
    return [{k: convert(rng.random(s, "float32")) for k, s in shapes.items()} for _ in range(4)]


def train(layers):
    for layer in layers:
        layer["adapter"] += 1  # in place for NumPy
    return layers


def on_disk(folder):
    files = [file.stat() for file in folder.rglob("*") if file.is_file()]
    return sum({file.st_ino: file.st_size for file in files}.values())


def assert_holds(manager, tree, step=None):
    ckpt.verify(manager.path(step))
    assert ckpt.dumps(manager.load(step)) == ckpt.dumps(tree)


def largest_part(manager):
    return max(os.scandir(manager.path()), key=lambda file: file.stat().st_size).path


def flip_a_bit(path, unseen):
    before = os.stat(path)
    with open(path, "r+b") as file:
        file.seek(100_000)
        byte = file.read(1)[0]
        file.seek(100_000)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(0, before.st_mtime_ns + (0 if unseen else 10**9)))


@pytest.mark.parametrize("case", ["numpy", "jax", "jit", "compressed", "restarts", "cast"])
def test_frozen_weights_are_stored_once(tmp_path, case):
    tree = weights(jnp.asarray if case in ("jax", "jit") else np.asarray)
    step_of = jax.jit(train, donate_argnums=0) if case == "jit" else train
    options = {"compress": case == "compressed", "dtype": "float16" if case == "cast" else None}
    manager, expected = ckpt.Manager(tmp_path, incremental=True), {}
    for step in range(20):
        tree = step_of(tree)
        if case == "restarts":
            manager = ckpt.Manager(tmp_path, incremental=True)
        manager.save(step, tree, **options).result()
        if step in (0, 1, 19):
            expected[step] = ckpt.dumps(tree, **options)
    assert on_disk(tmp_path) < 1.4 * len(expected[0])
    for step, data in expected.items():
        assert_holds(manager, ckpt.loads(data), step)
        manager.delete(step)


def test_any_change_is_stored(tmp_path):
    tree = {"w": np.zeros((300, 300), "float32"), "other": np.ones(9000), "empty": np.ones(0)}

    def negate_the_last_zero():
        tree["w"][-1, -1] = -0.0

    def change_the_middle():
        tree["w"][150, 7] = 1

    changes = [
        lambda: None,
        negate_the_last_zero,
        change_the_middle,
        lambda: tree.update(w=tree["w"].T),
        lambda: tree.update(w=tree["w"].view("int32")),
        lambda: tree.update(w=tree["w"].astype(">i4")),
        lambda: tree.update(w=tree["w"].reshape(900, 100)),
        lambda: tree.update(other=tree["w"], w=tree["other"]),
        lambda: tree.update(tree, first=tree.pop("other")),
        lambda: tree.update(w=jnp.asarray(tree["w"]), key=jax.random.key(0)),
        lambda: tree.update(w=tree["w"].at[-1].set(2)),
        tree.clear,
    ]
    manager = ckpt.Manager(tmp_path, incremental=True, keep_last=1)
    for number, change in enumerate(changes):
        change()
        for step in (2 * number, 2 * number + 1):
            manager.save(step, tree, compress=number % 5 == 4)
            assert_holds(manager, tree)


def test_a_change_after_the_call_is_not_stored(tmp_path):
    tree, manager = weights(), ckpt.Manager(tmp_path, incremental=True)
    manager.save(0, tree).result()
    with Gate() as gate:
        ckpt.save_async(tmp_path / "ahead", np.ones(2), progress=gate)
        manager.save(1, tree)
        for array in jax.tree.leaves(tree):
            array[-1] = 5
    assert_holds(manager, weights())
    manager.save(2, tree)
    assert_holds(manager, tree)


def test_weights_that_look_alike_are_written_twice_at_most(tmp_path):
    tree = [np.full(4096, float(i)) for i in range(64)]
    with ckpt.Manager(tmp_path, incremental=True) as manager:
        for step in range(4):
            for array in tree[::8]:
                array += 1
            before = on_disk(tmp_path)
            manager.save(step, tree).result()
    assert on_disk(tmp_path) - before < 0.15 * sum(array.nbytes for array in tree)
    assert_holds(manager, tree)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_where_links_fail_the_parts_are_written(tmp_path, monkeypatch, convert):
    monkeypatch.setattr(LocalPlace, "duplicate", lambda *_: False)
    tree, manager = weights(convert), ckpt.Manager(tmp_path, incremental=True, keep_last=1)
    for step in range(3):
        manager.save(step, train(tree), compress=True)
        assert_holds(manager, tree)


@pytest.mark.parametrize("unseen", [False, True], ids=["written to", "rotten"])
def test_damage_is_passed_on_for_a_bounded_time(tmp_path, unseen):
    tree, manager = weights(), ckpt.Manager(tmp_path, incremental=True, keep_last=1)
    manager.save(0, tree)
    flip_a_bit(largest_part(manager), unseen)
    with pytest.warns(ckpt.CheckpointWarning, match="damaged"):
        for step in range(1, 1 + (incremental.CHECK_EVERY if unseen else 1)):
            manager = ckpt.Manager(tmp_path, incremental=True, keep_last=1)
            manager.save(step, train(tree)).result()
    assert_holds(manager, tree)


@pytest.mark.parametrize("mishap", ["part", "step", "digests", "failed save", "rewind"])
def test_a_step_is_whole_whatever_became_of_the_last(tmp_path, mishap):
    tree, manager = weights(), ckpt.Manager(tmp_path, incremental=True)
    manager.save(0, tree)
    tree[0]["kernel"][-1] = 0
    manager.save(1, tree).result()
    if mishap == "part":
        os.unlink(largest_part(manager))
    elif mishap == "step":
        shutil.rmtree(manager.path())
    elif mishap == "digests":
        (file,) = tmp_path.glob("step-00000001.jaxckpt/*-digests-0")
        file.write_bytes(file.read_bytes().replace(b'"offset":64', b'"offset":32'))
        manager = ckpt.Manager(tmp_path, incremental=True)
    elif mishap == "failed save":
        tree[1]["kernel"][-1] = 0
        manager.save(2, tree, progress=disk_full)
        with pytest.raises(OSError, match="No space"):
            manager.wait()
        assert not list(tmp_path.glob("step-00000002.jaxckpt/*"))
    else:
        manager.rewind(0)
    manager.save(2, tree)
    assert_holds(manager, tree)


def test_lazy_leaves(tmp_path):
    ckpt.save(tmp_path / "base", weights())
    manager = ckpt.Manager(tmp_path / "run", incremental=True)
    with ckpt.Reader(tmp_path / "base") as reader:
        for step in range(3):
            manager.save(step, reader.load(arrays="lazy"))
    assert_holds(manager, weights())
    assert os.stat(largest_part(manager)).st_nlink == 3


def test_overwriting(tmp_path):
    tree, manager = weights(), ckpt.Manager(tmp_path, incremental=True)
    ckpt.Manager(tmp_path).save(0, "a file").result()
    for step in (0, 1, 1, 1):
        manager.save(step, train(tree), overwrite=True)
        assert_holds(manager, tree)
    assert on_disk(tmp_path) < 2.05 * len(ckpt.dumps(tree))


@pytest.mark.parametrize("size", [1, 240, 241, 1024, 100_000])
def test_one_hash_gives_the_digest_and_the_checksum(size):
    data = np.random.default_rng(size).bytes(size)
    checksum = writer._checksum_from(data, xxhash.xxh3_128_hexdigest(data))
    assert checksum == xxhash.xxh3_64_hexdigest(data)
