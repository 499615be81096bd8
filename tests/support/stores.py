"""Each kind of store behind its real client, as the contract in tests/storage sees it."""

import asyncio
import dataclasses
import functools
import gzip
import logging
import socket
import threading
import types
from collections.abc import Callable
from urllib.parse import quote

from werkzeug.exceptions import HTTPException
from werkzeug.utils import redirect, send_from_directory

from pyjaxckpt._storage import driver_errors, uploads
from pyjaxckpt._storage.locate import locate

from . import gcs_server
from .faulty_server import FaultyServer

PIECE = 1 << 20
_NO_PAUSES = types.SimpleNamespace(**vars(asyncio) | {"sleep": lambda _: asyncio.sleep(0)})


@dataclasses.dataclass(frozen=True)
class Store:
    root: str
    options: dict = dataclasses.field(default_factory=dict)
    server: FaultyServer | None = None
    own_tries: int = 1  # how many requests the driver makes before it reports a failure
    can_copy: bool = True
    writer: "Store | None" = None  # for a store that is read-only: the way to put files in it
    escape: Callable[[str], str] = str

    def under(self, name):
        writer = self.writer and self.writer.under(name)
        return dataclasses.replace(self, root=self.url(name), writer=writer)

    def url(self, name):
        return f"{self.root}/{self.escape(name)}"

    def place(self, name=None):
        return locate(self.root if name is None else self.url(name), self.options)

    def put(self, name, data):
        with (self.writer or self).place(name).create() as write:
            write([data])

    def get(self, name):
        source = self.place(name).open()
        try:
            return bytes(source.read(0, source.size))
        finally:
            source.close()

    @property
    def keywords(self):
        return {"storage_options": self.options}


class WebServer(FaultyServer):
    def __init__(self, folder):
        self.folder = folder
        super().__init__()

    def heal(self):
        super().heal()
        self.compresses = None  # or "if asked", or "always"

    def answer(self, request):
        if (self.folder / request.path[1:]).is_dir() and not request.path.endswith("/"):
            return redirect(f"{request.base_url}/?{request.query_string.decode()}")
        is_asked = "gzip" in request.accept_encodings
        compresses = self.compresses == "always" or (self.compresses and is_asked)
        try:
            response = send_from_directory(
                self.folder, request.path[1:], request.environ, conditional=not compresses
            )
        except HTTPException as error:
            return self.refusal(error.code)
        if compresses:  # and counts any range in compressed bytes, as Apache does
            response.direct_passthrough, response.content_encoding = False, "gzip"
            response.data = gzip.compress(response.data, mtime=0)
            response.make_conditional(request, True, len(response.data))
        return response


def keep_to_this_machine(patch):
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1", f"the client asked for {host}"
        return resolve(host, *arguments, **options)

    patch.setenv("no_proxy", "127.0.0.1")
    patch.setattr(socket, "getaddrinfo", only_loopback)


def make_small_and_quick(patch):
    patch.setattr(uploads, "PIECE_BYTES", PIECE)
    patch.setattr(driver_errors, "_PAUSES", (0,) * len(driver_errors._PAUSES))


def open_local(patch, folder):
    return Store(str(folder))


def open_memory(patch, folder):
    return Store("memory://bucket", can_copy=False)


def open_ftp(patch, folder):
    from pyftpdlib import authorizers, handlers, servers

    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    users = authorizers.DummyAuthorizer()
    users.add_user("dummy", "dummy", str(folder), perm="elradfmw")
    handler = type("Handler", (handlers.FTPHandler,), {"authorizer": users})
    server = servers.FTPServer(("127.0.0.1", 0), handler)
    serve = functools.partial(server.serve_forever, 0.02, handle_exit=False)
    threading.Thread(target=serve, daemon=True).start()
    options = {"username": "dummy", "password": "dummy"}
    return Store(f"ftp://127.0.0.1:{server.address[1]}", options, can_copy=False)


def open_http(patch, folder):
    server = WebServer(folder)
    writer = Store(str(folder))
    return Store(server.endpoint, {}, server, 2, can_copy=False, writer=writer, escape=quote)


def open_s3(patch, folder):
    from .s3_server import ENVIRONMENT, S3Server

    for name, value in ENVIRONMENT.items():
        patch.setenv(name, value)
    patch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", PIECE)
    patch.setattr("s3fs.S3FileSystem.retries", 1)
    patch.setattr("s3fs.core.asyncio", _NO_PAUSES)
    server = S3Server()
    no_retries = {"config_kwargs": {"retries": {"max_attempts": 0}}}
    return Store("s3://bucket", server.options | no_retries, server)


def open_gcs(patch, folder):
    server = gcs_server.GcsServer()
    for name, value in (
        gcs_server.ENVIRONMENT | {"STORAGE_EMULATOR_HOST": server.endpoint}
    ).items():
        patch.setenv(name, value)
    patch.setattr("gcsfs.retry.asyncio", _NO_PAUSES)
    patch.setattr("gcsfs.retry.logger.disabled", True)
    return Store("gs://bucket", server.options, server, own_tries=6)


def open_cached(patch, folder):
    gcs = open_gcs(patch, folder)
    options = {"gs": gcs.options, "simplecache": {"cache_storage": str(folder)}}
    return dataclasses.replace(gcs, root=f"simplecache::{gcs.root}", options=options)


def open_azure(patch, folder):
    from .azure_server import AzureServer

    backoff = "azure.storage.blob._shared.policies_async.ExponentialRetry.get_backoff_time"
    patch.setattr(backoff, lambda policy, settings: 0)
    server = AzureServer(folder)
    return Store("az://bucket", server.options, server, own_tries=4)


OPENERS = {
    "local": open_local,
    "memory": open_memory,
    "ftp": open_ftp,
    "http": open_http,
    "s3": open_s3,
    "gcs": open_gcs,
    "cached": open_cached,
    "azure": open_azure,
}
