"""What every store must do, checked through its real client against a server on 127.0.0.1."""

import errno
import itertools
import shutil
import signal
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.faulty_server import HANG_UP
from support.stores import PIECE
from werkzeug.wrappers import Response

import pyjaxckpt as ckpt
from pyjaxckpt._storage import driver_errors
from pyjaxckpt._storage.base import FAR_AWAY
from pyjaxckpt._storage.remote import RemotePlace


def on(*kinds):
    cases = [pytest.param(k, marks=[pytest.mark.node] if k == "azure" else []) for k in kinds]
    return pytest.mark.parametrize("store", cases, indirect=True)


BUCKETS = ("s3", "gcs", "azure")
on_buckets, on_servers = on(*BUCKETS), on("http", *BUCKETS)
on_writable = on("local", "memory", "cached", "ftp", *BUCKETS)
on_all = on("local", "memory", "cached", "ftp", "http", *BUCKETS)
on_dated = on("local", "memory", "cached", "http", *BUCKETS)  # FTP tells no versions apart
both_layouts = pytest.mark.parametrize("collective", [False, True], ids=["file", "directory"])
LARGE = np.random.default_rng(0).bytes(2 * PIECE + 5)
both_sizes = pytest.mark.parametrize("new", [b"new", LARGE], ids=["small", "large"])


def save(store, name, tree, **options):
    writer = store.writer or store
    ckpt.save(writer.url(name), tree, **writer.keywords, **options)


def load(store, name, **options):
    return ckpt.load(store.url(name), **store.keywords, **options)


# Runs


@on_writable
@both_sizes
def test_an_exclusive_write_replaces_nothing(store, new):
    for name in ("free", "taken"):
        with suppress(FileExistsError), store.place(name).exclusive().create() as write:
            write([new])
            if name == "taken":
                store.put(name, b"first")
    assert (store.get("free"), store.get("taken")) == (new, b"first")
    assert sorted(store.place().list()) == ["free", "taken"]


@on_buckets
@pytest.mark.parametrize("local", [None, "mine"])
def test_a_step_whose_commit_is_repeated_does_not_mistake_itself_for_a_rival(store, local):
    manager, lost = ckpt.Manager(store.root, **store.keywords), []

    def lose_the_first_reply(request):
        is_last = local is None or "manifest" in request.url
        if is_last and store.server.is_commit(request) and not lost:
            lost.append(request)
            return 503

    store.server.after = lose_the_first_reply
    error = manager.save(1, "ours", local=local).exception()
    assert lost and not isinstance(error, FileExistsError)
    assert (manager.load(), manager.load_local()) == ("ours", local)


@on("s3", "gcs")
@pytest.mark.parametrize("stalls", ["all", "the commit"])
def test_a_stalled_store_times_out(store, stalls):
    released = threading.Event()

    def stall(request):
        if stalls == "all" or store.server.is_commit(request):
            released.wait(120)
            return 403

    store.server.before = stall
    try:
        with pytest.raises(TimeoutError, match="within 0.5 s.*raise `timeout`"):
            ckpt.Manager(store.root, timeout=0.5, **store.keywords).save(1, 1).result()
    finally:
        released.set()


@on("s3", "gcs")
@pytest.mark.parametrize("local", [None, "mine"])
def test_ranking_reads_only_the_summaries_of_new_steps(store, local, monkeypatch):
    monkeypatch.setattr(store.server, "page_size", 1000, raising=False)
    trainer = ckpt.Manager(store.root, metric="loss", **store.keywords)
    reader = ckpt.Manager(store.root, read_only=True, **store.keywords)
    state = {f"layer {i}": np.ones(1) for i in range(500)}

    def cost_of_best(expected):
        store.server.requests.clear()
        with counting_reads_of(RemotePlace) as sizes:
            assert reader.best_step() == expected
        return len(store.server.requests), sum(sizes)

    for step in range(1, 7):
        trainer.save(step, state, metrics={"loss": 1 / step}, local=local).result()
    assert cost_of_best(6) == (1 + 6, 6 * 1024)
    assert cost_of_best(6) == (1, 0)
    trainer.add_metrics(2, {"loss": 0.01})
    assert cost_of_best(2)[0] == 2
    trainer.save(3, state, metrics={"loss": 0}, local=local, overwrite=True).result()
    assert cost_of_best(3) == (2, 1024)


@contextmanager
def counting_reads_of(cls):
    sizes, get = [], cls.get

    def counted(*arguments):
        sizes.append(len(data := get(*arguments)))
        return data

    with mock.patch.object(cls, "get", counted):
        yield sizes


@on("s3")
def test_a_retry_is_logged(store, caplog):
    save(store, "file", 1)
    faults = iter([503])
    store.server.before = lambda request: next(faults, None)
    assert load(store, "file") == 1
    assert [(r.event, r.errno) for r in caplog.records if r.name == "pyjaxckpt"] == [
        ("retry", errno.EBUSY)
    ]


# Reading


@on_all
def test_any_range_is_read(store):
    store.put("a", LARGE)
    with closing(store.place("a").open()) as source:
        assert source.size == len(LARGE)
        for start, size in [(0, 1), (5, 0), (PIECE - 3, 70_000), (len(LARGE) - 9, 9)]:
            assert bytes(source.read(start, size)) == LARGE[start : start + size]
        buffers = [bytearray(3), np.empty(4, np.uint8)]
        source.read_into(10, buffers)
        assert b"".join(buffers) == LARGE[10:17]


@on_all
def test_an_empty_file(store):
    store.put("a", b"")
    assert store.get("a") == b"" and store.place("a").kind() == "file"
    assert store.place("a").open_whole(100).size == 0


@on_all
def test_what_is_missing_is_named(store):
    store.put("folder/a", b"1")
    for name in ("absent", "fold", "folder/absent"):
        place = store.place(name)
        assert place.kind() is None and place.list() == {}
        for ask in (place.version, place.modified, lambda: load(store, name)):  # noqa: B023
            with pytest.raises(FileNotFoundError) as caught:
                ask()
            assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, store.url(name))


@on_dated
def test_a_file_knows_its_age_and_its_neighbours(store):
    store.put("folder/a", b"1")
    store.put("folder/b c", b"2")
    place = store.place().child("folder").child("a")
    assert abs(place.modified() - time.time()) < 600
    assert place.sibling("b c").name == store.url("folder/b c")
    assert bytes(place.sibling("b c").open_whole(9).read(0, 1)) == b"2"
    assert store.place("folder/").sibling("other").name == store.url("other")


@on_dated
def test_an_overwrite_of_the_same_size_is_noticed(store):
    old, new = LARGE[:100_000], LARGE[1:100_001]
    store.put("a", old)
    place = store.place("a")
    with closing(place.open()) as source:
        version = place.version()
        assert place.version() == version and not source.has_changed()
        store.put("a", new)
        assert place.version() != version
        assert source.has_changed() or bytes(source.read(0, len(old))) == old
    assert store.get("a") == new


@on_all
@both_layouts
def test_a_name_is_used_as_given(store, collective):
    name = "lr=[0.1] a::b/m[1]* c::d? 100%25 模+&"
    save(store, name, "old", collective=collective)
    assert load(store, name) == "old"
    save(store, name, "new")
    assert load(store, name) == "new"
    assert list((store.writer or store).place().list()) == [name.partition("/")[0]]


@on_all
def test_a_trailing_slash_names_a_directory(store):
    with pytest.raises(IsADirectoryError, match="ends in a slash"):
        save(store, "a/", 1)
    save(store, "a/", 2, collective=True)
    assert load(store, "a/") == load(store, "a") == 2


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip", "ftp"])
@pytest.mark.slow
def test_a_driver_with_one_handle_gives_the_right_bytes(open_store, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(RemotePlace, "tuning", FAR_AWAY._replace(request_bytes=1 << 20))
    tree = {f"w{i}": np.arange(150_000.0) + i / 8 for i in range(4)}
    ckpt.save(tmp_path / "all/file.jaxckpt", tree)
    ckpt.save_arrays(tmp_path / "all/shards/model.safetensors", tree, shard_size=3 << 20)
    ckpt.Manager(tmp_path / "all/run").save(3, tree, local="mine").result()
    if kind == "ftp":
        store = open_store(kind).under("one handle")
        for file in filter(Path.is_file, tmp_path.rglob("*")):
            store.put(str(file.relative_to(tmp_path / "all")), file.read_bytes())
        url, options = store.url, store.keywords
    else:
        archive = shutil.make_archive(tmp_path / "archive", kind, tmp_path, "all")
        url, options = lambda name: f"{kind[-3:]}://all/{name}::{archive}", {}
    manager = ckpt.Manager(url("run"), **options)
    names = "file.jaxckpt", "shards", "shards/model.safetensors.index.json"
    for path in (*map(url, names), manager.path()):
        np.testing.assert_equal(ckpt.load_arrays(path, **options), tree)
    assert manager.load_local() == "mine"
    with pytest.raises(FileNotFoundError, match="absent"):
        ckpt.load(url("absent"), **options)


@on("http", "gcs", "s3")
@both_layouts
def test_replies_that_hold_only_the_start_of_a_range(store, collective, monkeypatch):
    save(store, "a", np.arange(50_000), collective=collective)
    answer = store.server.answer

    def cut_short(request):
        first, _, last = request.headers.get("Range", "bytes=-")[6:].partition("-")
        if first and last:
            request.environ["HTTP_RANGE"] = f"bytes={first}-{min(int(last), int(first) + 9999)}"
        return answer(type(request)(request.environ))

    monkeypatch.setattr(store.server, "answer", cut_short)
    np.testing.assert_array_equal(load(store, "a"), np.arange(50_000))


@on("http")
def test_an_address_reaches_the_server_as_it_was_spelt(store):
    ckpt.save_arrays(
        store.writer.url("model.safetensors"), {"a": np.ones(1), "b": np.ones(1)}, shard_size=8
    )
    query = "type=a%2Fb&Signature=x%7Ey%3d+z"
    store.server.requests.clear()
    assert len(ckpt.load_arrays(f"{store.url('model.safetensors.index.json')}?{query}")) == 2
    assert {request.query_string.decode() for request in store.server.requests} == {query}


@on("s3")
def test_an_empty_page_does_not_end_a_listing(store, monkeypatch):
    ckpt.Manager(store.root, **store.keywords).save(1, "state", local=0).result()
    answer = store.server.answer
    empty = "<IsTruncated>true</IsTruncated><NextContinuationToken>on</NextContinuationToken>"

    def begin_with_an_empty_page(request):
        if "list-type" in request.args and "continuation-token" not in request.args:
            return Response(f"<ListBucketResult>{empty}</ListBucketResult>")
        query = request.environ["QUERY_STRING"].replace("continuation-token=on", "")
        return answer(type(request)(request.environ | {"QUERY_STRING": query}))

    monkeypatch.setattr(store.server, "answer", begin_with_an_empty_page)
    assert ckpt.Manager(store.root, **store.keywords).load() == "state"


# Writing


@on_writable
@pytest.mark.parametrize("size", [PIECE, PIECE + 1, 2 * PIECE])
def test_a_file_is_replaced_all_at_once(store, size):
    store.put("a", b"old")
    with store.place("a").create(size) as write:
        write([LARGE[:1], memoryview(LARGE)[1:size]])
        assert store.get("a") == b"old"
    assert store.get("a") == LARGE[:size]
    assert store.place().list() == {"a": size}


@on_writable
@pytest.mark.parametrize(
    ("new", "error"), [(b"new", ValueError), (LARGE, KeyboardInterrupt)], ids=["small", "large"]
)
def test_a_write_that_is_given_up_leaves_nothing(store, new, error):
    store.put("a", b"old")
    for name in ("a", "b"):
        with pytest.raises(error), store.place(name).create() as write:
            write([new])
            raise error
    assert store.place().list() == {"a": 3} and store.get("a") == b"old"


@on_writable
def test_listing(store):
    for name in ["run/b", "run/a/x", "run/a/y/z", "run2/c", *(f"run/{n}" for n in range(4))]:
        store.put(name, b"12")
    expected = {"a": None, "b": 2, "0": 2, "1": 2, "2": 2, "3": 2}
    assert store.place("run").list() == store.place("run/").list() == expected
    assert [store.place(name).kind() for name in ("run/a", "run/b")] == ["directory", "file"]
    with pytest.raises(IsADirectoryError):
        store.place("run/a").open()


@on_writable
def test_removing(store):
    for name in ("folder/[a]", "folder/a", "kept"):
        store.put(name, b"1")
    store.place("folder/[a]").remove()
    store.place("folder/absent").remove()
    with suppress(OSError):
        store.place("folder").remove()
    assert store.place("folder").list() == {"a": 1}
    store.place("folder/a").remove()
    store.place("folder").remove()
    assert store.place().list() == {"kept": 1}


@on_writable
def test_a_duplicate_is_whole_or_absent(store):
    store.put("a", LARGE)
    store.put("taken", b"mine")
    assert not store.place("b").duplicate(store.place("absent"))
    assert not store.place("taken").duplicate(store.place("a"))
    assert store.place("new/[b]").duplicate(store.place("a")) == store.can_copy
    store.place("a").remove()
    if store.can_copy:
        assert store.get("new/[b]") == LARGE
    assert store.place().list() == {"taken": 4} | ({"new": None} if store.can_copy else {})


@on_writable
@both_layouts
@pytest.mark.slow
def test_a_run(store, collective):
    with ckpt.Manager(store.root, keep_last=2, collective=collective, **store.keywords) as manager:
        for step in range(3):
            manager.save(step, np.full(3, step))
        assert manager.steps() == [1, 2] and manager.load().tolist() == [2, 2, 2]
    assert "step-00000000.jaxckpt" not in store.place().list()


# Faults


@on_servers
@pytest.mark.parametrize(
    ("fault", "number"),
    [
        (401, errno.EACCES),
        (403, errno.EACCES),
        (429, errno.EBUSY),
        (500, errno.EIO),
        (503, errno.EBUSY),
        (HANG_UP, errno.ECONNABORTED),
    ],
)
def test_a_fault_is_the_right_error_and_never_a_missing_file(store, fault, number, monkeypatch):
    monkeypatch.setattr(driver_errors, "_PAUSES", (0,))
    store.put("a", LARGE[:100_000])
    place = store.place("a")
    source = place.open()
    calls = [lambda: load(store, "a"), lambda: source.read(0, 1), place.kind, store.place().list]
    if not store.writer:
        calls += [place.remove, lambda: store.put("a", b"new")]
    store.server.before = lambda request: fault
    for call in calls:
        store.server.requests.clear()
        with pytest.raises(OSError) as caught:
            call()
        assert caught.value.errno == number and store.root in str(caught.value)
        assert len(store.server.requests) <= 4 * store.own_tries


@on_servers
@pytest.mark.parametrize("fault", [503, HANG_UP])
def test_a_read_outlasts_a_passing_fault_at_any_request(store, fault):
    save(store, "a", np.arange(20_000), collective=True)
    for first in itertools.count(1):
        failing = range(first, first + store.own_tries + 1)
        store.server.requests.clear()
        store.server.before = lambda request: len(store.server.requests) in failing and fault  # noqa: B023
        np.testing.assert_array_equal(load(store, "a"), np.arange(20_000))
        if len(store.server.requests) < first:
            break
    assert first > 3


@on_buckets
def test_a_refusal_of_any_request_leaves_the_old_file(store):
    store.put("a", b"old")
    store.server.requests.clear()
    store.put("b", LARGE)
    for refused in range(1, len(store.server.requests) + 1):
        count = itertools.count(1)
        store.server.before = lambda request: next(count) == refused  # noqa: B023
        with pytest.raises(PermissionError):
            store.put("a", LARGE)
        store.server.heal()
        assert store.get("a") == b"old"


@on_buckets
@both_sizes
def test_a_commit_whose_reply_is_lost_is_not_undone(store, new):
    store.put("a", b"old")
    store.server.requests.clear()
    store.server.after = lambda request: store.server.is_commit(request) and HANG_UP
    with pytest.raises(OSError) as caught:
        store.put("a", new)
    assert not isinstance(caught.value, FileNotFoundError)
    assert "DELETE" not in [request.method for request in store.server.requests]
    assert store.get("a") == new


def interrupt_at(store, is_due):
    """Press Ctrl-C when such a request arrives, and carry the request out a little later."""
    delivered = threading.Event()

    def handle(number, frame):
        delivered.set()
        raise KeyboardInterrupt

    def hook(request):
        if is_due(request) and not delivered.is_set():
            time.sleep(0.02)  # so that the caller is waiting for the reply
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            delivered.wait(60)
            time.sleep(0.1)

    signal.signal(signal.SIGINT, handle)
    store.server.before = hook


@pytest.fixture
def handler_restored():
    before = signal.getsignal(signal.SIGINT)
    yield
    signal.signal(signal.SIGINT, before)


@on_buckets
@both_sizes
def test_a_commit_that_is_interrupted_ends_before_the_call_does(store, new, handler_restored):
    store.put("a", b"old")
    interrupt_at(store, store.server.is_commit)
    with pytest.raises(KeyboardInterrupt):
        store.put("a", new)
    assert store.get("a") == new


@on_buckets
@pytest.mark.parametrize("fault", ["Ctrl-C", "lost reply"])
def test_a_directory_survives_a_fault_in_its_commit(store, fault, handler_restored):
    def is_manifest(request):
        return store.server.is_commit(request) and "manifest" in request.url

    save(store, "a", np.zeros(3), collective=True)
    if fault == "Ctrl-C":
        interrupt_at(store, is_manifest)
    else:
        store.server.after = lambda request: is_manifest(request) and HANG_UP
    with pytest.raises(KeyboardInterrupt if fault == "Ctrl-C" else OSError):
        save(store, "a", np.ones(3))
    assert load(store, "a").tolist() == [1, 1, 1]


@on_buckets
def test_a_deletion_that_fails_does_not_fail_the_save(store):
    with ckpt.Manager(store.root, keep_last=1, **store.keywords) as manager:
        manager.save(0, "first").result()
        store.server.before = lambda request: request.method == "DELETE" and 503
        with pytest.warns(ckpt.CheckpointWarning, match="503"):
            manager.save(1, "second").result()
            manager.wait()
        store.server.heal()
        manager.save(2, "third")
        manager.wait()
        assert manager.steps() == [2]


@on_buckets
def test_credentials_that_can_only_write(store):
    store.server.before = lambda request: request.method not in ("PUT", "POST")
    save(store, "a", np.frombuffer(LARGE, np.uint8))
    with pytest.raises(PermissionError):
        load(store, "a")
    store.server.heal()
    assert load(store, "a").tobytes() == LARGE


@on_servers
@both_layouts
def test_credentials_that_can_only_read_objects(store, collective):
    """They cannot list, and so S3 refuses them a name that it lacks, instead of saying so."""
    save(store, "a", np.arange(3), collective=collective)
    store.server.before = lambda request: (
        request.method not in ("GET", "HEAD")
        or "prefix" in request.args
        or (collective and request.path.endswith("/a"))
    )
    assert load(store, "a").tolist() == [0, 1, 2]
    assert ckpt.load_arrays(store.url("a"), **store.keywords)
    ckpt.verify(store.url("a"), **store.keywords)


@on("http", "gcs", "azure")  # test_s3.py has this for S3
@pytest.mark.parametrize(("collective", "size"), [(False, 100), (False, 300_000), (True, 100)])
def test_a_reader_gets_one_version_of_an_overwrite(store, collective, size):
    def write(version, size):
        save(store, "a", [np.full(size, version, np.uint8) for _ in "ab"], collective=collective)

    def overwrite(request):
        if len(store.server.requests) == moment:
            store.server.heal()
            write(2, size)

    seen = set()
    for moment in itertools.count(1):  # before each request of the reader in turn
        write(1, 150_000)
        store.server.requests.clear()
        store.server.before = overwrite
        (version,) = np.unique(np.concatenate(load(store, "a")))
        seen.add(version)
        if len(store.server.requests) < moment:
            break
    assert seen == {1, 2}
