# SPDX-License-Identifier: Apache-2.0
"""A change in the proof of a port at its gate. Flows send no event."""

from __future__ import annotations

import time

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import Queue

_MIN_PAUSE = 0.05
_MAX_SHARE_OF_TIME = 0.25
_MAX_SECONDS = 2


class ProofSource(threads.Task):
    """It asks about all such ports at once."""

    purpose = "see whether neutron filters the ports"

    def __init__(self, host: Host, queue: Queue, memory: Memory) -> None:
        self._host = host
        self._queue = queue
        self._memory = memory
        self._rest = Deadline.after(0)

    def step(self) -> None:
        nics = self._memory.at_gate.copy()
        if not (nics and self._rest.expired()):
            return
        started = time.monotonic()
        host = self._host.until(Deadline.after(_MAX_SECONDS))
        proofs = host.proofs([nic.wiring for nic in nics.values()])
        for port_id, proof in proofs.items():
            if proof != nics[port_id].proof:
                self._queue.add(port_id)
        seconds = (time.monotonic() - started) / _MAX_SHARE_OF_TIME
        self._rest = Deadline(started + max(seconds, _MIN_PAUSE))
