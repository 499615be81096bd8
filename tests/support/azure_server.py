"""Azurite, Microsoft's emulator of Blob Storage, on 127.0.0.1 behind a server that can fail."""

import base64
import http.client
import os
import re
import subprocess
from contextlib import closing
from pathlib import Path

from azure.storage.blob import BlobServiceClient
from werkzeug.wrappers import Response

from .faulty_server import FaultyServer

_PROGRAM = Path(__file__).parents[1] / "storage/azurite/node_modules/azurite/dist/src/blob/main.js"
_KEY = base64.b64encode(b"dummy").decode()
_FLAGS = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]


class AzureServer(FaultyServer):
    def __init__(self, folder):
        self._azurite = subprocess.Popen(
            ["node", _PROGRAM, "--blobHost", "127.0.0.1", "--blobPort", "0", *_FLAGS],
            cwd=folder,
            env={**os.environ, "AZURITE_ACCOUNTS": f"dummy:{_KEY}"},
            stdout=subprocess.PIPE,
            text=True,
        )
        ready = (re.search(r"listens on http://127.0.0.1:(\d+)", x) for x in self._azurite.stdout)
        self._port = int(next(filter(None, ready))[1])
        super().__init__()
        # Without a key, adlfs would look for credentials on the cloud's metadata server.
        address = f"AccountName=dummy;AccountKey={_KEY};BlobEndpoint={self.endpoint}/dummy"
        self.options = {"connection_string": f"DefaultEndpointsProtocol=http;{address}"}
        with BlobServiceClient.from_connection_string(self.options["connection_string"]) as client:
            client.create_container("bucket")

    def answer(self, request):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as azurite:
            address, body = request.environ["RAW_URI"], request.get_data() or None
            azurite.request(request.method, address, body, dict(request.headers))
            reply = azurite.getresponse()
            hop_by_hop = ("connection", "keep-alive", "transfer-encoding")
            headers = [pair for pair in reply.getheaders() if pair[0].lower() not in hop_by_hop]
            return Response([reply.read()], reply.status, headers)

    def is_commit(self, request):
        return request.method == "PUT" and request.args.get("comp") != "block"

    def close(self):
        super().close()
        self._azurite.kill()
        self._azurite.communicate()
