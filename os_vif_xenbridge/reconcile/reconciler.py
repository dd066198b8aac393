# SPDX-License-Identifier: Apache-2.0
"""Put the sources, the queue and the workers together."""

from __future__ import annotations

from collections.abc import Callable, Collection
import logging
import os
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import OvsChanges
from os_vif_xenbridge.reconcile import claims, threads
from os_vif_xenbridge.reconcile.decide import Verdict
from os_vif_xenbridge.reconcile.facts import Role
from os_vif_xenbridge.reconcile.full_pass import FullPass
from os_vif_xenbridge.reconcile.memory import Memory
from os_vif_xenbridge.reconcile.queue import ALL_PORTS, Backoff, Queue
from os_vif_xenbridge.reconcile.sources.iptables import IptablesSource
from os_vif_xenbridge.reconcile.sources.netlink import NetlinkSource
from os_vif_xenbridge.reconcile.sources.neutron import NeutronSource
from os_vif_xenbridge.reconcile.sources.notes import NotesSource
from os_vif_xenbridge.reconcile.sources.ovsdb import OvsdbSource
from os_vif_xenbridge.reconcile.sources.proofs import ProofSource
from os_vif_xenbridge.reconcile.sources.vswitchd import VswitchdSource
from os_vif_xenbridge.reconcile.sources.xapi import XapiSource
from os_vif_xenbridge.reconcile.sources.xenstore import XenstoreSource
from os_vif_xenbridge.reconcile.start import Holder
from os_vif_xenbridge.reconcile.starts import Starts
from os_vif_xenbridge.reconcile.survey import Survey
from os_vif_xenbridge.reconcile.worker import AskPool, PortWorker

LOG = logging.getLogger(__name__)

_WORKERS = {Role.DAEMON: 32, Role.MOVER: 4, Role.MEMBER: 8, Role.SCRIPT: 1}
"""Starts that overlap share their OVSDB transactions."""
_ROUTINE_WORKERS = 8
_MAX_PAUSE_AFTER_A_FAILURE = 5.0
_SECONDS_AFTER_A_START = 0.1
_IDLE_SECONDS = 30


class Observer:
    """Is told what the workers find. They call it from their threads."""

    def looked(self, verdict: Verdict) -> None:
        pass

    def surveyed(self, survey: Survey) -> None:
        pass

    def could_not_survey(self, error: Exception) -> None:
        pass


class Reconciler:
    """Keeps a host's ports as they should be, as far as its role goes.

    :param script_host: serves the hotplug script, if its switch is another.
    :param bridge: the integration bridge, if the operator has named it.
    :param ask_holder: the way to other hosts, for a role that serves starts.
    :param ask_pool: tells a pool member which ports it should have.
    """

    def __init__(
        self,
        host: Host,
        role: Role,
        *,
        script_host: Host | None = None,
        bridge: str | None = None,
        observer: Observer | None = None,
        ask_holder: claims.AskHolder = lambda *_: (Holder.UNKNOWN, ""),
        ask_pool: AskPool = lambda *_: None,
    ) -> None:
        self.host = host
        self.queue = Queue(_ROUTINE_WORKERS)
        self.threads = threads.Threads()
        self._role = role
        self._hosts = [host, script_host] if script_host else [host]
        self._observer = observer or Observer()
        self._memory = memory = Memory()
        self.neutron = NeutronSource(
            host.settings, self.queue, lambda: list(memory.ports)
        )
        shared = role, self.queue, memory, self.neutron, ask_holder
        self.starts = Starts(self._hosts[-1], *shared)
        self._worker = PortWorker(host, *shared, ask_pool)
        self._full_pass = FullPass(
            host, bridge, self.queue, memory, self._worker
        )
        self._retries = Backoff(_MAX_PAUSE_AFTER_A_FAILURE)

    def start(self) -> None:
        start, role = self.threads.start, self._role
        if role is Role.PLUGIN:
            tasks = *self._local_sources(), _Work(self, seconds=0)
            return start("reconciler", *tasks, at_end=self.host.close)
        for number in range(_WORKERS[role]):
            start(f"worker-{number}", _Work(self, _IDLE_SECONDS))
        if role is Role.MEMBER:
            self.queue.add(ALL_PORTS)
            return start("host", *self._local_sources())
        start("neutron", self.neutron)
        if role is not Role.SCRIPT:
            start("host", *self._local_sources())
            if self.host.settings.xenapi_url:
                start("xapi", XapiSource(self.host, self.queue, self._memory))
            else:
                start("xenstore", XenstoreSource(self.queue))
        if role is Role.DAEMON:
            self.queue.add(ALL_PORTS)
            if not self.host.settings.is_remote:
                source = VswitchdSource(self.host, self.queue, self._memory)
                start("vswitchd", source)

    def stop(self) -> None:
        """Have each thread end after its present step."""
        self.threads.stopped.set()

    def settle(
        self, unsettled: Callable[[], Collection[str]], patience: float
    ) -> None:
        """Wait until no port is unsettled. Raise if one makes no progress."""
        started = time.monotonic()
        for _ in Deadline.after(3 * patience).polling(0.05):
            ports = {p: self._memory.of(p) for p in unsettled()}
            progress = max((p.changed_at for p in ports.values()), default=0)
            if (
                time.monotonic() > max(progress, started) + patience
                or not ports
            ):
                break
        for port_id, port in ports.items():
            cause = self.neutron.view.failure or port.obstacle
            raise exceptions.TimedOutError(f"port {port_id}: {cause}")

    def hand_over_gates(self) -> None:
        """Call it as the process ends, since it will open no more gates."""
        host = self.host.until(Deadline.after(self.host.settings.timeout))
        keys = {*self.queue.keys(), *self._memory.at_gate}
        for port_id in keys - {ALL_PORTS}:
            try:
                host.hand_over_gate(port_id)
            except exceptions.XenbridgeError as error:
                LOG.warning("%s", error)

    def work_on(self, key: str) -> None:
        if key == ALL_PORTS:
            self._look_at_all()
        elif self.starts.work_on(key):
            self.queue.add(key, after=_SECONDS_AFTER_A_START)
        elif self._role is not Role.SCRIPT and (
            verdict := self._worker.work_on(key)
        ):
            self._observer.looked(verdict)

    def _local_sources(self) -> list[threads.Task]:
        role, queue = self._role, self.queue
        sources: list[threads.Task] = [
            OvsdbSource(self._hosts, self._memory, self._on_ovs),
            ProofSource(self.host, queue, self._memory),
        ]
        if not self.host.settings.is_remote:
            reports_all = role is not Role.PLUGIN
            sources.insert(
                0, NetlinkSource(self.host, queue, self._memory, reports_all)
            )
            if role is Role.DAEMON and os.geteuid() == 0:
                sources.append(IptablesSource(queue))
        return sources + [NotesSource(queue)] * (role is Role.DAEMON)

    def _on_ovs(self, changes: OvsChanges) -> None:
        if changes.is_shared:
            # What has failed so far may work now, as with a new br-int.
            self._worker.repeats.clear()
        if changes.is_shared or self._role is Role.PLUGIN:
            self.queue.add(ALL_PORTS)
        for port_id in changes.port_ids:
            if self._role.looks_at_all_ports or (
                self._role is Role.MOVER and port_id in self._memory.ports
            ):
                self.queue.add(port_id)

    def _look_at_all(self) -> None:
        try:
            if self._role is Role.PLUGIN:
                for port_id in self.host.ports_to_plug_again():
                    self.queue.add(port_id)
            elif self._role.looks_at_all_ports and (
                survey := self._full_pass.run(self.neutron.view)
            ):
                self._observer.surveyed(survey)
                self.neutron.begin_polling()
        except Exception as error:
            self.queue.add(ALL_PORTS, after=self._retries.count())
            self._observer.could_not_survey(error)


class _Work(threads.Task):
    """:param seconds: how long to wait for the first key."""

    purpose = "work on a port"

    def __init__(self, reconciler: Reconciler, seconds: float) -> None:
        self._reconciler = reconciler
        self._seconds = seconds

    def step(self) -> None:
        queue, stopped = (
            self._reconciler.queue,
            self._reconciler.threads.stopped,
        )
        seconds, turn = self._seconds, Deadline.after(1)
        while (key := queue.take(seconds)) and not stopped.is_set():
            try:
                self._reconciler.work_on(key)
            finally:
                queue.done(key)
            if turn.expired():
                break
            seconds = 0
