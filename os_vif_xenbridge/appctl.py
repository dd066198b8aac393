# SPDX-License-Identifier: Apache-2.0
"""Ask ovs-vswitchd itself, through its control socket. Nothing is changed.

The Open vSwitch back end uses this, and so does the privsep helper.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import json
import os
import pathlib
import socket

from os_vif_xenbridge import exceptions, jsonrpc, sockets
from os_vif_xenbridge.deadline import Deadline

# In one turn of its main loop it answers ten requests on each connection, and
# with hundreds of bridges a turn is slow. Its backlog is 64.
_REQUESTS_A_TURN = 10
_MAX_CONNECTIONS = 32

AppctlCommand = Sequence[str]
"""The words of an ovs-appctl command."""


class NoSocketError(exceptions.UnavailableError):
    """The socket is not accessible. ovs-vswitchd may still be running."""


class NotRunningError(exceptions.UnavailableError):
    """ovs-vswitchd has stopped."""


def ask(
    directory: pathlib.Path,
    requests: Sequence[AppctlCommand],
    deadline: Deadline,
) -> list[str | None]:
    """Return each reply, or None for an error such as a missing bridge."""
    count = min(len(requests) // _REQUESTS_A_TURN + 1, _MAX_CONNECTIONS)
    replies: dict[int, str | None] = {}
    numbered = list(enumerate(requests))
    with _reporting(), contextlib.ExitStack() as stack:
        shares = {
            stack.enter_context(connect(directory, deadline)): numbered[
                start::count
            ]
            for start in range(count)
        }
        for sock, share in shares.items():
            sock.sendall("".join(map(_encoded, share)).encode())
        for sock, share in shares.items():
            replies.update(_replies(sock, len(share), deadline))
    return [replies[number] for number, _ in numbered]


def connect(directory: pathlib.Path, deadline: Deadline) -> socket.socket:
    failure: Exception = NoSocketError(
        "ovs-vswitchd's control socket is out of reach"
    )
    # A killed ovs-vswitchd leaves its socket behind, so try them all.
    for name in _control_sockets(directory):
        try:
            return sockets.connect_unix(
                str(directory / name), deadline.remaining() + 0.001
            )
        except PermissionError:
            continue
        except OSError as error:
            failure = error
    with _reporting():
        raise failure


def _control_sockets(directory: pathlib.Path) -> list[str]:
    try:
        names = os.listdir(directory)
    except (FileNotFoundError, PermissionError):
        return []
    found = [
        name
        for name in names
        if name.startswith("ovs-vswitchd") and name.endswith(".ctl")
    ]
    # Each of its bridges has a socket too, wherever the control socket is.
    has_bridge = any(name.endswith(".mgmt") for name in names)
    if "db.sock" in names and not (found or has_bridge):
        raise NotRunningError("it has no control socket")
    return found


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except (OSError, jsonrpc.NotJsonError) as error:
        is_dead = isinstance(error, (ConnectionError, FileNotFoundError))
        kind = NotRunningError if is_dead else exceptions.UnavailableError
        raise kind(f"its control socket does not answer ({error})") from error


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
