"""Read-only addresses: fsspec's real client against a server on 127.0.0.1."""

import logging
import socket
import threading

import numpy as np
import pytest
from werkzeug.exceptions import Forbidden
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request

import pyjaxckpt as ckpt

TREE = {"big": np.arange(1 << 20), "small": np.arange(5)}


class Site:
    """Files under /files and /no-ranges."""

    def __init__(self, folder):
        self.folder, self.requests, self.sent = folder, [], 0

    def __call__(self, environ, start_response):
        return Request.application(self._answer)(environ, start_response)

    def _answer(self, request):
        self.requests.append(request)
        area, _, name = request.path[1:].partition("/")
        if area == "private":
            raise Forbidden
        response = send_from_directory(
            self.folder, name, request.environ, conditional=area == "files"
        )
        self.sent += response.content_length * (request.method == "GET")
        return response


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    ckpt.save(site.folder / "file", TREE)
    ckpt.save(site.folder / "directory", TREE, collective=True)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, site, threaded=True)
    site.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1", f"the client asked for {host}"
        return resolve(host, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(socket, "getaddrinfo", only_loopback)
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
    site.sent = 0
    np.testing.assert_equal(ckpt.load(f"{site.url}/files/{name}", select="small"), TREE["small"])
    assert 0 < site.sent < 100_000


def test_refusals_are_operating_system_errors(site):
    with pytest.raises(FileNotFoundError, match="absent"):
        ckpt.load(f"{site.url}/files/absent")
    with pytest.raises(PermissionError, match="403"):
        ckpt.load(f"{site.url}/private/file")
    with pytest.raises(OSError, match="read-only"):
        ckpt.save(f"{site.url}/files/new", 1)
