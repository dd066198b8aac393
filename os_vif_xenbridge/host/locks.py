# SPDX-License-Identifier: Apache-2.0
"""One call at a time for each port, across all processes of the host.

The lock is a unix socket with an abstract name. It needs no directory that
both root and nova can write to, and the kernel frees it if its holder dies.
Like the devices that it protects, it belongs to the network namespace.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import errno
import logging
import socket
import struct
import threading
from typing import NamedTuple
import weakref

from os_vif_xenbridge import exceptions, sockets
from os_vif_xenbridge.conf import files
from os_vif_xenbridge.deadline import Deadline

LOG = logging.getLogger(__name__)

_MAX_PAUSE = 0.05
# Any user can bind an abstract name, and must not be able to block a port.
_MAX_WAIT_FOR_A_STRANGER = 10
_CREDENTIALS = struct.Struct("iII")


class PortLocks:
    """:param hypervisor: `Settings.hypervisor_key`."""

    def __init__(self, hypervisor: str) -> None:
        self._prefix = f"\0xenbridge/{hypervisor}/"
        self._guard = threading.Lock()
        self._calls: weakref.WeakValueDictionary[str, threading.Lock]
        self._calls = weakref.WeakValueDictionary()
        self._tasks: dict[tuple[int, str], socket.socket] = {}

    @contextlib.contextmanager
    def for_task(
        self, port_id: str, deadline: Deadline, waits: bool = True
    ) -> Iterator[None]:
        """Hold the lock across several calls that this thread makes."""
        key = threading.get_ident(), port_id
        if key in self._tasks:
            yield
            return
        lock = _acquire(self._prefix, port_id, deadline, waits)
        with lock as self._tasks[key]:
            try:
                yield
            finally:
                del self._tasks[key]

    def for_call(
        self, port_id: str, deadline: Deadline
    ) -> contextlib.ExitStack:
        """Lock the port until the result is closed, by any thread."""
        task = self._tasks.get((threading.get_ident(), port_id))
        with self._guard:
            call = self._calls.setdefault(port_id, threading.Lock())
        with contextlib.ExitStack() as held:
            held.enter_context(
                task.dup()
                if task
                else _acquire(self._prefix, port_id, deadline)
            )
            # The undo of this task's previous call may still be running.
            if not call.acquire(timeout=deadline.remaining()):
                raise _busy(port_id, "an earlier call")
            held.callback(call.release)
            return held.pop_all()

    def wait_for_calls(self, deadline: Deadline) -> None:
        with self._guard:
            running = list(self._calls.values())
        for call in running:
            if call.acquire(timeout=deadline.remaining()):
                call.release()


class _Holder(NamedTuple):
    pid: int
    uid: int
    gid: int

    def __str__(self) -> str:
        return f"a call by process {self.pid} of user {self.uid}"


def _acquire(
    prefix: str, port_id: str, deadline: Deadline, waits: bool = True
) -> socket.socket:
    name = prefix + port_id
    seconds = min(_MAX_WAIT_FOR_A_STRANGER, deadline.remaining() / 2)
    patience, trusted = Deadline.after(seconds), None
    with contextlib.ExitStack() as on_error:
        lock = on_error.enter_context(socket.socket(socket.AF_UNIX))
        for _ in deadline.polling(_MAX_PAUSE):
            if _bind(lock, name):
                break
            trusted = trusted or _trusted_holder(name)
            if trusted and not waits:
                raise _busy(port_id, trusted)
            if not trusted and patience.expired():
                LOG.warning("Port %s: ignoring another user's lock", port_id)
                break
        else:
            raise _busy(port_id, _trusted_holder(name) or "an earlier call")
        on_error.pop_all()
    return lock


def _bind(lock: socket.socket, name: str) -> bool:
    try:
        lock.bind(name)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return False
        raise
    # This lets a waiting process ask who the holder is.
    lock.listen(socket.SOMAXCONN)
    return True


def _trusted_holder(name: str) -> _Holder | None:
    with contextlib.suppress(OSError), sockets.connect_unix(name, 1) as peer:
        credentials = peer.getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        holder = _Holder(*_CREDENTIALS.unpack(credentials))
        return holder if files.is_trusted(holder.uid, holder.gid) else None
    return None


def _busy(port_id: str, holder: object) -> exceptions.TimedOutError:
    return exceptions.TimedOutError(
        f"port {port_id} is locked: {holder} is still running"
    )
