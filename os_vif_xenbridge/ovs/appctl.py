# SPDX-License-Identifier: Apache-2.0
"""Ask ovs-vswitchd itself, through its control socket. Nothing is changed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import json
import pathlib
import socket

from os_vif_xenbridge import exceptions, sockets
from os_vif_xenbridge.conf import stock_ovs
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.ovs import jsonrpc

# In one turn of its main loop it answers ten requests on each connection, and
# with hundreds of bridges a turn is slow. Its backlog is 64.
_REQUESTS_A_TURN = 10
_MAX_CONNECTIONS = 32

AppctlCommand = tuple[str, ...]
"""The words of an ovs-appctl command."""


class NoSocketError(exceptions.UnavailableError):
    """The socket is not accessible. ovs-vswitchd may still be running."""


def ask(
    settings: Settings, requests: Sequence[AppctlCommand], deadline: Deadline
) -> list[str | None]:
    """Return each reply, or None for an error such as a missing bridge."""
    count = min(len(requests) // _REQUESTS_A_TURN + 1, _MAX_CONNECTIONS)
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
    except (OSError, jsonrpc.NotJsonError) as error:
        raise exceptions.UnavailableError(
            f"its control socket does not answer ({error})"
        ) from error
    return [replies[number] for number, _ in numbered]


def _connect(settings: Settings, deadline: Deadline) -> socket.socket:
    # A killed ovs-vswitchd leaves its socket behind, so try them all.
    failure: Exception = NoSocketError(
        "the hypervisor is remote"
        if settings.is_remote
        else "ovs-vswitchd's control socket is out of reach"
    )
    for path in _sockets(settings):
        try:
            return sockets.connect_unix(
                str(path), deadline.remaining() + 0.001
            )
        except PermissionError:
            continue
        except OSError as error:
            failure = error
    raise failure


def run_directory(settings: Settings) -> pathlib.Path | None:
    """Return where ovs-vswitchd has its sockets, if it runs here."""
    scheme, _, address = settings.ovsdb_connection.partition(":")
    is_loopback = address.startswith(("127.", "localhost:", "[::1]"))
    if settings.is_remote or not (scheme == "unix" or is_loopback):
        return None
    database = (
        pathlib.Path(address) if scheme == "unix" else stock_ovs.socket()
    )
    return database.parent


def _sockets(settings: Settings) -> list[pathlib.Path]:
    if directory := run_directory(settings):
        with contextlib.suppress(PermissionError):
            return list(directory.glob("ovs-vswitchd*.ctl"))
    return []


def _encoded(numbered: tuple[int, AppctlCommand]) -> str:
    number, (method, *params) = numbered
    return json.dumps({"id": number, "method": method, "params": params})


def _replies(
    sock: socket.socket, count: int, deadline: Deadline
) -> Iterator[tuple[int, str | None]]:
    buffer = jsonrpc.MessageBuffer()
    while count:
        sock.settimeout(deadline.remaining() + 0.001)
        if not (data := sock.recv(1 << 20)):
            raise ConnectionResetError("it closed the connection")
        for reply in buffer.feed(data):
            count -= 1
            yield reply["id"], reply.get("result")
