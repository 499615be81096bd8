"""What is particular to one store or one driver. test_contract.py has what they share."""

import gzip
import re
import sys
import types
import zipfile

import numpy as np
import pytest
from etils import epath
from support.stores import PIECE
from upath import UPath

import pyjaxckpt as ckpt
from pyjaxckpt._runtime.probes import InternalsChangedError
from pyjaxckpt._storage import azure
from pyjaxckpt._storage.drivers import place_in
from pyjaxckpt._storage.locate import locate

TREE = {"big": np.arange(300_000), "small": np.arange(5)}  # three pieces of an upload
DATA = ckpt.dumps(TREE)


def on(kind):
    marks = [pytest.mark.node] if kind == "azure" else []
    return pytest.mark.parametrize("store", [pytest.param(kind, marks=marks)], indirect=True)


def key_of(store, name):
    return store.url(name).partition("bucket/")[2]


def downloads(store):
    return [request for request in store.server.requests if request.args.get("alt") == "media"]


class ControlApi:
    """Stands in for the gRPC service that tells gcsfs of a bucket's layout and its folders."""

    def __init__(self, server, location_type):
        self._server, self._location_type = server, location_type

    async def get_storage_layout(self, **arguments):
        namespace = types.SimpleNamespace(enabled=True)
        return types.SimpleNamespace(
            location_type=self._location_type, hierarchical_namespace=namespace
        )

    async def delete_folder(self, request, **arguments):
        folder = request.name.partition("/folders/")[2] + "/"
        assert not any(key.startswith(folder) for key in self._server.objects)
        self._server.folders.discard(folder)


def hide(monkeypatch, client, *methods):
    """Imitate a release that has renamed these methods: only the driver itself finds them."""

    class Renamed(type(client)):
        def __getattribute__(self, name):
            if name in methods and sys._getframe(1).f_globals["__name__"].startswith("pyjaxckpt"):
                raise AttributeError(name)
            return super().__getattribute__(name)

    monkeypatch.setattr(client, "__class__", Renamed)


def own_place(store, name):
    """A place whose client no other test shares."""
    return locate(store.url(name), store.options | {"skip_instance_cache": True})


def assert_refused(store, place, tree, method):
    store.put("a", b"old")
    store.server.requests.clear()
    with pytest.raises(InternalsChangedError) as refusal:
        ckpt.save(place, tree)
    assert {request.method for request in store.server.requests} <= {"GET", "HEAD"}
    assert store.get("a") == b"old"
    pattern = rf"{re.escape(place.name)}: \w+ 20\S+ lacks the private method {method},.*Upgrade"
    assert re.match(pattern, str(refusal.value))


def in_hierarchical_bucket(store, name, location_type, **options):
    """The place as gcsfs's default class sees it, with both of its gRPC clients replaced."""
    from gcsfs.extended_gcsfs import ExtendedGcsFileSystem

    class Client(ExtendedGcsFileSystem):
        def _serves_control_api(self):
            return True

        async def _get_control_plane_client(self):
            return ControlApi(store.server, location_type)

        async def _get_grpc_client(self):
            raise AssertionError("gRPC was used for data")

    client = Client(**store.options, **options, skip_instance_cache=True)
    return place_in(client, f"bucket/{key_of(store, name)}", store.url(name))


@on("gcs")
@pytest.mark.parametrize("tree", [1, TREE], ids=["small", "large"])
def test_a_zonal_bucket_is_refused_before_anything_is_written(store, tree):
    store.put("a", b"old")
    store.server.requests.clear()
    with pytest.raises(OSError, match="zonal bucket.*Nothing was written"):
        ckpt.save(in_hierarchical_bucket(store, "a", "zone"), tree)
    assert {request.method for request in store.server.requests} <= {"GET"}
    assert store.get("a") == b"old"


@pytest.mark.parametrize("tree", [1, TREE], ids=["small", "large"])
@pytest.mark.parametrize(
    ("store", "method"),
    [("gcs", "_request"), ("gcs", "_call"), ("s3", "_call_s3")],
    indirect=["store"],
)
def test_a_driver_that_lacks_a_private_method_writes_nothing(store, monkeypatch, method, tree):
    place = own_place(store, "a")
    hide(monkeypatch, place._fs, method)
    assert_refused(store, place, tree, method)


@on("s3")
def test_a_read_blames_the_driver_and_not_the_store(store, monkeypatch):
    store.put("a", DATA)
    place = own_place(store, "a")
    hide(monkeypatch, place._fs, "_call_s3")
    with pytest.raises(InternalsChangedError, match="s3fs.*_call_s3"):
        ckpt.load(place)


def test_a_driver_that_cannot_strip_a_protocol():
    with pytest.raises(InternalsChangedError, match="az://bucket/a: fsspec.*_strip_protocol"):
        azure.AzurePlace(object(), "bucket/a", "az://bucket/a")


@on("gcs")
def test_a_gcsfs_that_cannot_upload_copies_nothing(store, monkeypatch):
    store.put("a", b"old")
    source = own_place(store, "a")
    hide(monkeypatch, source._fs, "_call")
    with pytest.raises(InternalsChangedError):
        source.sibling("b").duplicate(source)
    assert list(store.place().list()) == ["a"]


@on("gcs")
@pytest.mark.parametrize("location_type", ["zone", "region"])
def test_a_grpc_client_that_cannot_be_asked_is_refused(store, monkeypatch, location_type):
    place = in_hierarchical_bucket(store, "a", location_type)
    hide(monkeypatch, place._fs, "_should_use_grpc_write_path", "_is_zonal_bucket")
    assert_refused(store, place, TREE, "_is_zonal_bucket")


@on("gcs")
def test_the_older_question_still_finds_a_zonal_bucket(store, monkeypatch):
    place = in_hierarchical_bucket(store, "a", "zone")
    hide(monkeypatch, place._fs, "_should_use_grpc_write_path")
    with pytest.raises(OSError, match="zonal bucket.*Nothing was written"):
        ckpt.save(place, 1)


@on("gcs")
def test_the_older_question_does_not_answer_for_rapid_writes(store, monkeypatch):
    place = in_hierarchical_bucket(store, "a", "region", rcu_rapid_write=True)
    hide(monkeypatch, place._fs, "_should_use_grpc_write_path")
    assert_refused(store, place, 1, "_should_use_grpc_write_path")


@on("gcs")
@pytest.mark.parametrize("member", ["grpc_client", "_in_zonal_bucket"])
def test_grpc_in_the_basic_class_of_gcsfs_is_refused(store, monkeypatch, member):
    place = own_place(store, "a")
    monkeypatch.setattr(f"gcsfs.core.GCSFileSystem.{member}", None, raising=False)
    with pytest.raises(InternalsChangedError, match="is atomic"):
        ckpt.save(place, 1)
    assert store.place().list() == {}


@on("gcs")
def test_a_subclass_of_the_json_client_needs_no_question(store):
    from gcsfs.core import GCSFileSystem

    class Client(GCSFileSystem):
        pass

    client = Client(**store.options, skip_instance_cache=True)
    assert not hasattr(client, "_is_zonal_bucket")
    ckpt.save(place_in(client, f"bucket/{key_of(store, 'a')}", store.url("a")), TREE)
    assert store.get("a") == DATA


@on("gcs")
def test_a_hierarchical_bucket_keeps_no_folder_of_a_deleted_step(store, monkeypatch):
    monkeypatch.setattr(store.server, "folders", set())
    monkeypatch.setattr(store.server, "page_size", 1000)
    run, counts = in_hierarchical_bucket(store, "run", "region"), []
    with ckpt.Manager(run, keep_last=1, collective=True) as manager:
        for step in range(6):
            store.server.requests.clear()
            manager.save(step, np.full(2, step))
            manager.wait()
            counts.append(len(store.server.requests))
    assert [name for name in run.list() if name.startswith("step-")] == ["step-00000005.jaxckpt"]
    assert counts[-1] <= counts[2]


@on("gcs")
def test_the_marker_of_an_empty_folder_on_gcs(store):
    store.server.put(key_of(store, "folder") + "/", b"")
    assert store.place().list() == {"folder": None} and store.place("folder").list() == {}
    store.place("folder").remove()
    assert store.place().list() == {}


@on("s3")
def test_the_marker_of_an_empty_folder_on_s3(store):
    client = UPath(store.root, **store.options).fs
    client.call_s3("put_object", Bucket="bucket", Key=key_of(store, "folder") + "/")
    assert store.place().list() == {"folder": None} and store.place("folder").list() == {}
    store.place("folder").remove()
    assert store.place().list() == {}


@on("s3")
def test_an_upload_with_the_checksum_that_the_options_ask_for(store):
    options = store.options | {"s3_additional_kwargs": {"ChecksumAlgorithm": "CRC32"}}
    store.server.before = lambda request: (
        (
            request.method == "POST"
            and "uploadId" in request.args
            and sent.append(request.get_data())
        )
        or bool(sent)
    )
    sent = []
    with pytest.raises(PermissionError):
        ckpt.save(store.url("a"), TREE, storage_options=options)
    assert sent[0].count(b"<ChecksumCRC32>") == 3


@on("gcs")
def test_gcs_may_take_a_piece_in_several_goes(store, monkeypatch):
    monkeypatch.setattr(store.server, "most_per_request", PIECE // 4)
    ckpt.save(store.url("a"), TREE, **store.keywords)
    assert store.server.objects[key_of(store, "a")].data == DATA


@on("gcs")
def test_gcs_is_sent_a_piece_again_whose_reply_was_lost(store):
    def lose_first_reply(request):
        span = request.headers.get("Content-Range")
        return span and span not in seen and (seen.add(span) or 503)

    seen, store.server.after = set(), lose_first_reply
    ckpt.save(store.url("a"), TREE, **store.keywords)
    assert len(seen) == 3 and store.server.objects[key_of(store, "a")].data == DATA


@on("gcs")
def test_a_name_that_gcsfs_takes_for_a_generation(store):
    with pytest.raises(OSError, match="past version"):
        ckpt.save(store.url("try#1"), 1, **store.keywords)
    with ckpt.Manager(store.url("try#1"), **store.keywords) as manager:
        manager.save(3, 2)
    assert manager.load() == 2 and store.place().list() == {"try#1": None}


@on("gcs")
def test_an_object_that_gcs_unpacks(store):
    store.server.put(key_of(store, "a"), gzip.compress(DATA, 1), is_gzipped=True)
    np.testing.assert_equal(ckpt.load(store.url("a"), **store.keywords), TREE)


@on("azure")
@pytest.mark.parametrize("ending", ["success", "failed"])
def test_a_copy_on_azure_is_waited_for(store, monkeypatch, ending):
    """Azurite ends a copy at once, so its answers are changed to those of a slow one."""
    answer, statuses = store.server.answer, ["pending", "pending", ending]

    def slowly(request):
        response = answer(request)
        if "x-ms-copy-status" in response.headers and statuses:
            response.headers["x-ms-copy-status"] = statuses.pop(0)
        return response

    store.put("a", b"1")
    monkeypatch.setattr(store.server, "answer", slowly)
    monkeypatch.setattr(azure, "_COPY_POLL_SECONDS", 0)
    assert store.place("b").duplicate(store.place("a")) == (ending == "success")
    assert not statuses and ("b" in store.place().list()) == (ending == "success")


@on("azure")
def test_a_name_that_adlfs_would_alter(store):
    for name in ("a?b#c", "a?"):
        with pytest.raises(ValueError, match="Use a name without them"):
            ckpt.save(store.url(name), 1, **store.keywords)
    ckpt.save(store.url("a#c"), 1, **store.keywords)
    assert list(store.place().list()) == ["a#c"]


@on("http")
@pytest.mark.parametrize("collective", [False, True])
@pytest.mark.parametrize("compresses", ["if asked", "always"])
def test_a_server_that_compresses(store, compresses, collective):
    tree = {"a": np.arange(20_000)}
    ckpt.save(store.writer.url("a"), tree, collective=collective)
    store.server.compresses = compresses
    np.testing.assert_equal(ckpt.load(store.url("a")), tree)


@on("http")
@pytest.mark.parametrize("name", ["file", "directory", "directory/"])
def test_an_address_with_a_query(store, name):
    ckpt.save(store.writer.url(name), TREE, collective=name != "file")
    store.server.before = lambda request: request.args.get("token") != "a/b"
    np.testing.assert_equal(ckpt.load(store.url(name) + "?token=a/b"), TREE)


@on("http")
def test_the_headers_of_the_options_go_with_every_request(store):
    ckpt.save(store.writer.url("a"), TREE)
    store.server.before = lambda request: request.headers.get("X-Key") != "dummy" and 401
    options = {"headers": {"X-Key": "dummy"}}
    np.testing.assert_equal(ckpt.load(store.url("a"), storage_options=options), TREE)


@on("gcs")
@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_a_cache_never_gives_an_old_version(store, tmp_path, cache):
    url = f"{cache}::{store.url('a')}"
    options = {"gs": store.options, cache: {"cache_storage": str(tmp_path)}}
    for version, writer in enumerate([url, url, store.url("a")]):  # the last goes past the cache
        ckpt.save(writer, np.full(9, version), storage_options={"gs": store.options})
        assert ckpt.load(url, storage_options=options)[0] == version
    if cache != "blockcache":
        store.server.requests.clear()
        assert ckpt.load(url, storage_options=options)[0] == 2 and not downloads(store)
        assert len(list(tmp_path.glob("pyjaxckpt-*/*"))) == 1


@on("cached")
@pytest.mark.parametrize("moment", [2, 3, 4])
def test_a_cache_keeps_no_copy_of_a_file_that_was_replaced_meanwhile(store, moment):
    def overwrite(request):
        if len(store.server.requests) == moment:
            store.server.put(key_of(store, "a"), ckpt.dumps(np.ones(9)))

    store.put("a", ckpt.dumps(np.zeros(9)))
    store.server.requests.clear()
    store.server.before = overwrite
    assert ckpt.load(store.url("a"), **store.keywords).all()


@on("gcs")
def test_the_path_objects_of_other_libraries(store, tmp_path):
    for folder, keywords in [
        (epath.Path(store.url("etils")), store.keywords),
        (UPath(store.url("options within"), **store.options), {}),
        (UPath(store.url("options beside"), token="anon"), store.keywords),
        (UPath(f"memory://{tmp_path.name}"), {}),
        (epath.Path(tmp_path / "etils"), {}),
        (UPath(tmp_path / "plain"), {}),
        (UPath(f"file://{tmp_path}/100%25"), {}),
    ]:
        ckpt.save(folder / "a", 1, **keywords)
        with ckpt.Manager(folder / "run", **keywords) as manager:
            manager.save(3, 2)
        assert (ckpt.load(folder / "a", **keywords), manager.load()) == (1, 2)
    assert set(store.place().list()) == {"etils", "options within", "options beside"}
    assert {path.name for path in tmp_path.iterdir()} == {"etils", "plain", "100%25"}


def test_a_chain_of_drivers_is_still_a_chain(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner", DATA)
    for outer in (tmp_path / "a.zip", f"file://{tmp_path}/a.zip"):
        np.testing.assert_equal(ckpt.load(f"zip://inner::{outer}"), TREE)
