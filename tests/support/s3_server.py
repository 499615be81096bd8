"""Moto's S3 server on 127.0.0.1, with a log of its requests and a way to fail them."""

import logging
import threading
import urllib.request

from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "no_proxy": "127.0.0.1",
}
_REFUSAL = "<Error><Code>AccessDenied</Code><Message>refused by the test</Message></Error>"


def options_for(endpoint):
    return {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}


class S3Server:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests = []
        self.before = lambda request: None  # returns True to refuse the request
        self._moto, self._lock = DomainDispatcherApplication(create_backend_app), threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self.options = options_for(self.endpoint)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(f"{self.endpoint}/bucket", method="PUT")).close()

    def _serve(self, environ, start_response):
        request = Request(environ)
        self.requests.append(request)
        if self.before(request):
            request.get_data()
            return Response(_REFUSAL, 403)(environ, start_response)
        with self._lock:  # moto, unlike S3, fails when an object is replaced during a read
            return self._moto(environ, start_response)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
