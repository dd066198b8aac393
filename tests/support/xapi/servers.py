# SPDX-License-Identifier: Apache-2.0
"""Serve the fake XAPI over HTTPS on loopback, or on a unix socket."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import http.server
import pathlib
import socket
import socketserver
import ssl
import threading
from typing import Any

from os_vif_xenbridge.testing import certificates
from tests.support.xapi import fake


@contextlib.contextmanager
def https(
    xapi: fake.FakeXapi,
    host: str,
    authority: certificates.Authority,
    port: int = 0,
) -> Iterator[dict[str, Any]]:
    """Serve one member at its address, and yield the options to reach it.

    :param port: a redirect names no port, so members must share one.
    """
    record = xapi.hosts[host]
    address = record["address"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue(address))
    with _Server((address, port), xapi, fake.Door(host), tls) as server:
        yield {
            "xenapi_url": f"https://{address}:{server.socket.getsockname()[1]}",
            "xenapi_password": fake.PASSWORD,
            "xenapi_ca_file": authority.ca_file,
            "xenapi_host": record["uuid"],
        }


@contextlib.contextmanager
def unix(
    xapi: fake.FakeXapi, host: str, path: str | pathlib.Path
) -> Iterator[dict[str, Any]]:
    """Serve one member on a socket, and yield the options to reach it."""
    with _Server(str(path), xapi, fake.Door(host, is_unix=True)):
        try:
            yield {"xenapi_url": f"unix:{path}"}
        finally:
            pathlib.Path(path).unlink()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        where: Any,
        xapi: fake.FakeXapi,
        door: fake.Door,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.address_family = socket.AF_INET if tls else socket.AF_UNIX
        super().__init__(where, _Handler)
        self.xapi = xapi
        self.door = door
        self._tls = tls
        self._open: set[socket.socket] = set()

    def __enter__(self) -> _Server:
        threading.Thread(
            target=self.serve_forever, args=(0.02,), daemon=True
        ).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def finish_request(self, request: Any, client_address: Any) -> None:
        # A client may hang up at any time, or reject the certificate.
        with contextlib.suppress(OSError):
            if self._tls:
                request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                request = self._tls.wrap_socket(request, server_side=True)
            self._open.add(request)
            try:
                super().finish_request(request, client_address)
            finally:
                self._open.discard(request)
                request.close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["Content-Length"]))
        reply = self.server.xapi.answer(request, self.server.door)
        self.send_response(http.HTTPStatus.OK)
        self.send_header("Content-Type", "text/xml")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay off stderr."""
