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
import ssl
from typing import Any

from ovs import jsonrpc

from os_vif_xenbridge import config, exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.ovs.db import sockets

_DECODER = json.JSONDecoder()
_NOTHING_YET = (TimeoutError, BlockingIOError, ssl.SSLWantReadError)
_TLS_HANG_UPS = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
_NO_COMMON_CIPHER = (
    "SSLV3_ALERT_HANDSHAKE_FAILURE",
    "TLSV1_ALERT_INSUFFICIENT_SECURITY",
)


class ConnectionLostError(exceptions.UnavailableError):
    """A new connection may well succeed."""


class Channel:
    def __init__(self, settings: config.Settings, deadline: Deadline) -> None:
        self.deadline = deadline
        """Bounds each request. Whoever uses the channel next sets it."""
        self._server = f"ovsdb-server at {settings.ovsdb_connection}"
        self._unparsed = bytearray()
        self._inbox: collections.deque[Any] = collections.deque()
        self._monitors: dict[str, Callable[[Any], None]] = {}
        with self._explained():
            self._socket = sockets.connect(settings, self._time_left())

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

    def listen(self, seconds: float) -> None:
        """Take in what the server sends first, if it does so in time."""
        with self._explained(), contextlib.suppress(*_NOTHING_YET):
            self._receive(seconds)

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
        self._unparsed += data
        messages = []
        for message in self._parse():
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

    def _parse(self) -> Iterator[Any]:
        """Take every whole message off the front of the unparsed bytes."""
        if not self._unparsed.startswith(b"{"):
            raise self._not_ovsdb()
        # Messages have no framing; only this can be the end of one.
        if not self._unparsed.endswith(b"}"):
            return
        text, done = self._unparsed.decode(errors="replace"), 0
        with contextlib.suppress(json.JSONDecodeError):
            while done < len(text):
                value, done = _DECODER.raw_decode(text, done)
                message = jsonrpc.Message.from_json(value)
                if isinstance(message, str):
                    raise self._not_ovsdb()
                yield message
        self._unparsed = bytearray(text[done:].encode())

    def _not_ovsdb(self) -> exceptions.UnavailableError:
        return exceptions.UnavailableError(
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
