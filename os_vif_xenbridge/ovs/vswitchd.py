# SPDX-License-Identifier: Apache-2.0
"""Ask ovs-vswitchd itself, through its control socket. Nothing is changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import json
import pathlib
import socket

from os_vif_xenbridge import config, exceptions, stock_ovs
from os_vif_xenbridge.deadline import Deadline

# In one turn of its main loop it answers ten requests on each connection, and
# with hundreds of bridges a turn is slow. Its backlog is 64.
_REQUESTS_A_TURN = 10
_MOST_CONNECTIONS = 32

Request = tuple[str, ...]
"""The words of an ovs-appctl command."""


class NoSocketError(exceptions.UnavailableError):
    """It may well be running, out of our sight."""


def ask(
    settings: config.Settings, requests: Sequence[Request], deadline: Deadline
) -> list[str | None]:
    """Return each reply, or None for a refusal, as of a missing bridge."""
    count = min(len(requests) // _REQUESTS_A_TURN + 1, _MOST_CONNECTIONS)
    replies: dict[int, str | None] = {}
    numbered = list(enumerate(requests))
    try:
        with contextlib.ExitStack() as stack:
            shares = {
                stack.enter_context(_connect(settings, deadline)): numbered[
                    start::count
                ]
                for start in range(count)
            }
            for sock, share in shares.items():
                sock.sendall("".join(map(_encoded, share)).encode())
            for sock, share in shares.items():
                replies.update(_replies(sock, len(share), deadline))
    except OSError as error:
        raise exceptions.UnavailableError(
            f"its control socket does not answer ({error})"
        ) from error
    return [replies[number] for number, _ in numbered]


def _connect(settings: config.Settings, deadline: Deadline) -> socket.socket:
    """One that was killed leaves its socket, beside that of its successor."""
    failure: Exception = NoSocketError(
        "the hypervisor is remote"
        if settings.is_remote
        else "ovs-vswitchd's control socket is out of reach"
    )
    for path in _sockets(settings):
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(deadline.remaining() + 0.001)
            sock.connect(str(path))
        except OSError as error:
            sock.close()
            if not isinstance(error, PermissionError):
                failure = error
        else:
            return sock
    raise failure


def _sockets(settings: config.Settings) -> list[pathlib.Path]:
    scheme, _, address = settings.ovsdb_connection.partition(":")
    is_loopback = address.startswith(("127.", "localhost:", "[::1]"))
    if settings.is_remote or not (scheme == "unix" or is_loopback):
        return []
    database = (
        pathlib.Path(address) if scheme == "unix" else stock_ovs.socket()
    )
    with contextlib.suppress(PermissionError):
        return list(database.parent.glob("ovs-vswitchd*.ctl"))
    return []


def _encoded(numbered: tuple[int, Request]) -> str:
    number, (method, *params) = numbered
    return json.dumps({"id": number, "method": method, "params": params})


def _replies(
    sock: socket.socket, count: int, deadline: Deadline
) -> Iterator[tuple[int, str | None]]:
    """JSON-RPC puts nothing between one message and the next."""
    received, decoder = bytearray(), json.JSONDecoder()
    while count:
        sock.settimeout(deadline.remaining() + 0.001)
        if not (piece := sock.recv(1 << 20)):
            raise ConnectionResetError("it hung up")
        received += piece
        if not received.endswith(b"}"):
            continue
        text = received.decode(errors="replace")
        with contextlib.suppress(json.JSONDecodeError):
            while text:
                reply, end = decoder.raw_decode(text)
                text, count = text[end:], count - 1
                yield reply["id"], reply.get("result")
        received = bytearray(text.encode())
