"""The real s3fs client against moto's server. The file is also its own worker script."""

import asyncio
import os
import sys
import threading
import tracemalloc
import uuid

import jax
import numpy as np
import pytest
from support import cluster, scenarios
from support.gate import disk_full
from support.sharded_state import assert_state, mesh_of, state

import pyjaxckpt as ckpt
from pyjaxckpt._storage import uploads

both_layouts = pytest.mark.parametrize("collective", [False, True], ids=["file", "directory"])
MIB = 1 << 20


@pytest.fixture(scope="module")
def server():
    from support.s3_server import ENVIRONMENT, S3Server  # slow, and the workers do not need it

    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        server = S3Server()
        yield server
        server.close()


@pytest.fixture
def s3(server):
    server.before = lambda request: None
    return {"storage_options": server.options}


@pytest.fixture(scope="module")
def boto(server):
    """Another client, which shares no cache with s3fs."""
    import boto3

    return boto3.client("s3", endpoint_url=server.endpoint)


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.fixture
def url(key):
    return f"s3://bucket/{key}"


def keys_under(boto, prefix):
    found = boto.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
    return [entry["Key"] for entry in found]


def noise(size):
    return np.random.default_rng(size).integers(0, 256, size, np.uint8)


def test_a_large_file_goes_in_pieces_and_matches_dumps(server, s3, boto, key, url):
    tree = {"big": noise(20 * MIB), "small": 1}
    server.requests.clear()
    ckpt.save(url, tree, **s3)
    assert sum("partNumber" in request.args for request in server.requests) == 3
    assert boto.get_object(Bucket="bucket", Key=key)["Body"].read() == ckpt.dumps(tree)
    np.testing.assert_array_equal(ckpt.load(url, **s3)["big"], tree["big"])
    ckpt.verify(url, **s3)


@both_layouts
@pytest.mark.parametrize("leaves", [1, 2000])
def test_info_takes_at_most_three_requests(server, s3, url, collective, leaves):
    ckpt.save(url, [np.ones(200) for _ in range(leaves)], collective=collective, **s3)
    server.requests.clear()
    assert len(ckpt.info(url, **s3).arrays) == leaves
    assert len(server.requests) <= 3


def test_reads_are_ranged_merged_and_concurrent(server, s3, url):
    tree = {"small": [noise(1000 + i) for i in range(300)], "big": noise(24 * MIB)}
    ckpt.save(url, tree, **s3)
    server.requests.clear()
    assert len(ckpt.load(url, select="small", **s3)) == 300
    assert len(server.requests) <= 3
    spans = [request.range.ranges[0] for request in server.requests]
    assert sum(-start if stop is None else stop - start for start, stop in spans) < MIB
    together = threading.Barrier(2, timeout=60)

    def meet(request):
        start, stop = request.range.ranges[0]
        if stop and stop - start > MIB:
            together.wait()

    server.before = meet
    np.testing.assert_array_equal(ckpt.load(url, select="big", **s3), tree["big"])
    assert not together.broken


@both_layouts
@pytest.mark.parametrize("fault", ["second piece", "last request", "writer"])
def test_a_failed_upload_leaves_the_old_object(server, s3, boto, key, url, collective, fault):
    def fail_late(done, total):
        if done > 12 * MIB:
            disk_full(done, total)

    ckpt.save(url, "old", collective=collective, **s3)
    before = keys_under(boto, key)
    server.before = {
        "second piece": lambda request: request.args.get("partNumber") == "2",
        "last request": lambda request: request.method == "POST" and "uploadId" in request.args,
        "writer": lambda request: False,
    }[fault]
    progress = fail_late if fault == "writer" else None
    with pytest.raises(OSError, match="refused|No space"):
        ckpt.save(url, np.zeros(17 * MIB, np.uint8), progress=progress, **s3)
    assert ckpt.load(url, **s3) == "old"
    assert keys_under(boto, key) == before
    assert not boto.list_multipart_uploads(Bucket="bucket", Prefix=key).get("Uploads")


def test_credentials_that_can_only_write(server, s3, url):
    server.before = lambda request: request.method != "PUT"
    ckpt.save(url, 1, **s3)
    with pytest.raises(PermissionError):
        ckpt.load(url, **s3)


@both_layouts
@pytest.mark.parametrize("size", [100, 600_000], ids=["shrinks", "grows"])
@pytest.mark.parametrize("leaves", [2, 1000])
@pytest.mark.slow
def test_a_reader_gets_one_version_of_an_overwrite(server, s3, url, collective, size, leaves):
    def save(version, size):
        tree = [np.full(size // leaves + 1, version, np.uint8) for _ in range(leaves)]
        ckpt.save(url, tree, collective=collective, **s3)

    def overwrite(request):
        if len(server.requests) == moment:
            server.before = lambda request: None
            save(2, size)

    seen = set()
    for moment in range(1, 10):  # before each request of the reader in turn
        save(1, 300_000)
        server.requests.clear()
        server.before = overwrite
        (version,) = np.unique(np.concatenate(ckpt.load(url, **s3)))
        seen.add(version)
        if len(server.requests) < moment:
            break
    assert seen == {1, 2}


@both_layouts
def test_a_manager(server, s3, boto, key, url, collective):
    server.requests.clear()
    rules = {"keep_last": 1, "keep_best": 1, "metric": "loss", "collective": collective}
    with ckpt.Manager(url, **rules, **s3) as manager:
        assert manager.latest_step() is None
        for step, loss in enumerate([2, 1, 3]):
            manager.save(step, np.full(3, step), metrics={"loss": loss})
        with pytest.raises(FileExistsError):
            manager.save(2, None)
        manager.save(2, "again", overwrite=True)
        assert (manager.steps(), manager.best_step(), manager.load()) == ([1, 2], 1, "again")
    assert len(keys_under(boto, key)) == (4 if collective else 2)
    assert not any("x-amz-copy-source" in request.headers for request in server.requests)


def test_what_another_client_writes_is_seen(s3, boto, key, url):
    def put(name, body):
        boto.put_object(Bucket="bucket", Key=f"{key}/{name}", Body=body)

    manager = ckpt.Manager(url, **s3)
    manager.save(1, "ours")
    assert (manager.steps(), manager.load()) == ([1], "ours")
    put("", b"")  # the marker that a console makes for a folder
    put("step-00000002.jaxckpt", ckpt.dumps("theirs"))
    put(f"step-00000003.jaxckpt/{'0' * 32}-0", b"left by a killed writer")
    assert (manager.steps(), manager.load()) == ([1, 2], "theirs")
    put("step-00000002.jaxckpt", ckpt.dumps("theirs, and longer"))
    assert manager.load() == "theirs, and longer"
    manager.save(3, "ours again")
    assert manager.load() == "ours again"
    put("step-00000004.jaxckpt", b"")
    with pytest.raises(ckpt.FormatError, match="last good step is 3"):
        manager.load()


def test_a_copy_between_disk_and_bucket_is_valid(s3, boto, key, url, tmp_path):
    ckpt.Manager(tmp_path / "up", collective=True).save(4, noise(999)).result()
    for path in (tmp_path / "up").glob("*/*"):
        boto.upload_file(path, "bucket", f"{key}/{path.relative_to(tmp_path / 'up')}")
    manager = ckpt.Manager(url, collective=True, **s3)
    manager.save(5, manager.load()).result()
    for name in keys_under(boto, key):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        boto.download_file("bucket", name, tmp_path / name)
    np.testing.assert_array_equal(ckpt.Manager(tmp_path / key).load(5), noise(999))


def test_what_is_missing_is_named(s3, url):
    for missing in (url, "s3://no-such-bucket/file"):
        with pytest.raises(FileNotFoundError, match=missing):
            ckpt.load(missing, **s3)
    with pytest.raises(FileNotFoundError, match="bucket"):
        ckpt.save("s3://no-such-bucket/file", 1, **s3)


def test_inside_an_event_loop(s3, url):
    async def main():
        ckpt.save(url, 1, **s3)
        await asyncio.wrap_future(ckpt.save_async(url, ckpt.load(url, **s3) + 1, **s3))
        return ckpt.load(url, **s3)

    assert asyncio.run(main()) == 2


def two_processes_train(url, s3):
    with ckpt.Manager(f"{url}/run", keep_last=1, **s3) as manager:
        for step in (1, 2):
            manager.save(step, state(mesh_of(2, 1), step))
        assert manager.steps() == [2]
        assert_state(manager.load(), 2, mesh_of(2, 1))
        broken = disk_full if jax.process_index() else None
        manager.save(2, state(mesh_of(2, 1), 3), overwrite=True, progress=broken)
        with pytest.raises(OSError, match="No space"):
            manager.wait()


def an_upload_needs_little_memory(url, s3):
    """Here, since the server's own memory would count in the test's process."""
    if jax.process_index() == 0:
        array = np.zeros(128 * MIB, np.uint8)
        tracemalloc.start()
        ckpt.save(f"{url}/large", array, **s3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * uploads.PIECE_BYTES < array.nbytes


def the_last_save_ends_with_the_program(url, s3):
    ckpt.save_async(f"{url}/last", state(mesh_of(2, 1), 4), **s3)


WORKERS = [two_processes_train, an_upload_needs_little_memory, the_last_save_ends_with_the_program]


@pytest.mark.slow
def test_many_hosts(server, s3, url):
    for outcome in scenarios.finish(cluster.launch(__file__, 2, url, server.endpoint)):
        for scenario in WORKERS:
            outcome.check(scenario.__name__)
        assert outcome.status == 0, outcome.output
    assert_state(ckpt.Manager(f"{url}/run", **s3).load(), 2)
    assert_state(ckpt.load(f"{url}/last", **s3), 4)


if __name__ == "__main__":
    address, endpoint = cluster.join(*sys.argv[1:])
    keys = {"key": os.environ["AWS_ACCESS_KEY_ID"], "secret": os.environ["AWS_SECRET_ACCESS_KEY"]}
    scenarios.run(WORKERS, address, {"storage_options": {"endpoint_url": endpoint, **keys}})
