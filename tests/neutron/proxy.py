# SPDX-License-Identifier: Apache-2.0
"""A proxy in front of neutron that can spoil or lose its replies."""

import contextlib
from http import server
import threading
from urllib import parse

import requests

_NEUTRON = "127.0.0.1:9696"


class _Handler(server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        url = parse.urlsplit(self.path)
        self._reply(*self.server.spoil(url) or self._forward())

    def do_POST(self):
        """Only a login is sent so, and there is no keystone to pass it to."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(self.path)
        self._reply(401, "")

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._reply(*self.server.on_put(lambda: self._forward(body)))

    def _forward(self, body=None):
        path = self.path.replace("&again=1", "")
        reply = requests.request(
            self.command,
            f"http://{_NEUTRON}{path}",
            data=body,
            headers=dict(self.headers),
            timeout=90,
        )
        here = f"127.0.0.1:{self.server.server_port}"
        return reply.status_code, reply.text.replace(_NEUTRON, here)

    def _reply(self, status, text):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def running():
    """Yield the server, whose two hooks a test may replace.

    `spoil(url)` returns a status and a body for a GET, or None to pass it on.
    `on_put(forward)` returns them for a PUT.
    """
    with server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as made:
        made.requests = []
        made.spoil = lambda url: None
        made.on_put = lambda forward: forward()
        threading.Thread(target=made.serve_forever).start()
        try:
            yield made
        finally:
            made.shutdown()
