# SPDX-License-Identifier: Apache-2.0
"""One JSON-RPC connection to ovsdb-server, on which every wait is bounded.

It takes the place of python-ovs's session under the IDL. That session waits
for ever on a frozen server, reads its TLS files from globals that the whole
process shares, cannot poll a descriptor above 1023, backs off for seconds
after an outage, and parses JSON in Python, a character at a time.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
import contextlib
import json
import socket
import ssl
from typing import Any

from ovs import jsonrpc

from os_vif_xenbridge import exceptions, sockets
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.jsonrpc import MessageBuffer, NotJsonError

_NOTHING_YET = (TimeoutError, BlockingIOError, ssl.SSLWantReadError)
_TLS_HANG_UPS = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
_NO_COMMON_CIPHER = (
    "SSLV3_ALERT_HANDSHAKE_FAILURE",
    "TLSV1_ALERT_INSUFFICIENT_SECURITY",
)


class ConnectionLostError(exceptions.UnavailableError):
    """The connection failed. A new one may succeed."""


class Channel:
    def __init__(self, settings: Settings, deadline: Deadline) -> None:
        self.deadline = deadline
        """The limit for each request. Each user of the channel sets it."""
        self.extra_operations: list[Any] = []
        """Added to the IDL's next transaction."""
        self._server = f"ovsdb-server at {settings.ovsdb_connection}"
        self._buffer = MessageBuffer()
        self._inbox: collections.deque[Any] = collections.deque()
        self._monitors: dict[str, Callable[[Any], None]] = {}
        with self._explained():
            self._socket = _connect(settings, self._time_left())

    def call(self, method: str, *params: object) -> Any:
        """Return the result of a request.

        The server sends every pending update ahead of a reply, so after a
        call the inbox holds all that was committed before it.
        """
        reply = self._request(jsonrpc.Message.create_request(method, params))
        self._inbox.remove(reply)
        if reply.error:
            raise exceptions.UnavailableError(
                f"{self._server} refused {method}: {reply.error}"
            )
        return reply.result

    def monitor(
        self, name: str, tables: object, on_update: Callable[[Any], None]
    ) -> None:
        """Start a conditional monitor, whose updates the IDL will not see."""
        early: list[Any] = []
        self._monitors[name] = early.append
        initial = self.call("monitor_cond", "Open_vSwitch", name, tables)
        for update in (initial, *early):
            on_update(update)
        self._monitors[name] = on_update

    def listen(self, seconds: float) -> bool:
        """Wait up to `seconds` for data. Return True if some was read."""
        with self._explained(), contextlib.suppress(*_NOTHING_YET):
            self._receive(seconds)
            return True
        return False

    def has_unread(self) -> bool:
        return bool(self._inbox)

    def _request(self, request: Any) -> Any:
        with self._explained():
            self._write(request)
            while True:
                for message in self._receive(self._time_left()):
                    if message.id == request.id:
                        return message

    def _write(self, message: Any) -> None:
        self._socket.settimeout(self._time_left())
        self._socket.sendall(json.dumps(message.to_json()).encode())

    def _receive(self, seconds: float) -> list[Any]:
        self._socket.settimeout(seconds)
        data = self._socket.recv(1 << 16)
        if not data:
            raise ConnectionLostError(f"{self._server} closed the connection")
        messages = []
        for message in self._parse(data):
            if message.method == "echo":
                reply = jsonrpc.Message.create_reply(
                    message.params, message.id
                )
                self._write(reply)
            elif message.method == "update2" and (
                on_update := self._monitors.get(str(message.params[0]))
            ):
                on_update(message.params[1])
            else:
                messages.append(message)
        self._inbox.extend(messages)
        return messages

    def _parse(self, data: bytes) -> list[Any]:
        with contextlib.suppress(NotJsonError):
            values = self._buffer.feed(data)
            messages = [jsonrpc.Message.from_json(value) for value in values]
            # The library returns an error as a string.
            if not any(isinstance(message, str) for message in messages):
                return messages
        raise exceptions.UnavailableError(
            f"{self._server} does not speak OVSDB: check the port, and "
            "whether it wants ssl"
        )

    def _time_left(self) -> float:
        if left := self.deadline.remaining():
            return left
        raise TimeoutError

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise ConnectionLostError(
                f"{self._server} does not answer"
            ) from None
        except OSError as error:
            lasting = isinstance(
                error, (PermissionError, ssl.SSLError)
            ) and not isinstance(error, _TLS_HANG_UPS)
            kind = (
                exceptions.UnavailableError if lasting else ConnectionLostError
            )
            is_handshake = getattr(error, "reason", None) in _NO_COMMON_CIPHER
            advice = "; see ovsdb_tls_ciphers" if is_handshake else ""
            raise kind(f"{self._server}: {error}{advice}") from error

    # What the IDL asks of its session. A request is answered by the time
    # that `send` returns, so the IDL never has anything to wait for.

    def send(self, request: Any) -> int:
        if request.method == "transact":
            request.params += self.extra_operations
        self._request(request)
        return 0

    def recv(self) -> Any:
        return self._inbox.popleft() if self._inbox else None

    def run(self) -> None:
        pass

    def wait(self, poller: Any) -> None:
        poller.immediate_wake()

    recv_wait = wait

    def is_connected(self) -> bool:
        return True

    def get_seqno(self) -> int:
        return 1

    def get_name(self) -> str:
        return self._server

    def force_reconnect(self) -> None:
        raise ConnectionLostError(f"{self._server} reloaded its database")

    reset_backoff = force_reconnect

    def close(self) -> None:
        self._socket.close()


def _connect(settings: Settings, timeout: float) -> socket.socket:
    """Connect to ``ovsdb_connection``. A TLS handshake waits for first use."""
    scheme, _, address = settings.ovsdb_connection.partition(":")
    if scheme == "unix":
        return sockets.connect_unix(address, timeout)
    context = settings.ovsdb_tls() if scheme == "ssl" else None
    host, _, port = address.rpartition(":")
    sock = sockets.connect_tcp(host.strip("[]"), int(port), timeout)
    if context is None:
        return sock
    return context.wrap_socket(sock, do_handshake_on_connect=False)
