# SPDX-License-Identifier: Apache-2.0
"""A connection to xenstored, in the protocol of Xen's ``xs_wire.h``.

Xen's own client libraries have no timeout, and pyxs is not maintained.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import errno
import os
import selectors
import struct

from os_vif_xenbridge import exceptions, sockets
from os_vif_xenbridge.deadline import Deadline

_SOCKET = "/run/xenstored/socket"
_DEVICE = "/dev/xen/xenbus"
"""The way to a xenstored that runs in a domain of its own."""

_HEADER = struct.Struct("=4I")
_DIRECTORY, _READ, _WATCH, _WATCH_EVENT = 1, 2, 4, 15
_MAX_MESSAGE_BYTES = _HEADER.size + 4096
_OUT_OF_REACH = (errno.ENOENT, errno.EACCES, errno.ECONNREFUSED, errno.ENODEV)
# An answer can come just as the caller's time runs out.
_MIN_SECONDS = 0.25
_MAX_SECONDS = 10
_MAX_PAUSE = 0.02


class Connection:
    """Use it either to read or to watch, and in one thread."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._received = b""
        self._selector = selectors.DefaultSelector()
        self._selector.register(descriptor, selectors.EVENT_READ)

    def read(self, path: str, deadline: Deadline) -> str | None:
        """Return a key's value, or None if there is no such key."""
        kind, value = self._request(_READ, f"{path}\0", deadline)
        return value if kind == _READ else None

    def children(self, path: str, deadline: Deadline) -> list[str]:
        kind, names = self._request(_DIRECTORY, f"{path}\0", deadline)
        return names.split("\0")[:-1] if kind == _DIRECTORY else []

    def watch(self, path: str, deadline: Deadline) -> None:
        kind, cause = self._request(_WATCH, f"{path}\0xenbridge\0", deadline)
        if kind != _WATCH:
            raise exceptions.UnavailableError(
                f"xenstore refused a watch on {path}: {cause[:-1]}"
            )

    def next_change(self, deadline: Deadline) -> str | None:
        """Wait until a watched key changes, and return its path."""
        message = self._receive(deadline)
        return message[1].partition("\0")[0] if message else None

    def close(self) -> None:
        self._selector.close()

    def _request(
        self, kind: int, text: str, deadline: Deadline
    ) -> tuple[int, str]:
        body = text.encode()
        os.write(self._descriptor, _HEADER.pack(kind, 0, 0, len(body)) + body)
        seconds = min(max(deadline.remaining(), _MIN_SECONDS), _MAX_SECONDS)
        limit = Deadline.after(seconds)
        while message := self._receive(limit):
            if message[0] != _WATCH_EVENT:
                return message
        path = text.partition("\0")[0]
        raise exceptions.TimedOutError(
            f"xenstore did not answer in time for {path}: is xenstored "
            "running?"
        )

    def _receive(self, deadline: Deadline) -> tuple[int, str] | None:
        while not (message := self._take_message()):
            if not self._selector.select(deadline.remaining()):
                return None
            if not (data := os.read(self._descriptor, _MAX_MESSAGE_BYTES)):
                raise ConnectionResetError("xenstored closed the connection")
            self._received += data
        return message

    def _take_message(self) -> tuple[int, str] | None:
        if len(self._received) < _HEADER.size:
            return None
        kind, _, _, size = _HEADER.unpack_from(self._received)
        end = _HEADER.size + size
        if len(self._received) < end:
            return None
        body = self._received[_HEADER.size : end]
        self._received = self._received[end:]
        return kind, body.decode(errors="replace")


def is_available() -> bool:
    """Return False if this is not a Xen host, or we may not use xenstore."""
    return any(os.access(path, os.W_OK) for path in (_SOCKET, _DEVICE))


@contextlib.contextmanager
def connected() -> Iterator[Connection | None]:
    """Yield a connection, or None if this process cannot have one."""
    try:
        with contextlib.ExitStack() as stack:
            if (descriptor := _open()) is None:
                yield None
                return
            stack.callback(os.close, descriptor)
            yield stack.enter_context(
                contextlib.closing(Connection(descriptor))
            )
    except OSError as error:
        raise exceptions.UnavailableError(
            f"cannot read xenstore: {error}"
        ) from None


def _open() -> int | None:
    with _ignoring_absence():
        return _connect_to_socket()
    with _ignoring_absence():
        return os.open(_DEVICE, os.O_RDWR)
    return None


def _connect_to_socket() -> int:
    # Xenstored's backlog is 1, and connect() fails at once while it is full.
    for _ in Deadline.after(_MAX_SECONDS).polling(_MAX_PAUSE):
        with contextlib.suppress(BlockingIOError):
            return sockets.connect_unix(_SOCKET, _MAX_SECONDS).detach()
    raise exceptions.TimedOutError(
        "xenstore did not answer in time: is xenstored running?"
    )


@contextlib.contextmanager
def _ignoring_absence() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _OUT_OF_REACH:
            raise
