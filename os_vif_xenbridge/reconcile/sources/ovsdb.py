# SPDX-License-Identifier: Apache-2.0
"""The updates that ovsdb-server sends to the host's replica."""

from __future__ import annotations

from collections.abc import Callable, Sequence
import time

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import OvsChanges
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.memory import Memory


class OvsdbSource(threads.Task):
    """It shares the connection of the plugs, so it never waits on that.

    Under eventlet, two green threads cannot wait for one socket.

    :param hosts: the first one's changes count. The others only stay open.
    """

    purpose = "follow OVSDB"

    def __init__(
        self,
        hosts: Sequence[Host],
        memory: Memory,
        on_change: Callable[[OvsChanges], None],
    ) -> None:
        self._hosts = hosts
        self._memory = memory
        self._on_change = on_change
        self._next_read = Deadline.after(0)

    def step(self) -> None:
        if self._hosts[0].settings.is_remote:
            # No netlink source sets this thread's pace.
            time.sleep(self._next_read.remaining())
        if self._next_read.expired():
            self._next_read = Deadline.after(self._memory.tick)
            changes, *_ = [host.ovs_changes() for host in self._hosts]
            if any(changes):
                self._on_change(changes)
