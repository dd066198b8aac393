# SPDX-License-Identifier: Apache-2.0
"""A change to our iptables chains, as by another program's flush."""

from __future__ import annotations

from os_vif_xenbridge import host
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.queue import ALL_PORTS, Queue


class IptablesSource(threads.Task):
    purpose = "watch iptables"

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._events: host.RuleEvents | None = None

    def step(self) -> None:
        self._events = self._events or host.RuleEvents()
        if self._events.have_named(host.CHAIN):
            self._queue.add(ALL_PORTS)

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None
