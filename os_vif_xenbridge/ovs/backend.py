# SPDX-License-Identifier: Apache-2.0
"""The Open vSwitch back end."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
import contextlib
import dataclasses
import functools
import time
from typing import NamedTuple, Protocol, TypeVar

from os_vif_xenbridge import appctl, backend, exceptions
from os_vif_xenbridge.backend import Call, Part, Reason, Target
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import marks, naming, rarp
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.pool import MemberSwitch, PhysicalLink
from os_vif_xenbridge.model.proof import Manager, SwitchEvidence
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Nic,
    OvsChanges,
    Stray,
)
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE, Gate, Kind, Wiring
from os_vif_xenbridge.ovs import datapath, detour, evidence
from os_vif_xenbridge.ovs.ovsdb import database, jobs
from os_vif_xenbridge.ovs.plan import (
    adopt,
    facts,
    gate,
    guest_ports,
    member,
    ownership,
    plug,
    stale_rows,
    trunks,
    unplug,
)
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.plan.plug import Context
from os_vif_xenbridge.ovs.snapshot import FrozenSnapshot, OvsSnapshot

T = TypeVar("T")

_Planner = Callable[[OvsSnapshot], Plan]
_Preparer = Callable[[OvsSnapshot], _Planner]

_MAX_SILENCE = 5
"""Seconds after which ovs-vswitchd counts as stuck."""
_MAX_SWEEP = 2


class Kernel(Protocol):
    """What this back end needs from the Linux back end."""

    def shows_ovs(self) -> bool: ...

    def ifindex_of(self, device: str) -> int | None: ...

    def has_guest(self, wiring: Wiring, device: str) -> bool: ...

    def has_ovs_interim_bridge(self) -> bool: ...

    def stale_devices(
        self, wiring: Wiring, rows: Sequence[GuestDevice], deadline: Deadline
    ) -> list[str]: ...

    def devices_without_master(
        self, port_id: str, mac: str, deadline: Deadline
    ) -> list[str]: ...

    def unbridged_devices(
        self,
        wiring: Wiring,
        present: Sequence[GuestDevice],
        loose: Sequence[str],
        deadline: Deadline,
    ) -> list[GuestDevice]: ...

    def has_local_port(self, port_id: str) -> bool: ...

    def blocks_local_port(self, port_id: str) -> bool: ...

    def remove_local_port(self, port_id: str, call: Call) -> None: ...

    def lower_local_port(self, port_id: str, call: Call) -> None: ...

    def trace_as_root(
        self, requests: Sequence[appctl.AppctlCommand], deadline: Deadline
    ) -> list[str | None]: ...

    def announce_on_ovs(
        self, port_id: str, source: rarp.Source, ofport: int, by: Deadline
    ) -> None: ...


class Link(NamedTuple):
    """What decides the type of a port's link."""

    recorded: Wiring | None
    has_limit_or_mirror: bool
    manager: Manager | None


class OvsBackend:
    """Wires ports through OVSDB.

    :param kernel: None if the hypervisor is another machine.
    """

    def __init__(self, settings: Settings, kernel: Kernel | None) -> None:
        self._database = database.Database(settings)
        self.datapath = datapath.Datapath(settings)
        self._kernel = kernel
        self._under_xapi = settings.is_under_xapi
        self._is_configured = settings.is_remote or settings.names_ovsdb

    def holds(self, wiring: Wiring) -> bool:
        return wiring.needs_ovs

    def is_on_host(self) -> bool:
        """Return False on a Linux bridge host, which runs no OVSDB."""
        return self._is_configured or bool(
            self._kernel and self._kernel.shows_ovs()
        )

    def may_hold(
        self, port_id: str, is_expected: bool, in_kernel: Wiring | None
    ) -> bool:
        """Return False if OVSDB need not be asked about a port.

        :param is_expected: the caller expects a port that needs OVS.
        :param in_kernel: the mark on the port's Linux devices, which wins.
        """
        if in_kernel:
            return in_kernel.needs_ovs
        return (
            is_expected
            or self._kernel is None
            or self._kernel.has_local_port(port_id)
        )

    def snapshot(
        self, deadline: Deadline, only: Wiring | None
    ) -> FrozenSnapshot | None:
        if only:
            narrow = functools.partial(plug.relevant_rows, only)
            return self._read(narrow, deadline) if only.needs_ovs else None
        if not self.is_on_host():
            return None
        return self._read(FrozenSnapshot.copy, deadline, needs_server=True)

    def marks(self, snapshot: FrozenSnapshot) -> dict[str, str]:
        return {r.name: r.mark for r in snapshot.records() if r.owner}

    def compare(self, snapshot: FrozenSnapshot, nic: Nic) -> list[Difference]:
        context = self._context(nic.wiring, nic.others.stale, snapshot)
        return plug.plan(nic.wiring, context, snapshot).differences

    def after_release(
        self, snapshot: FrozenSnapshot, stray: Stray, wiring: Wiring
    ) -> FrozenSnapshot:
        """Return the rows as they would be once an adoption had begun."""
        if not isinstance(stray, adopt.Candidate):
            return snapshot
        return snapshot.after(adopt.release(stray, wiring, snapshot).changes)

    def describe(
        self, snapshot: FrozenSnapshot, host: HostSnapshot, deadline: Deadline
    ) -> None:
        host.ovs_ports = {port.name for port in snapshot.ports()}
        for port_id, nic in host.nics.items():
            if nic.wiring.needs_ovs:
                host.nics[port_id] = facts.described(nic, snapshot)
        if host.integration_bridge is None:
            return
        plugged = [nic.wiring for nic in host.nics.values()]
        host.strays += adopt.candidates(
            host.integration_bridge, plugged, snapshot
        )
        host.datapaths = {b.name: b.datapath for b in snapshot.bridges()}
        host.manager = gate.manager(host.integration_bridge, snapshot)
        shared = snapshot.bridge(host.integration_bridge)
        host.fails_open = bool(shared and shared.fail_mode != "secure")

    def inspect(self, host: HostSnapshot, deadline: Deadline) -> None:
        if not host.has_ovs:
            return
        deadline = Deadline.after(min(_MAX_SILENCE, deadline.remaining()))
        try:
            self._inspect_flows(host, deadline)
        except appctl.NoSocketError as error:
            host.flows_unseen = str(error)
            try:
                self.probe(deadline)
            except exceptions.TimedOutError:
                host.vswitchd_fault = "it does not act on OVSDB's changes"
        except exceptions.UnavailableError as error:
            host.flows_unseen = host.vswitchd_fault = str(error)

    def recorded(self, port_id: str, deadline: Deadline) -> Wiring | None:
        query = functools.partial(ownership.recorded, port_id)
        mark = self._read(query, deadline)
        return marks.decode_if_whole(mark) if mark else None

    def read_link(self, wiring: Wiring, deadline: Deadline) -> Link:
        port_id = wiring.port_id

        def query(rows: OvsSnapshot) -> Link:
            mark = ownership.recorded(port_id, rows)
            uplink = rows.port(naming.device_name("xbu", port_id))
            return Link(
                marks.decode_if_whole(mark) if mark else None,
                bool(uplink and uplink.needs_device),
                gate.manager(wiring.integration_bridge, rows),
            )

        with _naming(f"port {port_id}"):
            return self._read(query, deadline)

    def changes(self) -> OvsChanges:
        return self._database.changes()

    def without_row(self, names: list[str], deadline: Deadline) -> list[str]:
        def query(rows: OvsSnapshot) -> list[str]:
            return [name for name in names if not rows.port(name)]

        return self._read(query, deadline)

    def ports_to_plug_again(self, deadline: Deadline) -> list[str]:
        if not self._database.has_connected:
            return []
        query = ownership.with_ineffective_limit_or_mirror
        return self._read(query, deadline, needs_server=True)

    def release_names(
        self, names: Collection[str], wiring: Wiring, call: Call
    ) -> bool:
        """Remove the rows of earlier devices, which would take a new one.

        Return False if OVSDB could not be asked.
        """
        planner = functools.partial(stale_rows.release_names, names)

        def release(call: Call) -> None:
            # An empty plan would still wait for ovs-vswitchd.
            if self._read(planner, call.deadline).changes:
                self._apply(f"port {wiring.port_id}", planner, call)

        if wiring.needs_ovs:
            release(call)
            return True
        if self.is_on_host():
            # A Linux bridge port must start while Open vSwitch is stopped.
            # The script's hook then removes the rows from the database file.
            with contextlib.suppress(exceptions.XenbridgeError):
                release(call.until(Deadline.after(_MAX_SWEEP)))
                return True
        return False

    def attach(self, wiring: Wiring, device: GuestDevice, call: Call) -> bool:
        """Add a row for a new device. Return True if it has an ofport."""
        planner = functools.partial(guest_ports.put_back, wiring, [device])
        self._apply(f"port {wiring.port_id}", planner, call)
        row = self._read(lambda rows: rows.port(device.name), call.deadline)
        return bool(
            row and row.is_live and row.bridge == wiring.interim_bridge
        )

    def evidence(
        self, wirings: Collection[Wiring], deadline: Deadline
    ) -> dict[Wiring, SwitchEvidence]:
        """Return what the rows and the flows show of the ports' firewalls."""

        def query(rows: OvsSnapshot) -> dict[Wiring, SwitchEvidence]:
            return {each: gate.evidence(each, rows) for each in wirings}

        def ask(requests: Sequence[appctl.AppctlCommand]) -> list[str | None]:
            limit = Deadline.after(min(_MAX_SILENCE, deadline.remaining()))
            try:
                return self.datapath.ask(requests, limit)
            except appctl.NoSocketError:
                # A plain patch port needs no helper: it has `gate.PENDING`.
                if self._kernel is None or not any(
                    each.needs_helper for each in wirings
                ):
                    raise
                return self._kernel.trace_as_root(requests, limit)

        with _naming(f"port {next(iter(wirings)).port_id}"):
            return evidence.with_flows(self._read(query, deadline), ask)

    def renews_uplink(self, wiring: Wiring, deadline: Deadline) -> bool:
        """Return True if a plug would give neutron a new port."""
        kernel, prepare = self._kernel, self._preparer(wiring, deadline)
        devices = plug.devices_we_make(wiring)
        if (
            kernel
            and wiring.uplink in devices
            and not kernel.ifindex_of(wiring.uplink)
        ):
            return True
        planned = self._read(lambda rows: prepare(rows)(rows), deadline)
        return gate.renews_uplink(wiring, planned.changes)

    def set_gate(self, wanted: Gate, call: Call) -> None:
        planner = functools.partial(gate.plan, call.port_id, wanted)
        self._run(f"port {call.port_id}", jobs.Write(lambda _: planner), call)

    def shut_gates(self, deadline: Deadline) -> None:
        self._database.run(jobs.Write(lambda _: gate.shut_all), deadline)

    def remove_uplink(self, wiring: Wiring, call: Call) -> None:
        planner = functools.partial(unplug.remove_uplink, wiring)
        self._apply(f"port {wiring.port_id}", planner, call)

    def announce(self, wiring: Wiring, deadline: Deadline) -> None:
        link = self._read(lambda rows: rows.port(wiring.inner_end), deadline)
        if not (self._kernel and link and link.ofport and link.is_live):
            raise exceptions.ConflictError(
                f"port {wiring.port_id} cannot be announced: this machine "
                f"has no working {wiring.inner_end}"
            )
        query = functools.partial(trunks.subports, wiring.integration_bridge)
        for source in rarp.Source(wiring.mac), *self._read(query, deadline):
            try:
                self.datapath.announce(wiring, source, link.ofport, deadline)
            except PermissionError:
                self._kernel.announce_on_ovs(
                    wiring.port_id, source, link.ofport, deadline
                )

    def detour(
        self, wiring: Wiring, seconds: int, has_left: bool, deadline: Deadline
    ) -> None:
        query = functools.partial(detour.flows, wiring, seconds, has_left)
        flows = self._read(query, deadline) if seconds else []
        if seconds and not flows:
            # The agent has just taken the uplink away. It still delivers to
            # it until its next round, so the present detour must stay.
            return
        cookie = detour.cookie(wiring.port_id)
        with _naming(f"port {wiring.port_id}"):
            self.datapath.set_flows(
                wiring.integration_bridge, cookie, flows, deadline
            )

    def link_faults(
        self, links: Sequence[PhysicalLink], deadline: Deadline
    ) -> list[Difference]:
        query = functools.partial(member.plan, links)
        return self._read(query, deadline).differences

    def make_links(self, links: Sequence[PhysicalLink], call: Call) -> None:
        """Make as much of the links as XAPI's bridges allow."""

        def planner(rows: OvsSnapshot) -> Plan:
            found = member.plan(links, rows)
            return found if found.changes else Plan()

        # An empty plan would still wait for ovs-vswitchd.
        if self._read(planner, call.deadline).changes:
            self._apply("the physical links", planner, call)

    def member_switch(
        self, links: Sequence[PhysicalLink], deadline: Deadline
    ) -> MemberSwitch | None:
        shared = self._read(lambda rows: rows.bridge(DEFAULT_BRIDGE), deadline)
        wanted = self._read(functools.partial(member.flows, links), deadline)
        if not (shared and wanted):
            return None
        request = "bridge/dump-flows", member.LINK_BRIDGE
        (dump,) = self.datapath.ask([request], deadline)
        is_open = all(f"{flow}\n" in (dump or "") for flow in wanted)
        return MemberSwitch(shared.datapath, bool(shared.controller), is_open)

    def open_links(
        self, links: Sequence[PhysicalLink], deadline: Deadline
    ) -> None:
        wanted = self._read(functools.partial(member.flows, links), deadline)
        self.datapath.set_flows(member.LINK_BRIDGE, "0", wanted, deadline)

    def mark_behind(self, device: str, deadline: Deadline) -> str | None:
        """Return the mark of the interim bridge that a device is on."""
        if not self._database.has_connected:
            return None
        query = functools.partial(ownership.mark_behind, device)
        return self._read(query, deadline)

    def plug(self, wiring: Wiring, call: Call) -> None:
        if isinstance(call.stray, adopt.Candidate):
            self._take_over(call.stray, wiring, call)
            call.stray = None
        prepare = self._preparer(wiring, call.deadline)
        started: list[jobs.Job] = []
        call.undo.append(
            functools.partial(self._undo, wiring, prepare, started)
        )

        def converge(prepare: _Preparer) -> None:
            started.append(job := jobs.Converge(prepare))
            self._run(f"port {wiring.port_id}", job, call)

        if call.is_repair and self._has_lost_flows(wiring, call.deadline):
            converge(lambda rows: functools.partial(plug.reset_flows, wiring))
        converge(prepare)
        if wiring.kind is Kind.OVS:
            call.finish.append(functools.partial(self._put_back, wiring, call))
        if call.is_repair and self._kernel and wiring.kind is Kind.OVS:
            self._kernel.lower_local_port(wiring.port_id, call)
            self._await_local_port_down(wiring, call.deadline)

    def sweep(self, call: Call) -> None:
        """Remove the dead rows that could take a Linux port's guest device.

        A failure is ignored: the port does not need Open vSwitch, and the
        hotplug script checks again.
        """
        if self._kernel and self._kernel.has_ovs_interim_bridge():
            seconds = min(_MAX_SWEEP, call.deadline.remaining() / 2)
            brief = call.until(Deadline.after(seconds))
            with contextlib.suppress(exceptions.XenbridgeError):
                self._apply("dead rows", stale_rows.sweep, brief)

    def unplug(self, target: Target, call: Call) -> None:
        port_id, kernel = target.port_id, self._kernel
        if target.reason is Reason.HANDED_BACK:
            moves = functools.partial(unplug.hand_back, port_id)
            self._apply(f"port {port_id}", moves, call)
        if self.may_hold(port_id, target.expects_ovs, target.recorded):
            if target.reason is Reason.REPLACED:
                hide = functools.partial(unplug.hide_uplink, port_id)
                self._apply(f"port {port_id}", hide, call)
            planner = functools.partial(self._removal, target)
            self._apply(f"port {port_id}", planner, call)
        # A bridge that goes while ovs-vswitchd is dead leaves its device.
        name = naming.interim_bridge_name(port_id)
        if (
            kernel
            and kernel.has_local_port(port_id)
            and not self._read(lambda rows: rows.port(name), call.deadline)
        ):
            kernel.remove_local_port(port_id, call)

    def probe(self, deadline: Deadline) -> str:
        self._database.run(jobs.Probe(), deadline)
        return "it acts on changes"

    def close(self) -> None:
        self._database.close()

    def _preparer(self, wiring: Wiring, deadline: Deadline) -> _Preparer:
        """Return a function that reads the host and makes the planner."""

        @functools.cache
        def stale(devices: tuple[GuestDevice, ...]) -> list[str]:
            if not (self._kernel and devices):
                return []
            return self._kernel.stale_devices(wiring, devices, deadline)

        def prepare(snapshot: OvsSnapshot) -> _Planner:
            names = stale(facts.live_devices(wiring, snapshot))
            context = self._context(wiring, names, snapshot)
            return functools.partial(plug.plan, wiring, context)

        return prepare

    def _context(
        self, wiring: Wiring, stale: Collection[str], snapshot: OvsSnapshot
    ) -> Context:
        context = Context(
            {}, False, self._under_xapi, int(time.time()), stale=stale
        )
        if self._kernel:
            return _with_kernel(context, self._kernel, wiring, snapshot)
        return context

    def _put_back(
        self, wiring: Wiring, call: Call, deadline: Deadline
    ) -> None:
        """Attach the guest's devices that are on no bridge."""
        devices = [*call.devices]
        if call.seeks_devices:
            devices += self._unbridged(wiring, deadline)
        if self._kernel:
            devices = [d for d in devices if self._kernel.ifindex_of(d.name)]
        if not devices:
            return
        subject, now = f"port {wiring.port_id}", call.until(deadline)
        by_name = {device.name: device for device in devices}
        rows = functools.partial(
            guest_ports.put_back, wiring, by_name.values()
        )
        self._apply(subject, rows, now)
        # A device may have just gone. On a remote host, none was checked.
        self._apply(subject, functools.partial(stale_rows.among, by_name), now)
        # This sets their MTU.
        prepare = self._preparer(wiring, deadline)
        self._run(subject, jobs.Converge(prepare), now)

    def _unbridged(
        self, wiring: Wiring, deadline: Deadline
    ) -> list[GuestDevice]:
        if self._kernel is None:
            return []
        names = self._kernel.devices_without_master(
            wiring.port_id, wiring.mac, deadline
        )
        if not names:
            return []
        present, loose = self._read(
            lambda rows: (
                facts.live_devices(wiring, rows),
                [name for name in names if not rows.port(name)],
            ),
            deadline,
        )
        return self._kernel.unbridged_devices(wiring, present, loose, deadline)

    def _removal(self, target: Target, snapshot: OvsSnapshot) -> Plan:
        if target.reason.needs_idle_port:
            unplug.require_unused(target.port_id, target.unused, snapshot)
        return unplug.plan(target.port_id, target.recorded, snapshot)

    def _inspect_flows(self, host: HostSnapshot, deadline: Deadline) -> None:
        nics = [nic for nic in host.nics.values() if nic.wiring.needs_ovs]
        interim = {
            nic.wiring.interim_bridge: nic
            for nic in nics
            if nic.wiring.kind is Kind.OVS
        }
        shared = {nic.wiring.integration_bridge for nic in nics}
        shared.update(stray.integration_bridge for stray in host.strays)
        if any(map(naming.is_trunk_bridge, shared)):
            shared.add(host.integration_bridge or "")
        shared &= host.datapaths.keys()
        lost = self.datapath.without_flows(interim, shared, deadline)
        host.flowless = lost & shared
        for name in lost - shared:
            host.add_faults(
                interim[name],
                Difference(
                    Code.NO_FLOWS, f"bridge {name}", "a NORMAL flow", "none"
                ),
            )

    def _await_local_port_down(
        self, wiring: Wiring, deadline: Deadline
    ) -> None:
        """A snapshot has OVSDB's state, which lags behind the kernel's."""
        job = jobs.Await(lambda rows: not facts.local_port_is_up(wiring, rows))
        limit = Deadline.after(min(_MAX_SILENCE, deadline.remaining() / 2))
        with contextlib.suppress(exceptions.TimedOutError):
            self._database.run(job, limit)

    def _has_lost_flows(self, wiring: Wiring, deadline: Deadline) -> bool:
        bridges = [wiring.interim_bridge] if wiring.kind is Kind.OVS else []
        with contextlib.suppress(exceptions.UnavailableError):
            return bool(self.datapath.without_flows(bridges, (), deadline))
        return False

    def _take_over(
        self, old: adopt.Candidate, wiring: Wiring, call: Call
    ) -> None:
        """Release the guest's devices from another driver's bridge."""
        if not self._read(old.is_in, call.deadline):
            raise backend.GoneError(f"{old} is gone")
        if old.carrier is None:
            return

        def step(planner: _Planner) -> backend.DeferredStep:
            return lambda deadline: self._apply(
                f"bridge {old.bridge}",
                planner,
                call.until(deadline),
            )

        call.undo.append(step(functools.partial(adopt.restore, old, wiring)))
        call.finish.append(step(functools.partial(adopt.retire, old)))
        step(functools.partial(adopt.release, old, wiring))(call.deadline)

    def _read(
        self,
        query: Callable[[OvsSnapshot], T],
        deadline: Deadline,
        needs_server: bool = False,
    ) -> T:
        """Run a query, which must not keep its live snapshot."""
        job = jobs.Read(query)
        job.needs_server = needs_server
        self._database.run(job, deadline)
        return job.result

    def _apply(self, subject: str, planner: _Planner, call: Call) -> None:
        self._run(subject, jobs.Converge(lambda snapshot: planner), call)

    def _run(self, subject: str, job: jobs.Job, call: Call) -> None:
        job.before_sending = functools.partial(call.announce, Part.OVS)
        with _naming(subject):
            self._database.run(job, call.deadline)
        call.changes += map(str, job.written)

    def _undo(
        self,
        wiring: Wiring,
        prepare: _Preparer,
        started: Sequence[jobs.Job],
        deadline: Deadline,
    ) -> None:
        written = [
            change
            for job in started
            for change in job.written
            if not stale_rows.is_removal_of_taken(change)
        ]

        def revert(planner: _Planner, snapshot: OvsSnapshot) -> Plan:
            caught_up = snapshot.cur_cfg >= snapshot.next_cfg
            if (
                not started[-1].finished
                and caught_up
                and not planner(snapshot).differences
            ):
                # It succeeded at the last moment, and another process may
                # already have reported it as plugged.
                return Plan()
            changes = unplug.reversal(wiring.port_id, written, snapshot)
            return Plan(changes=changes)

        if written:
            job = jobs.Revert(
                lambda rows: functools.partial(revert, prepare(rows))
            )
            self._database.run(job, deadline)


@contextlib.contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except exceptions.TimedOutError as error:
        raise exceptions.TimedOutError(f"{subject} {error}") from None


def _with_kernel(
    context: Context, kernel: Kernel, wiring: Wiring, snapshot: OvsSnapshot
) -> Context:
    bridge, unused = snapshot.bridge(wiring.interim_bridge), []
    if bridge and marks.former_instance(bridge.mark, wiring):
        former = marks.decode_if_whole(bridge.mark) or wiring
        rows = ownership.guest_devices(wiring.port_id, snapshot)
        unused = [r.name for r in rows if not kernel.has_guest(former, r.name)]
    ifindexes = {
        name: index
        for name in plug.devices_we_make(wiring)
        if (index := kernel.ifindex_of(name))
    }
    is_new = wiring.kind is Kind.OVS and bridge is None
    return dataclasses.replace(
        context,
        ifindexes=ifindexes,
        local_port_is_blocked=is_new
        and kernel.blocks_local_port(wiring.port_id),
        unused=unused,
    )
