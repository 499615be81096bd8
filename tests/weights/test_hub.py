"""`hf://` through the Hub's real client and its cache, against a server on 127.0.0.1."""

import hashlib
import threading

import numpy as np
import pytest
from huggingface_hub import constants
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

import pyjaxckpt as ckpt

COMMIT = "c" * 40
ARRAYS = {"a": np.ones(2), "b": np.zeros(2)}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The options that lead to the server, and the (revision, file) of each download."""
    downloads = []

    @Request.application
    def answer(request):
        revision, _, name = request.path.removeprefix("/someone/model/resolve/").partition("/")
        file, headers = tmp_path / "repository" / name, {"X-Repo-Commit": COMMIT}
        if not file.is_file():
            return Response(status=404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        downloads.extend([(revision, name)] * (request.method == "GET"))
        data = file.read_bytes()
        return Response(data, headers=headers | {"ETag": hashlib.sha256(data).hexdigest()})

    server = make_server("127.0.0.1", 0, answer, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    yield {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}, downloads
    server.shutdown()
    server.server_close()


def test_a_sharded_model_is_downloaded_once_and_from_one_commit(hub, monkeypatch):
    options, downloads = hub
    ckpt.save_arrays("repository/model.safetensors", ARRAYS, shard_size=16)
    for url in ("hf://someone/model", "hf://someone/model@main/model.safetensors.index.json"):
        np.testing.assert_equal(ckpt.load_arrays(url, storage_options=options), ARRAYS)
    assert [revision for revision, name in downloads if "-of-" in name] == [COMMIT] * 2
    with pytest.raises(FileNotFoundError, match="hf://someone/model/absent.npz"):
        ckpt.load_arrays("hf://someone/model/absent.npz", storage_options=options)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    like = {name: np.full(2, 7.0) for name in ARRAYS}
    np.testing.assert_equal(
        ckpt.load_into("hf://someone/model", like, storage_options=options), ARRAYS
    )
