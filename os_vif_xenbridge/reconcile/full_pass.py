# SPDX-License-Identifier: Apache-2.0
"""The slow look at every port, which finds what sends no event."""

from __future__ import annotations

import time

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.neutron.view import View
from os_vif_xenbridge.reconcile import gather, notes, survey
from os_vif_xenbridge.reconcile.decide import Verdict, decide
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import ALL_PORTS, Queue
from os_vif_xenbridge.reconcile.survey import Survey
from os_vif_xenbridge.reconcile.worker import PortWorker

_MIN_PAUSE = 5.0
_PAUSE_FOR_EACH_PORT = 0.3
# The sample alert calls a check stale after twice this time.
_MAX_PAUSE = 300.0
_MAX_SHARE_OF_TIME = 0.25


class FullPass:
    """:param bridge: the integration bridge, if the operator has named it."""

    def __init__(
        self,
        host: Host,
        bridge: str | None,
        queue: Queue,
        memory: Memory,
        worker: PortWorker,
    ) -> None:
        self._host = host
        self._bridge = bridge
        self._queue = queue
        self._memory = memory
        self._worker = worker
        self._rest = Deadline.after(0)

    def run(self, view: View) -> Survey | None:
        """Queue each port that needs work. None if it is too soon.

        The result has no verdict for a port that a worker has read meanwhile.
        """
        if not self._rest.expired():
            self._queue.add(ALL_PORTS, after=self._rest.remaining())
            return None
        started, cpu = time.monotonic(), time.thread_time()
        host, key = self._host, self._host.settings.hypervisor_key
        snapshot = host.inspect(survey.snapshot_on(host, self._bridge))
        verdicts = {}
        for port_id in {*snapshot.port_ids, *snapshot.lost}.union(
            notes.noted_ports(key), view.answers, list(self._memory.ports)
        ):
            if verdict := self._decide(port_id, snapshot, started):
                verdicts[port_id] = verdict
        self._rest = Deadline.after(
            (time.thread_time() - cpu) / _MAX_SHARE_OF_TIME
        )
        pause = _MIN_PAUSE + _PAUSE_FOR_EACH_PORT * len(snapshot.nics)
        self._queue.add(ALL_PORTS, after=min(pause, _MAX_PAUSE))
        return Survey(snapshot, view, verdicts)

    def _decide(
        self, port_id: str, snapshot: HostSnapshot, started: float
    ) -> Verdict | None:
        known, nic = self._memory.of(port_id), snapshot.nics.get(port_id)
        known.faults = nic.faults if nic else ()
        facts = self._worker.facts(port_id, snapshot)
        if (
            known.looked_at > started
            or gather.has_slow_facts(facts)
            or (facts.placement and port_id in self._memory.at_gate)
            or not nic
        ):
            self._queue.add(port_id)
            return decide(facts) if facts.unreadable else None
        verdict = decide(self._memory.with_history(facts))
        if verdict.action:
            self._queue.add(port_id)
        return verdict
