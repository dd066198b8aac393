# SPDX-License-Identifier: Apache-2.0
"""The end of ovs-vswitchd, which takes every port's firewall with it.

At its next start, neutron's agent lets all frames pass before it restores the
firewalls. So this source does not wait for the queue. It shuts every gate in
one transaction, and the workers open each one on proof.
"""

from __future__ import annotations

import contextlib
import logging
import socket
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.reconcile import threads
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import Queue

LOG = logging.getLogger(__name__)

_SECONDS = 5
_PAUSE = 0.5


class VswitchdSource(threads.Task):
    purpose = "shut the gates after the end of ovs-vswitchd"

    def __init__(self, host: Host, queue: Queue, memory: Memory) -> None:
        self._host = host
        self._queue = queue
        self._memory = memory
        self._connection: socket.socket | None = None
        self._has_ended = False

    def step(self) -> None:
        if self._has_ended:
            self._shut_gates()
        elif self._connection:
            self._await_end(self._connection)
        else:
            self._connect()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connect(self) -> None:
        try:
            self._connection = self._host.connect_to_vswitchd()
        except exceptions.UnavailableError:
            # The full pass reports that, on a host that should have one.
            time.sleep(_PAUSE)

    def _await_end(self, connection: socket.socket) -> None:
        connection.settimeout(_SECONDS)
        with contextlib.suppress(TimeoutError):
            with contextlib.suppress(ConnectionError):
                connection.recv(1)
            self._has_ended = True
            self.close()

    def _shut_gates(self) -> None:
        self._host.shut_gates()
        self._has_ended = False
        LOG.warning("ovs-vswitchd has ended, so each port needs a new proof")
        for port_id in list(self._memory.ports):
            self._queue.add(port_id)
