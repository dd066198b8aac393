# SPDX-License-Identifier: Apache-2.0
"""Take a port from the queue, decide, and act. No step waits for neutron."""

from __future__ import annotations

from collections.abc import Callable
import contextlib
import dataclasses
import logging
import threading
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.pool import Placement
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.reconcile import claims, gather, notes, threads
from os_vif_xenbridge.reconcile.actions import (
    Announce,
    Detour,
    HostAction,
    NeutronAction,
    Plug,
    Reclaim,
    Refuse,
    Wait,
)
from os_vif_xenbridge.reconcile.decide import Verdict, decide
from os_vif_xenbridge.reconcile.facts import Facts, Role
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import ALL_PORTS, Backoff, Queue
from os_vif_xenbridge.reconcile.sources.neutron import NeutronSource

LOG = logging.getLogger(__name__)

_MAX_PAUSE_BEFORE_A_REPEAT = 600.0
_MAX_PAUSE_AFTER_A_FAILURE = 15.0
_SHORT_PAUSE = 0.1
_MAX_CHANGES_IN_NEUTRON = 8

AskPool = Callable[[str, Wiring | None], Placement | None]
"""Takes a port's id and its mark. Returns None if the pool does not know."""


class PortWorker:
    """What a worker does with a port. All workers share one."""

    def __init__(
        self,
        host: Host,
        role: Role,
        queue: Queue,
        memory: Memory,
        neutron: NeutronSource,
        ask_holder: claims.AskHolder,
        ask_pool: AskPool,
    ) -> None:
        self.repeats = Backoff(_MAX_PAUSE_BEFORE_A_REPEAT)
        """Limits an action that fails, or that something keeps undoing."""
        self._host = host
        self._role = role
        self._timeout = host.settings.timeout
        self._queue = queue
        self._memory = memory
        self._neutron = neutron
        self._ask_holder = ask_holder
        self._ask_pool = ask_pool
        self._retries = Backoff(_MAX_PAUSE_AFTER_A_FAILURE)
        self._failures = threads.FailureLog()
        self._neutron_slots = threading.Semaphore(_MAX_CHANGES_IN_NEUTRON)

    def work_on(self, port_id: str) -> Verdict | None:
        """Return what was found, or None if the port could not be read."""
        verdict = None
        try:
            verdict = self._look(port_id)
            self._act(verdict)
        except Exception as error:
            self._retry(port_id, error)
        return verdict

    def facts(self, port_id: str, snapshot: HostSnapshot) -> Facts:
        facts = gather.from_snapshot(
            port_id,
            self._role,
            self._host.settings,
            snapshot,
            self._neutron.view,
        )
        found = facts.nic.wiring if facts.nic else None
        return dataclasses.replace(
            facts,
            has_credentials=self._neutron.access.has_credentials(),
            placement=self._ask_pool(port_id, found),
        )

    def _look(self, port_id: str) -> Verdict:
        host, known = self._host, self._memory.of(port_id)
        known.looked_at = time.monotonic()
        snapshot = host.snapshot_of(port_id)
        if nic := snapshot.nics.get(port_id):
            snapshot.add_faults(nic, *known.faults)
        facts = gather.with_proof(host, self.facts(port_id, snapshot))
        facts = gather.slow_facts(host, facts)
        return decide(self._memory.with_history(facts))

    def _act(self, verdict: Verdict) -> None:
        facts, _, action = verdict
        port_id, known = facts.port_id, self._memory.of(facts.port_id)
        if action is None:
            self._failures.succeeded(port_id)
            if not (facts.nic or facts.lost or facts.answer):
                self._memory.forget(port_id)
        elif isinstance(action, Wait):
            known.obstacle = action.obstacle
            self._queue.add(port_id, after=action.seconds)
            if action.asks_neutron:
                self._neutron.ask(port_id)
        elif isinstance(action, Refuse):
            raise action.error
        elif isinstance(action, (Announce, Detour)):
            known.record(action)
            action.run(self._host)
            self._queue.add(port_id)
        elif pause := self.repeats.remaining((port_id, action)):
            self._queue.add(port_id, after=pause)
        elif isinstance(action, HostAction):
            self._change_host(port_id, action)
        elif isinstance(action, NeutronAction):
            self._begin_change_in_neutron(facts, action)

    def _change_host(self, port_id: str, action: HostAction) -> None:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._host.locked(port_id, waits=False))
            except exceptions.TimedOutError as error:
                self._memory.of(port_id).obstacle = str(error)
                return self._queue.add(port_id, self._retries.count(port_id))
            self._queue.add(port_id)
            # Another process may have changed the port before we had its lock.
            if self._look(port_id).action != action:
                return
            self.repeats.count((port_id, action))
            action.run(self._host)
        known = self._memory.of(port_id)
        if isinstance(action, Plug) and known.faults:
            known.faults = ()
            self._queue.add(ALL_PORTS)
        _log(port_id, action.summary)

    def _begin_change_in_neutron(
        self, facts: Facts, action: NeutronAction
    ) -> None:
        known = self._memory.of(facts.port_id)
        if known.is_changing_neutron:
            return
        if not self._neutron_slots.acquire(blocking=False):
            return self._queue.add(facts.port_id, after=_SHORT_PAUSE)
        known.is_changing_neutron = True
        thread = threading.Thread(
            target=self._change_neutron,
            args=(facts, action),
            name="xenbridge-binding",
            daemon=True,
        )
        try:
            thread.start()
        except RuntimeError:
            self._end_change_in_neutron(facts.port_id)
            raise

    def _change_neutron(self, facts: Facts, action: NeutronAction) -> None:
        port_id, uuid = facts.port_id, facts.notes.moving_guest
        try:
            with contextlib.ExitStack() as stack:
                if uuid and self._role is not Role.MOVER:
                    stack.enter_context(notes.locked(uuid, self._timeout))
                    # A command may have begun another move meanwhile.
                    if not notes.are_current(facts.notes):
                        return
                self.repeats.count((port_id, action))
                neutron = self._neutron.access.client()
                if isinstance(action, Reclaim):
                    claims.reclaim(action, neutron, self._ask_holder)
                else:
                    action.run(neutron)
            _log(port_id, action.summary)
        except Exception as error:
            self._retry(port_id, error)
        finally:
            self._end_change_in_neutron(port_id)

    def _end_change_in_neutron(self, port_id: str) -> None:
        known = self._memory.of(port_id)
        # That outdates neutron's last answer.
        known.changed_at, known.is_changing_neutron = time.monotonic(), False
        self._neutron_slots.release()
        self._queue.add(port_id)

    def _retry(self, port_id: str, error: Exception) -> None:
        self._memory.of(port_id).obstacle = str(error)
        self._failures.failed(port_id, f"Port {port_id}", error)
        self._queue.add(port_id, after=self._retries.count(port_id))


def _log(port_id: str, summary: str) -> None:
    if summary:
        LOG.info("Port %s: %s", port_id, summary)
