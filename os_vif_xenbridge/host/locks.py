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
import hashlib
import os
import socket
import struct
import threading
import weakref

from oslo_log import log as logging

from os_vif_xenbridge import exceptions, sockets
from os_vif_xenbridge.deadline import Deadline

LOG = logging.getLogger(__name__)

_MAX_PAUSE = 0.05
# Any user can bind an abstract name, and must not be able to block a port.
_MAX_WAIT_FOR_OTHER_USER = 10
_CREDENTIALS = struct.Struct("iII")


class PortLocks:
    """:param remote: names the hypervisor, if that is another machine."""

    def __init__(self, remote: str) -> None:
        digest = hashlib.sha256(remote.encode()).hexdigest()[:16]
        self._prefix = f"\0xenbridge/{digest if remote else 'port'}/"
        self._guard = threading.Lock()
        self._calls: weakref.WeakValueDictionary[str, threading.Lock]
        self._calls = weakref.WeakValueDictionary()
        self._tasks: dict[tuple[int, str], socket.socket] = {}

    @contextlib.contextmanager
    def for_task(self, port_id: str, deadline: Deadline) -> Iterator[None]:
        """Hold the lock across several calls that this thread makes."""
        key = threading.get_ident(), port_id
        if key in self._tasks:
            yield
            return
        with _acquire(self._prefix, port_id, deadline) as self._tasks[key]:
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
                raise _timed_out(port_id)
            held.callback(call.release)
            return held.pop_all()

    def wait_for_calls(self, deadline: Deadline) -> None:
        with self._guard:
            running = list(self._calls.values())
        for call in running:
            if call.acquire(timeout=deadline.remaining()):
                call.release()


def _acquire(prefix: str, port_id: str, deadline: Deadline) -> socket.socket:
    name = prefix + port_id
    patience: Deadline | None = Deadline.after(
        min(_MAX_WAIT_FOR_OTHER_USER, deadline.remaining() / 2)
    )
    with contextlib.ExitStack() as on_error:
        lock = on_error.enter_context(socket.socket(socket.AF_UNIX))
        for _ in deadline.polling(_MAX_PAUSE):
            if _bind(lock, name):
                break
            if patience and patience.expired():
                if _holder(name) not in (0, os.geteuid()):
                    LOG.warning(
                        "Port %s: ignoring another user's lock", port_id
                    )
                    break
                patience = None
        else:
            raise _timed_out(port_id)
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


def _holder(name: str) -> int | None:
    """Return the user id of the lock's holder, or None if it is hidden."""
    with contextlib.suppress(OSError), sockets.connect_unix(name, 1) as peer:
        credentials = peer.getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        return int(_CREDENTIALS.unpack(credentials)[1])
    return None


def _timed_out(port_id: str) -> exceptions.TimedOutError:
    return exceptions.TimedOutError(
        f"port {port_id}: an earlier call for it is still running"
    )
