# SPDX-License-Identifier: Apache-2.0
"""XAPI's events about the pool's VMs and VIFs."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import Queue

_SECONDS = 20
# One operation changes several records.
_SECONDS_TO_GATHER = 0.1


class XapiSource(threads.Task):
    purpose = "follow XAPI's events"

    def __init__(self, host: Host, queue: Queue, memory: Memory) -> None:
        self._host = host
        self._queue = queue
        self._memory = memory
        self._changed_ports: Callable[[float], Iterable[str]] | None = None

    def step(self) -> None:
        self._changed_ports = self._changed_ports or self._host.xapi_events()
        for port_id in self._changed_ports(_SECONDS):
            if port_id in self._memory.ports:
                self._queue.add(port_id, after=_SECONDS_TO_GATHER)

    def close(self) -> None:
        self._changed_ports = None
