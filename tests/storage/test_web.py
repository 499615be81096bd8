"""Read-only addresses: fsspec's and the Hub's real clients against a server on 127.0.0.1."""

import json
import logging
import socket
import threading

import numpy as np
import pytest
from werkzeug.exceptions import Forbidden
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request, Response

import pyjaxckpt as ckpt

TREE = {"big": np.arange(1 << 20), "small": np.arange(5)}
REPOSITORY = "someone/model"


class Site:
    """Files under /files and /no-ranges, and as much of the Hub's interface as a reader needs."""

    def __init__(self, folder):
        self.folder, self.requests, self.sent = folder, [], 0

    def __call__(self, environ, start_response):
        return Request.application(self._answer)(environ, start_response)

    def _answer(self, request):
        self.requests.append(request)
        path = request.path.replace(f"/{REPOSITORY}/resolve/main/", "/files/")
        area, _, name = path[1:].partition("/")
        if area == "api":
            body = self._describe(request, name.removeprefix(f"models/{REPOSITORY}"))
            return Response(json.dumps(body), mimetype="application/json")
        if area == "private":
            raise Forbidden
        response = send_from_directory(
            self.folder, name, request.environ, conditional=area == "files"
        )
        self.sent += response.content_length * (request.method == "GET")
        return response

    def _describe(self, request, route):
        if route.startswith("/tree/main"):
            paths = (self.folder / route.removeprefix("/tree/main").lstrip("/")).glob("*")
        elif route == "/paths-info/main":
            paths = [self.folder / name for name in request.form.getlist("paths")]
        else:
            return {"id": REPOSITORY}
        return [
            {
                "path": path.relative_to(self.folder).as_posix(),
                "type": "directory" if path.is_dir() else "file",
                "size": path.stat().st_size,
                "oid": "0" * 40,
            }
            for path in paths
            if path.exists()
        ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    ckpt.save(site.folder / "file", TREE)
    ckpt.save(site.folder / "directory", TREE, collective=True)
    ckpt.Manager(site.folder / "run").save(7, TREE).result()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, site, threaded=True)
    site.url = f"http://127.0.0.1:{server.server_port}"
    site.hub = {"storage_options": {"endpoint": site.url, "token": False}}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1", f"the client asked for {host}"
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(socket, "getaddrinfo", only_loopback)
        patch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        yield site
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["file", "directory"])
@pytest.mark.parametrize("area", ["files", "no-ranges"])
def test_a_web_address(site, area, name):
    np.testing.assert_equal(ckpt.load(f"{site.url}/{area}/{name}"), TREE)
    site.requests.clear()
    assert len(ckpt.info(f"{site.url}/{area}/{name}").arrays) == 2
    assert len(site.requests) <= 3


@pytest.mark.parametrize("name", ["file", "directory"])
def test_only_what_is_selected_is_fetched(site, name):
    for url, options in [(f"{site.url}/files", {}), (f"hf://{REPOSITORY}", site.hub)]:
        site.sent = 0
        np.testing.assert_equal(
            ckpt.load(f"{url}/{name}", select="small", **options), TREE["small"]
        )
        assert 0 < site.sent < 100_000


def test_a_run_on_the_hub(site):
    manager = ckpt.Manager(f"hf://{REPOSITORY}/run", **site.hub)
    assert manager.steps() == [7]
    np.testing.assert_equal(manager.load(), TREE)


def test_refusals_are_operating_system_errors(site):
    with pytest.raises(FileNotFoundError, match="absent"):
        ckpt.load(f"{site.url}/files/absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        ckpt.load(f"hf://{REPOSITORY}/absent", **site.hub)
    with pytest.raises(PermissionError, match="403"):
        ckpt.load(f"{site.url}/private/file")
    for url, options in [(f"{site.url}/files", {}), (f"hf://{REPOSITORY}", site.hub)]:
        with pytest.raises(OSError, match="read-only"):
            ckpt.save(f"{url}/new", 1, **options)
