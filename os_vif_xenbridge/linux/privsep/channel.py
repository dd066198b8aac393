# SPDX-License-Identifier: Apache-2.0
"""oslo.privsep's channel, made to survive the helper's sudden death."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import socket
from typing import Any

from oslo_privsep import comm, daemon

from os_vif_xenbridge.linux.privsep import context


class Channel(daemon.RootwrapClientChannel):
    """A channel to a new helper. The constructor has no time limit."""

    def __init__(self) -> None:
        super().__init__(context.CONTEXT)

    def request(self, name: str, *arguments: object, timeout: float) -> Any:
        """Raise TimeoutError if the helper is silent, OSError if dead."""
        try:
            return self.remote_call(
                f"{context.REQUESTS}.{name}", arguments, {}, timeout
            )
        except comm.PrivsepTimeout:
            raise TimeoutError from None

    def hang_up(self) -> None:
        """End the helper. Unlike `close`, do not wait for a frozen one."""
        with contextlib.suppress(OSError):
            self.writer.writesock.shutdown(socket.SHUT_RDWR)

    def _reader_main(self, reader: Any) -> None:
        # A helper that dies with a request unread resets the connection.
        # The base class would then leave every caller waiting, and it has no
        # public hook for that.
        def until_reset() -> Iterator[object]:
            with contextlib.suppress(ConnectionResetError):
                yield from reader

        replies: Any = until_reset()
        super()._reader_main(replies)
        with self.lock:
            self.writer.writesock.close()
