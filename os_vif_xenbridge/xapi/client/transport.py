# SPDX-License-Identifier: Apache-2.0
"""XML-RPC to XAPI from many threads, with a deadline on every byte.

The XenAPI package brings no timeout, no choice of CA, and one connection
for all callers.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
import contextlib
import contextvars
import http.client
import io
import socket
import ssl
from typing import Any
import weakref
import xmlrpc.client

from os_vif_xenbridge import exceptions, sockets
from os_vif_xenbridge.conf.settings import Settings, XapiAddress
from os_vif_xenbridge.deadline import Deadline

_MAX_IDLE_CONNECTIONS = 4
_MAX_REPLY_BYTES = 48 << 20
_PIECE = 1 << 18
_DROPPED = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)

# XenAPI.Session has no way to hand an argument down to its transport.
_deadline: contextvars.ContextVar[Deadline] = contextvars.ContextVar("xapi")


@contextlib.contextmanager
def until(deadline: Deadline) -> Iterator[None]:
    """Bound the requests that this thread makes meanwhile."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def _time_left() -> float:
    if left := _deadline.get().remaining():
        return left
    raise TimeoutError


class UnreachableError(OSError):
    """The connection failed, so nothing was sent."""


class Transport(xmlrpc.client.Transport):
    """Gives each request a connection to itself, and keeps a few open."""

    def __init__(self, address: XapiAddress, settings: Settings) -> None:
        super().__init__()
        self._address = address
        self._tls = None if address.path else settings.xapi_tls()
        self._idle: collections.deque[socket.socket] = collections.deque()
        weakref.finalize(self, _close_all, self._idle)

    def request(
        self, host: Any, handler: str, request_body: Any, verbose: bool = False
    ) -> Any:
        # XAPI closes an idle connection. That looks like a lost reply, so
        # every request must be safe to repeat.
        try:
            reply = self._exchange(
                self._idle_or_new_connection(), request_body
            )
        except _DROPPED:
            reply = self._exchange(self._connect(), request_body)
        return _parse(reply)

    def close(self) -> None:
        _close_all(self._idle)

    def _idle_or_new_connection(self) -> socket.socket:
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect()

    def _connect(self) -> socket.socket:
        address = self._address
        try:
            if self._tls is None:
                return sockets.connect_unix(address.path, _time_left())
            with sockets.connect_tcp(
                address.host, address.port, _time_left()
            ) as plain:
                plain.settimeout(_time_left())
                return self._tls.wrap_socket(
                    plain, server_hostname=address.host
                )
        except OSError as error:
            raise UnreachableError(str(error)) from error

    def _exchange(self, connection: socket.socket, body: bytes) -> bytes:
        head = (
            f"POST / HTTP/1.1\r\nHost: {self._address.authority}\r\n"
            "User-Agent: os-vif-xenbridge\r\nContent-Type: text/xml\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        try:
            connection.settimeout(_time_left())
            connection.sendall(head.encode() + body)
            reply, is_last = _read_reply(connection)
        except BaseException:
            connection.close()
            # The idle connections are probably broken too.
            self.close()
            raise
        if is_last or len(self._idle) >= _MAX_IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)
        return reply


def _read_reply(connection: socket.socket) -> tuple[bytes, bool]:
    """Return the body, and whether the server will now hang up."""
    reader: Any = _Reader(connection)
    with http.client.HTTPResponse(reader) as response:
        response.begin()
        if response.status != http.HTTPStatus.OK:
            raise OSError(f"the answer has HTTP status {response.status}")
        if (response.length or 0) <= _MAX_REPLY_BYTES:
            # A reply need not state its length.
            body = response.read(
                None if response.length else _MAX_REPLY_BYTES + 1
            )
            if len(body) <= _MAX_REPLY_BYTES:
                return body, response.will_close
    raise exceptions.UnavailableError(
        f"XAPI's reply is over the limit of {_MAX_REPLY_BYTES >> 20} MiB"
    )


def _parse(reply: bytes) -> Any:
    """Parse in pieces, since a large reply takes seconds."""
    parser, unmarshaller = xmlrpc.client.getparser()
    for start in range(0, len(reply), _PIECE):
        if start:
            _time_left()
        parser.feed(reply[start : start + _PIECE])
    parser.close()
    return unmarshaller.close()


class _Reader(io.RawIOBase):
    """Renews the socket's timeout, so that a slow reply cannot exceed it."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._connection.settimeout(_time_left())
        return self._connection.recv_into(buffer)


def _close_all(connections: collections.deque[socket.socket]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            connections.pop().close()
