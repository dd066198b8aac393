# SPDX-License-Identifier: Apache-2.0
"""The kernel's events about network devices."""

from __future__ import annotations

import contextlib

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host, LinkEvents
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import ALL_PORTS, Queue
from os_vif_xenbridge.xen import xenstore

# One change of a device brings several events.
_SECONDS_TO_GATHER = 0.1


class NetlinkSource(threads.Task):
    """:param reports_all: also report what is not a Xen device's carrier."""

    purpose = "follow the kernel's devices"

    def __init__(
        self, host: Host, queue: Queue, memory: Memory, reports_all: bool
    ) -> None:
        self._host = host
        self._queue = queue
        self._memory = memory
        self._reports_all = reports_all
        self._with_carrier: set[str] = set()
        self._events: LinkEvents | None = None
        # A device may come up before the first step. That reports a failure.
        with contextlib.suppress(exceptions.XenbridgeError):
            self._events = LinkEvents()

    def step(self) -> None:
        if self._events is None:
            self._events = LinkEvents()
            self._queue.add(ALL_PORTS)
        # This sets the pace of the other tasks in this thread.
        tick = wait = Deadline.after(self._memory.tick)
        while not tick.expired() and (event := self._events.read(wait)):
            self._handle(*event)
            wait = Deadline.after(0)

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def _handle(self, device: str, has_carrier: bool) -> None:
        port_id = self._memory.port_with(device)
        if not has_carrier:
            self._with_carrier.discard(device)
        elif device not in self._with_carrier and xenstore.backend_path(
            device
        ):
            self._has_come_up(device, port_id or self._port_behind(device))
        if port_id and self._reports_all:
            self._queue.add(port_id, after=_SECONDS_TO_GATHER)

    def _has_come_up(self, device: str, port_id: str | None) -> None:
        if port_id:
            self._with_carrier.add(device)
            self._memory.of(port_id).came_up.add(device)
            self._queue.add(port_id)

    def _port_behind(self, device: str) -> str | None:
        # Without OVSDB nothing could be announced, and the events must go on.
        with contextlib.suppress(exceptions.XenbridgeError):
            return self._host.until(Deadline.after(2)).port_behind(device)
        return None
