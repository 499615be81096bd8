import asyncio
import functools
import gc
import io
import os
import threading
import time
import tracemalloc
from concurrent.futures import Future, ThreadPoolExecutor, wait

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import scenarios
from support.gate import Gate, disk_full

import pyjaxckpt as ckpt
from pyjaxckpt._format.container import FRAME_BYTES

pytestmark = pytest.mark.core


def test_values_are_safe_once_the_call_returns(tmp_path):
    tree = {"donated": jnp.arange(4096.0), "deleted": jnp.ones(9), "host": np.zeros((3, 2)).T}
    tree |= {"key": jax.random.key(7), "log": [1]}
    metadata = {"seen": [1]}
    expected = ckpt.dumps(tree, metadata=metadata)
    with Gate() as gate:
        ckpt.save_async(tmp_path / "file", np.ones(2), progress=gate)
        future = ckpt.save_async(tmp_path / "file", tree, metadata=metadata)
        jax.jit(lambda x: x * 0, donate_argnums=0)(tree["donated"]).block_until_ready()
        tree["deleted"].delete()
        tree["key"].delete()
        tree["host"] += 1
        tree["log"].append(2)
        metadata["seen"].append(2)
        assert not future.done()
        assert not future.cancel()
    future.result()
    assert (tmp_path / "file").read_bytes() == expected


def test_the_last_call_wins(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    with Gate() as gate:
        futures = [ckpt.save_async(tmp_path / "f", np.array(i), progress=gate) for i in range(3)]
        ckpt.save(tmp_path / "elsewhere", 1)  # which does not wait for them
        blocking = threading.Thread(target=ckpt.save, args=(tmp_path / "link" / "f", "last"))
        blocking.start()
        blocking.join(0.2)
        assert not (tmp_path / "f").exists()
    blocking.join()
    assert all(future.done() for future in futures)
    assert ckpt.load(tmp_path / "f") == "last"


def test_a_relative_path_is_fixed_at_the_call(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    with Gate() as gate:
        ckpt.save_async("file", np.ones(2), progress=gate)
        future = ckpt.save_async("file", 5)
        monkeypatch.chdir("other")
    future.result()
    assert ckpt.load(tmp_path / "file") == 5


@pytest.mark.parametrize(
    ("tree", "options", "error", "message"),
    [
        ({"lock": threading.Lock()}, {}, ckpt.UnsupportedError, "lock"),
        (1, {"metadata": {"a": [{1, 2}]}}, ckpt.UnsupportedError, r"metadata\['a'\]\[0\]"),
        (1, {"metadata": {"loss": float("nan")}}, ckpt.UnsupportedError, "finite"),
        (1, {"metadata": {"loss": np.ones(2)}}, ckpt.UnsupportedError, "loss"),
        (1, {"metadata": {1: 2}}, ckpt.UnsupportedError, "keys"),
        (1, {"metadata": [1]}, TypeError, "dictionary"),
        (1, {"compress": "gzip"}, TypeError, "zstd level"),
        (1, {"compress": 23}, ValueError, "zstd level"),
        (1, {"skip": "a"}, TypeError, "list"),
        (1, {"progress": "yes"}, TypeError, "progress"),
        (1, {"timeout": 0}, ValueError, "timeout"),
    ],
)
@pytest.mark.parametrize("name", ["save", "save_async"])
def test_bad_input_raises_at_the_call(tmp_path, name, tree, options, error, message):
    with pytest.raises(error, match=message):
        getattr(ckpt, name)(tmp_path / "file", tree, **options)
    assert not os.listdir(tmp_path)


def test_metadata_becomes_json(tmp_path):
    given = {"shape": (2, np.int64(3)), "loss": jnp.bfloat16(0.5), "done": np.True_}
    ckpt.save(tmp_path / "file", 1, metadata=given)
    assert ckpt.info(tmp_path / "file").metadata == {"shape": [2, 3], "loss": 0.5, "done": True}
    given["self"] = given
    with pytest.raises(ckpt.UnsupportedError, match="nesting"):
        ckpt.dumps(1, metadata=given)


@pytest.mark.parametrize("wrap", [lambda x: [x, x], lambda x: {"a": x, "b": (x,)}])
def test_metadata_that_shares_its_lists_is_refused_before_it_unfolds(wrap):
    shared = []
    for depth in range(30):
        shared = wrap(shared)
        if depth == 2:
            ckpt.dumps(1, metadata={"shared": shared})
    with pytest.raises(ckpt.UnsupportedError, match="size of metadata"):
        ckpt.dumps(1, metadata={"shared": shared})


def test_a_failure_reaches_the_future_and_spares_the_rest(tmp_path, capsys):
    ckpt.save(tmp_path / "file", "old")
    failed = ckpt.save_async(tmp_path / "file", np.ones(3), progress=disk_full)
    ckpt.save_async(tmp_path / "next", 2).result()
    with pytest.raises(OSError, match="No space"):
        failed.result()
    assert ckpt.load(tmp_path / "file") == "old"
    assert sorted(os.listdir(tmp_path)) == ["file", "next"]
    del failed
    gc.collect()
    assert "pyjaxckpt" not in capsys.readouterr().err


def test_a_dropped_failure_is_printed_at_once(tmp_path, capsys):
    deadline = time.monotonic() + 60
    ckpt.save_async(tmp_path / "file", np.ones(3), progress=disk_full)
    ckpt.save_async(tmp_path / "file", 2).result()
    printed = ""
    while "No space" not in printed and time.monotonic() < deadline:
        printed += capsys.readouterr().err
    assert "No space" in printed


@pytest.mark.parametrize("progress", [None, disk_full])
def test_a_finished_save_lets_go_of_its_copy(tmp_path, progress):
    array = np.ones(1 << 21)
    tracemalloc.start()
    try:
        future = ckpt.save_async(tmp_path / "file", array, progress=progress)
        ckpt.save_async(tmp_path / "file", 2).result()
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (future.exception() is None) == (progress is None)
    assert array.nbytes < peak < 1.5 * array.nbytes
    assert held < array.nbytes / 2


@pytest.mark.parametrize("call", ["save", "save_async", "manager"])
def test_a_callback_can_save_and_wait(tmp_path, call):
    manager, finished = ckpt.Manager(tmp_path / "run"), Future()
    calls = {
        "save": lambda: ckpt.save(tmp_path / "file", "last"),
        "save_async": lambda: ckpt.save_async(tmp_path / "file", "last").result(),
        "manager": lambda: manager.save(2, "last").result(),
    }
    with Gate() as gate:
        first = manager.save(1, np.ones(2), progress=gate)
        first.add_done_callback(lambda _: finished.set_result(calls[call]()))
        ckpt.save_async(tmp_path / "file", np.ones(2), progress=gate)
    finished.result(120)
    assert (manager.load() if call == "manager" else ckpt.load(tmp_path / "file")) == "last"


def test_saves_to_other_places_do_not_wait(tmp_path):
    streams = io.BytesIO(), io.BytesIO()
    with Gate() as gate:
        ckpt.Manager(tmp_path / "slow").save(1, np.ones(2), progress=gate)
        slow = ckpt.save_async(streams[0], np.ones(2), progress=gate)
        ckpt.Manager(tmp_path / "fast").save(1, 1).result(120)
        ckpt.save_async(streams[1], 1).result(120)
        assert not slow.done()


@pytest.mark.parametrize(
    "read",
    [
        lambda path: ckpt.load(path)["w"],
        lambda path: ckpt.load_into(path, {"w": np.zeros(3)})["w"],
        lambda path: ckpt.load_arrays(path)["w"],
        lambda path: np.ones(ckpt.info(path).arrays["w"].shape),
        lambda path: ckpt.Manager(path.parent).load()["w"],
        lambda path: ckpt.Manager(path.parent).load(1)["w"],
    ],
)
def test_a_read_waits_for_saves_to_its_path(tmp_path, read):
    path = tmp_path / "step-00000001.jaxckpt"
    ckpt.save(path, {"w": np.zeros(2)})
    with ThreadPoolExecutor() as pool, Gate() as gate:
        ckpt.save_async(path, {"w": np.ones(3)}, progress=gate)
        reading = pool.submit(read, path)
        wait([reading], 0.1)
    assert reading.result().tolist() == [1, 1, 1]


def test_the_result_tells_what_the_save_took(tmp_path):
    with Gate() as gate:
        future = ckpt.save_async(tmp_path / "file", np.ones(100), progress=gate)
        time.sleep(0.05)
    result = future.result()
    assert (result.path, result.nbytes) == (str(tmp_path / "file"), 800)
    assert 0 < result.held_seconds <= result.seconds - 0.05


def test_inside_an_event_loop(tmp_path):
    async def main():
        ckpt.save(tmp_path / "a", np.ones(1 << 20))
        await asyncio.wrap_future(ckpt.save_async(tmp_path / "b", ckpt.load(tmp_path / "a")))
        return ckpt.load(tmp_path / "b").sum()

    assert asyncio.run(main()) == 1 << 20


@pytest.mark.parametrize("collective", [False, True])
def test_threads_that_overwrite_and_read_see_whole_versions(tmp_path, collective):
    def save(version):
        tree = [np.full(1 << 16, version), np.full(3, version)]
        ckpt.save(tmp_path / "shared", tree, collective=collective)

    def work(worker):
        for turn in range(10):
            save(10 * worker + turn)
            assert len(np.unique(np.concatenate(ckpt.load(tmp_path / "shared")))) == 1

    save(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert gc.isenabled()


@pytest.mark.parametrize("collective", [False, True])
def test_a_reader_that_is_overtaken_gets_one_version(tmp_path, collective):
    def save(version):
        ckpt.save(tmp_path / "c", [jnp.full(1 << 20, version), version], collective=collective)

    def overwrite_once(path, struct):
        if not overwritten:
            overwritten.append(save(2))

    overwritten = []
    save(1)
    array, version = ckpt.load(tmp_path / "c", sharding=overwrite_once)
    assert overwritten
    assert set(np.unique(array)) == {version}


def test_a_directory_stays_a_directory(tmp_path):
    ckpt.save(tmp_path / "c", np.ones(3), collective=True)
    (tmp_path / "c" / "notes.txt").write_text("mine")
    before = set(os.listdir(tmp_path / "c"))
    with pytest.raises(OSError, match="No space"):
        ckpt.save(tmp_path / "c", np.zeros(3), progress=disk_full)
    assert ckpt.load(tmp_path / "c").sum() == 3
    ckpt.save(tmp_path / "c", np.full(3, 2))
    after = set(os.listdir(tmp_path / "c"))
    assert len(after) == 3
    assert before & after == {"manifest.jaxckpt", "notes.txt"}
    assert ckpt.load(tmp_path / "c").sum() == 6


def test_other_directories_and_files_are_not_replaced(tmp_path):
    ckpt.save(tmp_path / "file", 1)
    with pytest.raises(IsADirectoryError, match="not a checkpoint"):
        ckpt.save(tmp_path, 2)
    with pytest.raises(NotADirectoryError, match="collective"):
        ckpt.save(tmp_path / "file", 2, collective=True)
    assert os.listdir(tmp_path) == ["file"]
    assert ckpt.load(tmp_path / "file") == 1


@pytest.mark.parametrize("compress", [False, True])
def test_a_manifest_past_its_limit_is_refused_before_any_data(tmp_path, monkeypatch, compress):
    tree = [np.zeros(1000 + i) for i in range(60)]
    save = functools.partial(ckpt.save, collective=True, compress=compress)
    save(tmp_path / "fits", tree)
    size = (tmp_path / "fits" / "manifest.jaxckpt").stat().st_size - FRAME_BYTES
    monkeypatch.setattr("pyjaxckpt._format.limits.MANIFEST_BYTES", size - 1)
    with pytest.raises(ckpt.UnsupportedError, match="among 2 checkpoints.*fewer arrays"):
        save(tmp_path / "refused", tree)
    assert not (tmp_path / "refused").exists()
    save(tmp_path / "half", tree[:30])
    save(tmp_path / "stacked", np.concatenate(tree))
    monkeypatch.setattr("pyjaxckpt._format.limits.MANIFEST_BYTES", int(size * 1.1))
    save(tmp_path / "near the limit", tree)


ENDING = """
import atexit, sys, threading, time
import numpy as np
import pyjaxckpt as ckpt
from support.gate import disk_full

folder, big = sys.argv[1], np.ones(1 << 20)
atexit.register(lambda: ckpt.save_async(f"{folder}/at-exit", big))
ending = threading.Event()
ckpt.save_async(f"{folder}/slow", big, progress=lambda *_: (ending.wait(), time.sleep(0.05)))
kept = ckpt.save_async(f"{folder}/lost", big, progress=disk_full)
ckpt.Manager(f"{folder}/run").save(3, big)
ending.set()
"""


def test_a_program_that_ends_finishes_its_saves(tmp_path):
    (outcome,) = scenarios.finish([scenarios.start("-c", ENDING, tmp_path)])
    assert outcome.status == 1, outcome.output
    for tree in (ckpt.load(tmp_path / "slow"), ckpt.load(tmp_path / "at-exit")):
        assert tree.sum() == 1 << 20
    assert ckpt.Manager(tmp_path / "run").steps() == [3]
    assert f"save to {tmp_path / 'lost'} failed" in outcome.output
    assert "No space" in outcome.output


STATUS = """
import atexit, sys
atexit.register(print, "tidied up")
import numpy as np, pyjaxckpt as ckpt
from support.gate import disk_full

log = open(sys.argv[1] + ".log", "w")
log.write("unflushed")
manager = ckpt.Manager(sys.argv[1])
save = lambda: manager.save(1, np.ones(3), progress=disk_full)
"""
ENDINGS = {"save()": 1, "save().exception()": 0, "atexit.register(save)": 1}


def test_a_failure_that_nothing_has_seen_fails_the_program(tmp_path):
    processes = [
        scenarios.start("-c", STATUS + line, tmp_path / str(i)) for i, line in enumerate(ENDINGS)
    ]
    outcomes = scenarios.finish(processes)
    assert [outcome.status for outcome in outcomes] == list(ENDINGS.values())
    assert all("tidied up" in outcome.output for outcome in outcomes)
    assert [file.read_text() for file in tmp_path.glob("*.log")] == ["unflushed"] * 3
