"""A web server on 127.0.0.1 that logs its requests, and can refuse them or lose their replies."""

import logging
import socket
import threading

from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

HANG_UP = "hang up"


class FaultyServer:
    """Subclasses give `answer(request)` and `refusal(status)`, which return responses."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self.requests = []
        self.heal()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def heal(self):
        # Each hook may return a fault: a status, True for 403, or HANG_UP.
        self.before = lambda request: None  # the request is not carried out
        self.after = lambda request: None  # it is carried out, and its reply is lost

    def _serve(self, environ, start_response):
        request = Request(environ)
        self.requests.append(request)
        fault = self.before(request)
        if fault:
            request.get_data()
        else:
            response = self.answer(request)
            fault = self.after(request)
        if fault == HANG_UP:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            response = Response()
        elif fault:
            response = self.refusal(403 if fault is True else fault)
        return response(environ, start_response)

    def refusal(self, status):
        return Response("refused by the test", status)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
