# SPDX-License-Identifier: Apache-2.0
"""One hypervisor: runs its back ends in order, under one deadline."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
import contextlib
import copy
import dataclasses
import functools
import logging
import os
import socket
from typing import TYPE_CHECKING, Any, cast

from os_vif_xenbridge import backend, exceptions
from os_vif_xenbridge.backend import Backend, Call, Part, Target
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.host import gates, locks, rollback
from os_vif_xenbridge.linux.backend import LinuxBackend
from os_vif_xenbridge.model import differences, marks
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.pool import MemberSwitch, PhysicalLink
from os_vif_xenbridge.model.proof import AgentFirewall, Manager, Proof
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Nic,
    OvsChanges,
    Sender,
    Stray,
    Trace,
)
from os_vif_xenbridge.model.wiring import (
    DEFAULT_BRIDGE,
    OPEN,
    SHUT,
    Gate,
    Kind,
    LinkType,
    Wiring,
)
from os_vif_xenbridge.ovs.backend import OvsBackend

if TYPE_CHECKING:
    from os_vif_xenbridge.xapi.backend import XapiBackend
    from os_vif_xenbridge.xapi.directory import Directory

LOG = logging.getLogger(__name__)

# Read OVSDB's marks first, because a link alias may lack the VM's name.
_READING_ORDER = (Part.OVS, Part.LINUX, Part.XAPI)

_Taken = dict[Part, Any]
"""The snapshot of each back end that is in use."""


class Host:
    """The back ends of one hypervisor."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._ends_by: Deadline | None = None
        self._linux = None if settings.is_remote else LinuxBackend(settings)
        self._ovs = OvsBackend(settings, self._linux)
        self.backends: dict[Part, Backend[Any]] = {}
        if self._linux:
            self.backends[Part.LINUX] = self._linux
        self.backends[Part.OVS] = self._ovs
        self._xapi: XapiBackend | None = None
        if settings.xenapi_url:
            # Most hosts have no XAPI, and each command would pay for this.
            from os_vif_xenbridge.xapi import backend as xapi

            self.backends[Part.XAPI] = self._xapi = xapi.XapiBackend(settings)
        self._gates = gates.Gates(self._ovs, self._linux)
        self._locks = locks.PortLocks(settings.hypervisor_key)

    def until(self, deadline: Deadline) -> Host:
        """Return the same host, with one deadline for all calls together."""
        limited = copy.copy(self)
        limited._ends_by = deadline
        return limited

    def locked(
        self, port_id: str, waits: bool = True
    ) -> contextlib.AbstractContextManager[None]:
        """Keep other threads and processes from changing a port.

        :param waits: if False, raise at once if one of them is changing it.
        """
        return self._locks.for_task(port_id, self._deadline(), waits)

    def plug(
        self,
        wiring: Wiring,
        *,
        stray: Stray | None = None,
        is_repair: bool = False,
        devices: Sequence[GuestDevice] = (),
        seeks_devices: bool = True,
        opens_later: bool = False,
        expects_guest: bool = False,
    ) -> Gate:
        """Give a NIC its wiring, or raise and leave the host as it was.

        :param devices: the guest's, to put on the interim bridge.
        :param opens_later: the caller opens a gate that this leaves shut.
            Otherwise a plug for a guest waits until neutron filters the port.
        :param expects_guest: the caller will now attach a guest's device.
        :returns: the gate, as it was set before any such wait.
        """
        deadline = self._deadline()
        work = deadline.leaving_time_to_undo()
        with self._locks.for_task(wiring.port_id, work):
            wiring, needs_veth = self._as_plugged(wiring, work)
            gate = self._gates.for_plug(wiring, work)
            call = Call(wiring.port_id, work, stray, is_repair, [*devices])
            call.seeks_devices = seeks_devices and stray is None
            must_open = gate != OPEN and not opens_later
            # Nobody else would open it, so a wait that runs out undoes all.
            is_alone = must_open and not gates.has_daemon()
            last_step = functools.partial(
                self._leave_open, wiring, call, expects_guest
            )
            gated = dataclasses.replace(wiring, gate=gate)
            self._apply(gated, call, deadline, last_step if is_alone else None)
            if needs_veth:
                self._replace_patch(wiring, deadline)
            if must_open and not is_alone:
                self._await_gate(wiring, call, expects_guest)
        return gate

    def release_names(self, wiring: Wiring, names: Collection[str]) -> bool:
        """Remove the rows that would take a device that Xen has just made.

        :returns: False if OVSDB may still have a row with one of the names.
        """
        call = Call(wiring.port_id, self._deadline())
        are_free = self._ovs.release_names(names, wiring, call)
        _log("Plugged", wiring.instance_id, call)
        return are_free

    def attach(self, wiring: Wiring, device: GuestDevice) -> None:
        """Put a device that Xen has just made on a plugged port.

        The caller sets the device's MTU. An ``mtu_request`` would outlive a
        crash, and apply to the next device with that name.
        """
        call = Call(wiring.port_id, self._deadline())
        holder = self._ovs if wiring.kind is Kind.OVS else self._linux
        if not (holder and holder.attach(wiring, device, call)):
            raise exceptions.UnavailableError(
                f"device {device.name} did not join {wiring.interim_bridge}: "
                "it is gone, or on another bridge"
            )
        _log("Plugged", wiring.instance_id, call)

    def _apply(
        self,
        wiring: Wiring,
        call: Call,
        deadline: Deadline,
        last_step: Callable[[], None] | None = None,
    ) -> None:
        undo_by_backend: list[list[backend.DeferredStep]] = []
        with self._locks.for_call(wiring.port_id, call.deadline) as held:
            try:
                for part in self._plugging_order(wiring):
                    call.undo = []
                    undo_by_backend.append(call.undo)
                    with call.timing(part):
                        self.backends[part].plug(wiring, call)
                if wiring.kind is not Kind.OVS and call.changes:
                    self._ovs.sweep(call)
                for step in call.finish:
                    step(call.deadline)
                if last_step:
                    last_step()
            except BaseException:
                release = held.pop_all().close
                rollback.run(
                    wiring.port_id, undo_by_backend, deadline, release
                )
                raise
        # The steps refer to the call, and such a cycle would keep the privsep
        # helper running after this host is dropped.
        for steps in (call.finish, *undo_by_backend):
            steps.clear()
        _log("Plugged", wiring.instance_id, call)

    def _await_gate(
        self, wiring: Wiring, call: Call, expects_guest: bool
    ) -> bool:
        """Open it on proof. Return False at once if it has no guest."""
        has_guest = expects_guest or bool(self.read_nic(wiring).devices)
        if has_guest:
            self._gates.open_on_proof(wiring, call)
        return has_guest

    def _leave_open(
        self, wiring: Wiring, call: Call, expects_guest: bool = False
    ) -> None:
        """Open a gate that no other process would open."""
        if not self._await_gate(wiring, call, expects_guest):
            # A toolstack may attach a guest without asking us.
            self._gates.set(wiring, OPEN, call)

    def _replace_patch(self, wiring: Wiring, deadline: Deadline) -> None:
        """Change the link to a veth. If that fails, the patch still works."""
        veth = dataclasses.replace(wiring, link_type=LinkType.VETH)
        call = Call(wiring.port_id, deadline.leaving_time_to_undo())
        try:
            self._apply(veth, call, deadline)
        except exceptions.XenbridgeError as error:
            # An error here would stop nova-compute from starting.
            LOG.error(
                "Port %s needs a veth link, and cannot get one: %s",
                wiring.port_id,
                error,
            )

    def proofs(self, wirings: Collection[Wiring]) -> dict[str, Proof]:
        """Return, by port id, whether neutron has wired and filtered each."""
        return self._gates.proofs(wirings, self._deadline())

    def proof(self, wiring: Wiring) -> Proof:
        return self._gates.proof(wiring, self._deadline())

    def set_gate(self, wiring: Wiring, gate: Gate) -> None:
        call = Call(wiring.port_id, self._deadline())
        self._gates.set(wiring, gate, call)
        verb = "Shut the gate of" if gate == SHUT else "Opened the gate of"
        _log(verb, wiring.instance_id, call)

    def shut_gates(self) -> None:
        """Shut every gate that relies on the flows of neutron's agent."""
        self._ovs.shut_gates(self._deadline())

    def hand_over_gate(self, port_id: str) -> None:
        """Leave no gate shut, as the caller that would open it is ending."""
        if gates.has_daemon():
            return
        with self.locked(port_id):
            wiring = self.recorded(port_id, expects_ovs=False)
            if wiring and self.read_nic(wiring).link.gate != OPEN:
                self._leave_open(wiring, Call(port_id, self._deadline()))

    def remove_uplink(self, wiring: Wiring) -> None:
        call = Call(wiring.port_id, self._deadline())
        self._ovs.remove_uplink(wiring, call)
        _log("Changed", wiring.instance_id, call)

    def connect_to_vswitchd(self) -> socket.socket:
        """Return a connection that ends when ovs-vswitchd does."""
        return self._ovs.datapath.connect(self._deadline())

    def announce(self, wiring: Wiring) -> None:
        """Send a RARP towards the network, as if the port's guest had."""
        is_ovs = wiring.kind is Kind.OVS
        sender = self._linux if self._linux and not is_ovs else self._ovs
        sender.announce(wiring, self._deadline())
        LOG.debug("Port %s: announced %s", wiring.port_id, wiring.mac)

    def detour(self, wiring: Wiring, seconds: int, has_left: bool) -> None:
        """Send local frames for the port to the network. 0 seconds ends it."""
        self._ovs.detour(wiring, seconds, has_left, self._deadline())

    def make_links(self, links: Sequence[PhysicalLink]) -> None:
        """Join a pool member's br-int to its physical networks.

        No frame passes until `open_links`.
        """
        call = Call("", self._deadline())
        self._ovs.make_links(links, call)
        if call.changes:
            LOG.info("Physical links: %s", ", ".join(call.changes))

    def member_switch(
        self, links: Sequence[PhysicalLink]
    ) -> MemberSwitch | None:
        """Return None while the links' bridges are missing."""
        return self._ovs.member_switch(links, self._deadline())

    def open_links(self, links: Sequence[PhysicalLink]) -> None:
        self._ovs.open_links(links, self._deadline())

    def link_faults(self, links: Sequence[PhysicalLink]) -> list[Difference]:
        return self._ovs.link_faults(links, self._deadline())

    def port_behind(self, device: str) -> str | None:
        """Return the port of the interim bridge that a device is on."""
        mark = self._linux.mark_behind(device) if self._linux else None
        if mark is None:
            mark = self._ovs.mark_behind(device, self._deadline())
        return marks.owner(mark)

    def ports_to_plug_again(self) -> list[str]:
        """Return the ports whose limit or mirror works only after a plug."""
        return self._ovs.ports_to_plug_again(self._deadline())

    def ovs_changes(self) -> OvsChanges:
        """Return what has changed in OVSDB since the last call."""
        return self._ovs.changes()

    def xapi_events(self) -> Callable[[float], Iterable[str]]:
        """Return a function that waits some seconds for ports to change."""
        return self._required_xapi().events().changed_ports

    def unplug(
        self, target: Target, only_if: Callable[[Nic], bool] | None = None
    ) -> None:
        """Remove all that is marked as a port's.

        If its reason needs an idle port, a port in use stays plugged, and this
        raises `backend.InUseError`.

        :param only_if: a further test of such a port, as it is under its lock.
        """
        call = Call(target.port_id, self._deadline())
        port_id, wiring = target.port_id, None
        try:
            with self._locks.for_call(port_id, call.deadline):
                if target.reason.needs_idle_port:
                    wiring = self.recorded(port_id, target.expects_ovs)
                unused = self._require_unused(wiring, only_if)
                self._remove(dataclasses.replace(target, unused=unused), call)
                # The toolstack takes no lock of ours when it adds a device.
                self._require_unused(wiring)
        except backend.InUseError:
            if wiring and call.changes:
                self.plug(wiring)
            raise
        _log("Unplugged", target.instance_id, call)

    def _remove(self, target: Target, call: Call) -> None:
        recorded = self._recorded(target.port_id, call.deadline, Part.LINUX)
        target = dataclasses.replace(target, recorded=recorded)
        for part in reversed(self.backends):
            with call.timing(part):
                self.backends[part].unplug(target, call)
        for step in call.finish:
            step(call.deadline)

    def _require_unused(
        self,
        wiring: Wiring | None,
        only_if: Callable[[Nic], bool] | None = None,
    ) -> list[str]:
        """Raise if a guest runs on the port. Return the stale devices."""
        if wiring is None:
            return []
        nic = self.read_nic(wiring, without=() if only_if else [Part.XAPI])
        if nic.is_in_use:
            raise backend.InUseError(f"in use by {nic.user}")
        if only_if and not only_if(nic):
            raise backend.InUseError("it has come into use")
        return [*nic.others.stale, *nic.others.absent]

    def snapshot(
        self, bridge: str = DEFAULT_BRIDGE, without: Collection[Part] = ()
    ) -> HostSnapshot:
        """Read each back end once; `bridge` is the integration bridge."""
        taken = self._take(None, without)
        host = HostSnapshot(integration_bridge=bridge)
        for part, snapshot in taken.items():
            _add_nics(self.backends[part].marks(snapshot), host)
        host.nics = dict(sorted(host.nics.items()))
        return self._described(taken, host)

    def snapshot_of(self, port_id: str) -> HostSnapshot:
        """Read one port, in a time that hardly grows with the host's size."""
        host = HostSnapshot(is_remote=self.settings.is_remote)
        try:
            wiring = self.recorded(port_id, expects_ovs=False)
            # Only OVSDB can say that a port is not plugged, if there is one.
            expects_ovs = wiring is None and self._ovs.is_on_host()
            if expects_ovs:
                wiring = self.recorded(port_id, expects_ovs=True)
        except exceptions.ConflictError as error:
            host.unreadable[port_id] = _difference_of(error)
            return host
        if wiring:
            host.nics[port_id] = self.read_nic(wiring)
        elif linux := self._linux:
            deadline = self._deadline()
            names = linux.devices_without_master(port_id, "", deadline)
            if names and expects_ovs:
                names = self._ovs.without_row(names, deadline)
            host.lost = linux.lost_devices(names, deadline)
        return host

    def inspect(
        self, host: HostSnapshot, without: Collection[Part] = ()
    ) -> HostSnapshot:
        """Add to a snapshot what the kernel and ovs-vswitchd are doing."""
        for name, part in self.backends.items():
            if name not in without:
                part.inspect(host, self._deadline())
        if not without:
            self._add_proofs(host)
        return host

    def _add_proofs(self, host: HostSnapshot) -> None:
        wirings = [
            nic.wiring
            for nic in host.nics.values()
            if not (nic.wiring.needs_ovs and host.vswitchd_fault)
            # Looking starts no helper.
            and (os.geteuid() == 0 or not nic.wiring.needs_helper)
        ]
        for port_id, proof in self.proofs(wirings).items():
            host.update(host.nics[port_id], proof=proof)

    def with_unused_networks(self, host: HostSnapshot) -> HostSnapshot:
        """Add XAPI's empty networks. That reads those of the whole pool."""
        if self._xapi:
            host.unused_networks = self.pool().unused_networks()
        return host

    def pool(self) -> Directory:
        """Return a way to ask XAPI about guests, for one `timeout`."""
        return self._required_xapi().directory(self._deadline())

    def agent_firewall(self) -> AgentFirewall | None:
        """Return how neutron's agent filters OVS ports, if the host shows."""
        return (
            self._linux.agent_firewall(self._deadline())
            if self._linux
            else None
        )

    def trace(self, bridge: str, port: str, sender: Sender) -> Trace:
        """Ask what an OVS bridge would do with a frame. None is sent."""
        return self._ovs.datapath.trace(bridge, port, sender, self._deadline())

    def reaches_other_hosts(self, bridges: Collection[str], vlan: int) -> bool:
        """Return True if the bridges have the agent's flow for a network."""
        datapath = self._ovs.datapath
        return datapath.reaches_other_hosts(bridges, vlan, self._deadline())

    def senders(self, bridge: str, ports: Collection[str]) -> list[Sender]:
        """Return the sources of what has lately come in on these ports."""
        return self._ovs.datapath.senders(bridge, ports, self._deadline())

    def read_nic(self, wiring: Wiring, without: Collection[Part] = ()) -> Nic:
        """Read one NIC, plugged or not, as `snapshot` would."""
        return self._described_nic(self._take(wiring, without), wiring)

    def dry_run(
        self, wiring: Wiring, stray: Stray | None = None
    ) -> Sequence[Difference]:
        """Return what a plug would fix, or raise what it would raise."""
        wiring, _ = self._as_plugged(wiring, self._deadline())
        # A stray's devices are known already.
        is_all_in_ovs = stray and not wiring.needs_netlink
        taken = self._take(wiring, [Part.LINUX] if is_all_in_ovs else [])
        if stray and (rows := taken.get(Part.OVS)):
            taken[Part.OVS] = self._ovs.after_release(rows, stray, wiring)
        found = self._described_nic(taken, wiring).differences
        differences.require_repairable(found)
        return found

    def recorded(self, port_id: str, expects_ovs: bool) -> Wiring | None:
        """Read a port's mark. OVSDB's wins, since an alias can be cut short.

        :param expects_ovs: if False, OVSDB is asked only if the kernel shows
            that it has the port. A Linux bridge host has no OVSDB to ask.
        """
        deadline = self._deadline()
        in_kernel = self._recorded(port_id, deadline, Part.LINUX)
        if not self._ovs.may_hold(port_id, expects_ovs, in_kernel):
            return in_kernel
        return self._recorded(port_id, deadline, Part.OVS) or in_kernel

    def probe(self, part: Part) -> str:
        return self.backends[part].probe(self._deadline())

    def close(self) -> None:
        # An undo may still be running.
        self._locks.wait_for_calls(Deadline.after(0).with_time_to_undo())
        for part in reversed(self.backends.values()):
            part.close()

    def _required_xapi(self) -> XapiBackend:
        if self._xapi is None:
            raise exceptions.invalid_option("xenapi_url", "is not set")
        return self._xapi

    def _plugging_order(self, wiring: Wiring) -> list[Part]:
        parts = self._parts_of(wiring)
        if Part.XAPI in parts and Part.OVS in parts:
            # XAPI's VIF.move leaves the emulated device where it was.
            parts.append(Part.OVS)
        return parts

    def _as_plugged(
        self, wiring: Wiring, deadline: Deadline
    ) -> tuple[Wiring, bool]:
        """Return the wiring with the link type that the port already has.

        The second result is True if that link must become a veth.
        """
        port_id, linux = wiring.port_id, self._linux
        found = self._recorded(port_id, deadline, Part.LINUX)
        needs_veth = False
        if wiring.link_type is LinkType.VETH or (
            linux
            and (wiring.kind is Kind.OVS or linux.has_local_port(port_id))
        ):
            link = self._ovs.read_link(wiring, deadline)
            found = found or link.recorded
            is_patch = (found or wiring).link_type is LinkType.PATCH
            needs_veth = is_patch and (
                link.has_limit_or_mirror
                or self._prefers_veth(link.manager, deadline)
            )
        if found is None:
            veth = dataclasses.replace(wiring, link_type=LinkType.VETH)
            return veth if needs_veth else wiring, False
        if found.kind is not wiring.kind:
            raise exceptions.ConflictError(
                f"port {port_id} is plugged as {found.kind.value}: "
                f"unplug it before plugging it as {wiring.kind.value}"
            )
        kept = dataclasses.replace(wiring, link_type=found.link_type)
        return kept, needs_veth and linux is not None

    def _prefers_veth(self, by: Manager | None, deadline: Deadline) -> bool:
        """Each new patch port makes ovn-controller recompute all its flows."""
        return (
            by is Manager.OVN
            and self.settings.link_type != LinkType.PATCH
            and self._linux is not None
            and self._linux.can_change_devices(deadline)
        )

    def _parts_of(self, wiring: Wiring) -> list[Part]:
        if wiring.needs_netlink and self.settings.is_remote:
            raise Difference(
                Code.NEEDS_DOM0,
                f"port {wiring.port_id}",
                "no Linux devices in dom0 while xenapi_url is remote",
                "a wiring that needs them",
                "use a VIFOpenVSwitch without create_tap, and "
                "link_type = patch",
            ).as_error()
        return [k for k, part in self.backends.items() if part.holds(wiring)]

    def _take(self, only: Wiring | None, without: Collection[Part]) -> _Taken:
        taken = {
            part: self.backends[part].snapshot(self._deadline(), only)
            for part in _READING_ORDER
            if part in self.backends and part not in without
        }
        return {k: found for k, found in taken.items() if found is not None}

    def _described_nic(self, taken: _Taken, wiring: Wiring) -> Nic:
        host = HostSnapshot(nics={wiring.port_id: Nic(wiring)})
        return self._described(taken, host).nics[wiring.port_id]

    def _described(self, taken: _Taken, host: HostSnapshot) -> HostSnapshot:
        host.is_remote = self.settings.is_remote
        host.has_ovs = Part.OVS in taken
        host.has_xapi = self.settings.is_under_xapi
        for part, snapshot in taken.items():
            self.backends[part].describe(snapshot, host, self._deadline())
        for nic in host.nics.values():
            try:
                found = [
                    difference
                    for part in self._parts_of(nic.wiring)
                    if part in taken
                    for difference in self.backends[part].compare(
                        taken[part], nic
                    )
                ] + [
                    differences.unbridged(each.name, nic.wiring.interim_bridge)
                    for each in nic.others.unbridged
                ]
            except exceptions.ConflictError as error:
                # A port that cannot be compared must not hide the others.
                found = [_difference_of(error)]
            host.update(nic, differences=found)
        return host

    def _recorded(
        self, port_id: str, deadline: Deadline, *parts: Part
    ) -> Wiring | None:
        found = (
            self.backends[part].recorded(port_id, deadline)
            for part in parts
            if part in self.backends
        )
        return next(filter(None, found), None)

    def _deadline(self) -> Deadline:
        return self._ends_by or Deadline.after(self.settings.timeout)


def _add_nics(by_name: dict[str, str], host: HostSnapshot) -> None:
    """Add a NIC for each marked port. Prefer the interim bridge's mark."""
    for name in sorted(by_name, key=lambda name: not name.startswith("xbr")):
        port_id = marks.owner(by_name[name])
        if port_id is None or port_id in host.nics:
            continue
        try:
            host.nics[port_id] = Nic(marks.decode(by_name[name]))
        except exceptions.ConflictError as error:
            host.unreadable.setdefault(port_id, _difference_of(error))
        else:
            host.unreadable.pop(port_id, None)


def _difference_of(error: exceptions.ConflictError) -> Difference:
    if error.difference is None:
        raise error
    return cast(Difference, error.difference)


def _log(verb: str, instance_id: str | None, call: Call) -> None:
    if call.changes:
        LOG.info(
            "%s port %s of instance %s in %.3f s: %s",
            verb,
            call.port_id,
            instance_id or "(unknown)",
            call.duration,
            ", ".join(dict.fromkeys(call.changes)),
        )
