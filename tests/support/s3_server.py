"""Moto's S3 server on 127.0.0.1, with a log of its requests and a way to fail them."""

import threading
import urllib.request

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.wrappers import Response

from .faulty_server import FaultyServer

ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "no_proxy": "127.0.0.1",
}
_CODES = {403: "AccessDenied", 500: "InternalError", 503: "ServiceUnavailable"}


def options_for(endpoint):
    return {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}


class S3Server(FaultyServer):
    def __init__(self):
        self._moto, self._lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
        super().__init__()
        self.options = options_for(self.endpoint)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(f"{self.endpoint}/bucket", method="PUT")).close()

    def answer(self, request):
        with self._lock:  # moto, unlike S3, fails when an object is replaced during a read
            return Response.from_app(self._moto, request.environ, buffered=True)

    def refusal(self, status):
        code = _CODES.get(status, "Refused")
        return Response(
            f"<Error><Code>{code}</Code><Message>refused by the test</Message></Error>", status
        )

    def is_commit(self, request):
        if "uploadId" in request.args:
            return request.method == "POST"
        return request.method == "PUT"
