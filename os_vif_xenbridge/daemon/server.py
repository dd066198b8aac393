# SPDX-License-Identifier: Apache-2.0
"""The socket on which the hotplug script, or a pool's hook, asks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import fcntl
import logging
import os
import socket
import socketserver
import threading
import time
from typing import Any

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.health.daemon_status import REQUEST
from os_vif_xenbridge.host import DAEMON_SOCKET

LOG = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 512
_MAX_SECONDS_TO_SEND = 10
_MAX_REQUESTS = 512
_PAUSE_AFTER_A_FAILURE = 0.1
_SECONDS_TO_NOTICE_A_STOP = 1

_Handler = Callable[[list[str]], str]
"""Takes the words of a request, and returns the answer."""


@contextlib.contextmanager
def serving(handle: _Handler, trouble: Callable[[], str]) -> Iterator[None]:
    """Answer requests in threads. Raise if another daemon does so.

    :param trouble: says why the daemon cannot work, for ``status``.
    """
    with contextlib.ExitStack() as stack:
        try:
            _claim_directory(stack)
            DAEMON_SOCKET.unlink(missing_ok=True)
            server = stack.enter_context(_Server(handle, trouble))
        except BlockingIOError:
            raise exceptions.ConflictError(
                f"another daemon is listening on {DAEMON_SOCKET}"
            ) from None
        except OSError as error:
            raise exceptions.UnavailableError(
                f"cannot listen on {DAEMON_SOCKET}: {error.strerror}"
            ) from None
        stack.callback(DAEMON_SOCKET.unlink, missing_ok=True)
        threading.Thread(
            target=server.serve_forever,
            args=[_SECONDS_TO_NOTICE_A_STOP],
            name="xenbridge-server",
            daemon=True,
        ).start()
        stack.callback(server.shutdown)
        yield


def _claim_directory(stack: contextlib.ExitStack) -> None:
    DAEMON_SOCKET.parent.mkdir(exist_ok=True)
    DAEMON_SOCKET.parent.chmod(0o700)
    descriptor = os.open(DAEMON_SOCKET.parent, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class _Server(socketserver.ThreadingUnixStreamServer):
    # A script whose connection closes does the work itself.
    daemon_threads = True
    request_queue_size = _MAX_REQUESTS

    def __init__(self, handle: _Handler, trouble: Callable[[], str]) -> None:
        super().__init__(str(DAEMON_SOCKET), socketserver.BaseRequestHandler)
        self._handle = handle
        self._trouble = trouble
        self._slots = threading.Semaphore(_MAX_REQUESTS)

    def get_request(self) -> Any:
        try:
            return super().get_request()
        except OSError:
            # With no file descriptor left, the base class would spin.
            time.sleep(_PAUSE_AFTER_A_FAILURE)
            raise

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):
            # The script waits only briefly for this sign of life.
            request.sendall(b".")
            if line := _read_line(request):
                status, text = self._answer(line)
                request.sendall(os.fsencode(f"{status}{text}\n"))

    def _answer(self, line: bytes) -> tuple[int, str]:
        """Return the exit status of the script's Python, and its output."""
        if line.strip() == REQUEST:
            return 0, self._trouble()
        if not self._slots.acquire(blocking=False):
            return 1, f"the daemon already has {_MAX_REQUESTS} requests"
        try:
            return 0, self._handle(_words(line))
        except exceptions.XenbridgeError as error:
            cause = str(error)
        except Exception as error:
            LOG.exception("A guest's start or move failed")
            return 1, f"the daemon failed: {error!r}"
        finally:
            self._slots.release()
        LOG.warning("Refused a guest's start or move: %s", cause)
        return 1, cause


def _read_line(client: socket.socket) -> bytes:
    """Return a line, or too long a start of one; empty if the client left."""
    deadline, line = Deadline.after(_MAX_SECONDS_TO_SEND), b""
    while not line.endswith(b"\n") and len(line) <= _MAX_REQUEST_BYTES:
        client.settimeout(deadline.remaining())
        if not (data := client.recv(_MAX_REQUEST_BYTES)):
            return b""
        line += data
    return line


def _words(line: bytes) -> list[str]:
    if len(line) > _MAX_REQUEST_BYTES:
        raise exceptions.UsageError(
            f"the request is over the limit of {_MAX_REQUEST_BYTES} bytes"
        )
    return os.fsdecode(line).split()
