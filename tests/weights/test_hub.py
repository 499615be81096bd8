"""`hf://` through the Hub's real client and its cache, against a server on 127.0.0.1."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from flax import serialization
from huggingface_hub import constants, hf_hub_download
from support import stores
from support.faulty_server import HANG_UP, FaultyServer
from werkzeug.wrappers import Response

import pyjaxckpt as ckpt

ARRAYS = {"a": np.ones(2), "b": np.zeros(2)}
URL = "hf://someone/model"


class Hub(FaultyServer):
    """One repository, whose files are those of a folder."""

    def __init__(self, folder):
        self.folder, self.commit, self.refuses, self.has_api = folder, "c" * 40, None, True
        super().__init__()
        self.options = {"storage_options": {"endpoint": self.endpoint, "token": False}}

    def answer(self, request):
        route = re.fullmatch(
            r"(/api/models)?/someone/model(?:/(tree|resolve|revision)/([^/]+)/?(.*))?", request.path
        )
        if self.refuses or route is None:
            return self._error(*self.refuses or (401, "RepoNotFound"))
        is_api, verb, revision, name = route.groups()
        if is_api and not self.has_api:
            return Response(status=404)
        if revision not in (None, "main", self.commit):
            return self._error(404, "RevisionNotFound")
        path = self.folder / (name or "")
        if verb == "tree" and path.is_dir():
            return Response(json.dumps(list(map(self._describe, path.iterdir()))))
        if is_api and verb != "tree":
            return Response(json.dumps({"id": "someone/model", "sha": self.commit}))
        if is_api or not path.is_file():
            return self._error(404, "EntryNotFound")
        headers = {"X-Repo-Commit": self.commit, "ETag": self._describe(path)["oid"]}
        return Response(path.read_bytes(), headers=headers).make_conditional(
            request, True, path.stat().st_size
        )

    def _error(self, status, code):
        return Response(status=status, headers={"X-Error-Code": code, "X-Repo-Commit": self.commit})

    def _describe(self, path):
        return {
            "path": path.relative_to(self.folder).as_posix(),
            "type": "directory" if path.is_dir() else "file",
            "size": path.stat().st_size,
            "oid": hashlib.sha1(b"" if path.is_dir() else path.read_bytes()).hexdigest(),
        }

    def downloads(self):
        return [r.path for r in self.requests if r.method == "GET" and "/resolve/" in r.path]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    stores.keep_to_this_machine(monkeypatch)
    stores.make_small_and_quick(monkeypatch)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    (tmp_path / "repository").mkdir()
    server = Hub(tmp_path / "repository")
    yield server
    server.close()


@pytest.mark.parametrize("has_api", [True, False])
def test_a_sharded_model_is_downloaded_once_and_from_one_commit(hub, has_api):
    hub.has_api = has_api
    ckpt.save_arrays("repository/model.safetensors", ARRAYS, shard_size=16)
    for url in (URL, f"{URL}@main/model.safetensors.index.json", "hf://models/someone/model"):
        np.testing.assert_equal(ckpt.load_arrays(url, **hub.options), ARRAYS)
    assert [hub.commit in path for path in hub.downloads() if "-of-" in path] == [True, True]
    with pytest.raises(FileNotFoundError, match=f"{URL}/absent.npz"):
        ckpt.load_arrays(f"{URL}/absent.npz", **hub.options)


def write_flax(path):
    Path(path).write_bytes(serialization.to_bytes(ARRAYS))


CONTENTS = {
    "ours": ("", lambda: ckpt.save("repository/model.jaxckpt", ARRAYS)),
    "a directory": ("", lambda: ckpt.save("repository/model.jaxckpt", ARRAYS, collective=True)),
    "an adapter": ("", lambda: ckpt.save_arrays("repository/adapter_model.safetensors", ARRAYS)),
    "flax": ("", lambda: write_flax("repository/flax_model.msgpack")),
    "a subfolder": (
        "/unet",
        lambda: ckpt.save_arrays("repository/unet/d.safetensors", ARRAYS, shard_size=16),
    ),
    "a named file": ("/w.npz", lambda: ckpt.save_arrays("repository/w.npz", ARRAYS)),
}


@pytest.mark.parametrize("outage", ["offline", "unreachable"])
@pytest.mark.parametrize("select", [None, ["a"]])
@pytest.mark.parametrize("contents", CONTENTS)
def test_what_was_loaded_once_works_offline(hub, monkeypatch, contents, select, outage):
    ending, write = CONTENTS[contents]
    write()
    expected = {name: ARRAYS[name] for name in select or ARRAYS}
    for _ in range(2):
        np.testing.assert_equal(
            ckpt.load_arrays(URL + ending, select=select, **hub.options), expected
        )
        assert len(ckpt.info(URL + ending, **hub.options).arrays) == 2
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", outage == "offline")
        hub.before = lambda request: HANG_UP


def test_load_opens_the_checkpoint_of_a_repository_as_it_is_now(hub):
    for commit in "cd":
        hub.commit = commit * 40
        ckpt.save("repository/model.jaxckpt", {"version": commit})
        assert ckpt.load(URL, **hub.options) == {"version": commit}
        assert ckpt.load(URL, select="version", **hub.options) == commit


def test_the_cache_is_shared_with_other_libraries(hub, monkeypatch):
    ckpt.save_arrays("repository/model.safetensors", ARRAYS)
    ckpt.save("repository/ours/model.jaxckpt", ARRAYS)
    client = hub.options["storage_options"]
    hf_hub_download("someone/model", "model.safetensors", **client)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        np.testing.assert_equal(ckpt.load_arrays(URL, **hub.options), ARRAYS)
    ckpt.load(f"{URL}/ours", **hub.options)
    assert hf_hub_download("someone/model", "ours/model.jaxckpt", local_files_only=True)


@pytest.mark.parametrize("name", ["", "/model.jaxckpt", "/model.safetensors"])
@pytest.mark.parametrize(
    ("refusal", "error", "words"),
    [
        ((401, "GatedRepo"), PermissionError, "is gated. Accept"),
        ((403, ""), PermissionError, "valid token"),
        ((401, "RepoNotFound"), FileNotFoundError, "no repository someone/model"),
        ((404, "RevisionNotFound"), FileNotFoundError, "no branch, tag or commit"),
        (None, ConnectionError, "not in the cache, and HF_HUB_OFFLINE is set"),
    ],
)
def test_errors_name_their_cause_and_are_not_remembered(
    hub, monkeypatch, name, refusal, error, words
):
    ckpt.save("repository/model.jaxckpt", ARRAYS)
    ckpt.save_arrays("repository/model.safetensors", ARRAYS)
    with monkeypatch.context() as patch:
        patch.setattr(hub, "refuses", refusal)
        patch.setattr(constants, "HF_HUB_OFFLINE", refusal is None)
        for call in (ckpt.load_arrays, ckpt.info):
            with pytest.raises(error, match=words) as caught:
                call(URL + name, **hub.options)
            assert caught.value.filename.startswith(URL)
    np.testing.assert_equal(ckpt.load_arrays(URL + name, **hub.options), ARRAYS)


@pytest.mark.parametrize("collective", [False, True])
def test_only_what_is_selected_is_fetched(hub, collective):
    ckpt.save("repository/m.jaxckpt", {"big": np.arange(1 << 20), **ARRAYS}, collective=collective)
    assert ckpt.load(URL, select="a", **hub.options).tolist() == [1, 1]
    spans = [request.range for request in hub.requests if "/resolve/" in request.path]
    assert 0 < sum(stop - start for span in spans for start, stop in span.ranges) < 100_000


def test_a_run_on_the_hub(hub):
    manager = ckpt.Manager(f"{URL}/run", **hub.options)
    for step in (7, 8):
        hub.commit = str(step) * 40
        ckpt.Manager("repository/run", metric="loss").save(
            step, step, metrics={"loss": step}
        ).result()
        assert (manager.load(), manager.best_step()) == (step, 7)
    with pytest.raises(OSError, match="read-only"):
        ckpt.save(f"{URL}/new", 1, **hub.options)
