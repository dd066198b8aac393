# SPDX-License-Identifier: Apache-2.0
"""The notes that ``migrate`` and the hotplug script write about a move."""

from __future__ import annotations

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.reconcile import notes, threads
from os_vif_xenbridge.reconcile.queue import Queue


class NotesSource(threads.Task):
    purpose = "read the notes of moves"

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._seen: dict[str, str] = {}
        self._next_read = Deadline.after(0)

    def step(self) -> None:
        if self._next_read.expired():
            self._next_read = Deadline.after(1)
            before, self._seen = self._seen, notes.moving_ports()
            for port_id, _ in self._seen.items() - before.items():
                self._queue.add(port_id)
