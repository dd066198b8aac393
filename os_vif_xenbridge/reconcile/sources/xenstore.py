# SPDX-License-Identifier: Apache-2.0
"""A xenstore watch, which tells when a moving guest is renamed or ends."""

from __future__ import annotations

import contextlib
import time

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.reconcile import notes, threads
from os_vif_xenbridge.reconcile.queue import Queue
from os_vif_xenbridge.xen import xenbus

# Only the toolstack can write there, so a guest cannot flood us with events.
_GUESTS = "/vm"
_SECONDS = 5


class XenstoreSource(threads.Task):
    purpose = "watch xenstore"

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._opened = contextlib.ExitStack()
        self._store: xenbus.Connection | None = None

    def step(self) -> None:
        deadline = Deadline.after(_SECONDS)
        if self._store is None:
            self._store = self._opened.enter_context(xenbus.connected())
            if self._store is None:
                self.close()
                return time.sleep(_SECONDS)
            self._store.watch(_GUESTS, deadline)
        if path := self._store.next_change(deadline):
            for port_id, uuid in notes.moving_ports().items():
                if uuid in path.lower():
                    self._queue.add(port_id)

    def close(self) -> None:
        self._store = None
        self._opened.close()
