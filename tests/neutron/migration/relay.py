# SPDX-License-Identifier: Apache-2.0
"""The hosts' way to neutron. It plays keystone, and can be cut."""

import contextlib
from http import server
import threading

import requests

_NEUTRON = "127.0.0.1:9696"
_NO_REVISION = f"revision_number={2**62}"


class _Handler(server.BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.is_asked.set()
        self.server.may_answer.wait()
        if self.server.is_cut:
            return self._reply(503, b"")
        if self.command != "GET":
            if self.server.role == "reader":
                return self._reply(403, b"")
            self.server.before_write(self.command)
        with requests.Session() as session:
            session.trust_env = False  # No proxy.
            reply = session.request(
                self.command,
                f"http://{_NEUTRON}{self.path}",
                data=body,
                headers={**self.headers, "X-Auth-Token": self.server.role},
                timeout=90,
            )
        is_probe = self.headers["If-Match"] == _NO_REVISION
        if self.command != "GET" and reply.ok and not is_probe:
            self.server.writes.append(f"{self.command} {self.path}")
            self.server.after_write()
        self._reply(reply.status_code, reply.content)

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def _reply(self, status, content):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class Relay(server.ThreadingHTTPServer):
    def __init__(self, address):
        super().__init__((address, 0), _Handler)
        self.url = f"http://{address}:{self.server_port}"
        self.is_asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        self.reset()

    def server_bind(self):
        # The base class would look its address up in DNS.
        super(server.HTTPServer, self).server_bind()
        self.server_port = self.server_address[1]

    def reset(self):
        self.role = "admin"
        """Or "service", which has only that role, or "reader"."""
        self.is_cut = False
        self.writes = []
        self.before_write = lambda method: None
        self.after_write = lambda: None
        """Is called before the reply is passed on."""

    @contextlib.contextmanager
    def silent(self):
        self.may_answer.clear()
        self.is_asked.clear()
        try:
            yield
        finally:
            self.may_answer.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
