# SPDX-License-Identifier: Apache-2.0
"""The Linux back end: read sysfs, and make changes through privsep."""

from __future__ import annotations

from collections.abc import Collection, Sequence
import contextlib
import functools
import logging
import socket
import time

from os_vif_xenbridge import appctl, exceptions
from os_vif_xenbridge.backend import Call, Part, Target
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import (
    agent,
    device_index,
    facts,
    firewall,
    guests,
    ifindex,
    inspection,
    netlink,
    plan,
    security_groups,
    sysfs,
)
from os_vif_xenbridge.linux.privsep import helper
from os_vif_xenbridge.linux.shared_read import SharedRead
from os_vif_xenbridge.linux.snapshot import (
    KernelSnapshot,
    Links,
    examine,
    recorded,
)
from os_vif_xenbridge.model import differences, marks, naming, rarp
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.proof import AgentFirewall, Driver, KernelEvidence
from os_vif_xenbridge.model.snapshot import GuestDevice, HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import OPEN, SHUT, Gate, Kind, Wiring
from os_vif_xenbridge.xen import xenstore

LOG = logging.getLogger(__name__)

_AGENT_GRACE_SECONDS = 1.0
_CHAINS = f"the iptables chains {firewall.CHAIN}"
_OVS_DATAPATHS = ("ovs-system", "ovs-netdev")


class LinuxBackend:
    def __init__(self, settings: Settings) -> None:
        self._holdoff = settings.replug_holdoff
        self._helper = helper.Helper()
        self._agent_firewall = SharedRead(
            functools.partial(agent.firewall_on_host, agent.Agent.OVS)
        )
        self._evidence = {
            each: SharedRead(functools.partial(agent.evidence, each))
            for each in agent.Agent
        }
        self._has_rules = SharedRead(firewall.is_complete)
        self._index = device_index.DeviceIndex()

    def holds(self, wiring: Wiring) -> bool:
        return wiring.needs_netlink

    def snapshot(
        self, deadline: Deadline, only: Wiring | None
    ) -> KernelSnapshot:
        return KernelSnapshot()

    def marks(self, snapshot: KernelSnapshot) -> dict[str, str]:
        return snapshot.marks()

    def compare(self, snapshot: KernelSnapshot, nic: Nic) -> list[Difference]:
        wiring = nic.wiring
        changes = plan.changes(wiring, snapshot.links_for(wiring))
        return [change.difference for change in changes]

    def describe(
        self, snapshot: KernelSnapshot, host: HostSnapshot, deadline: Deadline
    ) -> None:
        names = snapshot.names if host.integration_bridge is not None else []
        for nic in () if names else host.nics.values():
            port_id, mac = nic.wiring.port_id, nic.wiring.mac
            names += self._index.candidates(
                port_id, mac, snapshot.inodes, deadline
            )
        facts.describe(host, names, deadline)
        on_host = self.agent_firewall(deadline) if host.strays else None
        if on_host and on_host.needs_hybrid:
            for stray in host.strays:
                stray.needs_hybrid = on_host.evidence

    def inspect(self, host: HostSnapshot, deadline: Deadline) -> None:
        inspection.inspect(host)
        if host.nics:
            on_host = self.agent_firewall(deadline)
            security_groups.inspect(host, on_host, deadline)

    def recorded(self, port_id: str, deadline: Deadline) -> Wiring | None:
        return recorded(port_id)

    def plug(self, wiring: Wiring, call: Call) -> None:
        if shared := plan.shared_bridge(wiring):
            _wait_for_shared_bridge(shared, call.deadline)
        before, changes = examine(wiring)
        differences.require_repairable(change.difference for change in changes)
        if changes or _obstacle(wiring, before):
            call.undo += (
                functools.partial(self._remove_new, wiring, before, call),
                functools.partial(self._restore, wiring, before),
            )
            with call.applying(Part.LINUX, *map(str, changes)):
                if changes:
                    self._apply_plan(wiring, before, changes, call.deadline)
                self._converge(wiring, call.deadline)
        if wiring.kind is not Kind.OVS:
            self._add_rules(call)
            call.finish.append(functools.partial(self._put_back, wiring, call))
            if call.is_repair:
                call.finish.append(lambda _: self._set_guest_mtu(wiring, call))
        _warn_about_bridge_interface(wiring)

    def unplug(self, target: Target, call: Call) -> None:
        """Remove the port's devices. Start no helper if there are none."""
        allowed = [*target.unused] if target.reason.needs_idle_port else None
        removed = self._remove_all(target.port_id, call, (), allowed)
        # An earlier unplug may have died between the devices and the rules.
        had_bridge = naming.interim_bridge_name(target.port_id) in removed
        if had_bridge or (target.kind is not Kind.OVS and firewall.can_read()):
            self._remove_unneeded_rules(call)

    def probe(self, deadline: Deadline) -> str:
        self._helper.call("no device can be changed", deadline, "probe")
        return "the helper can change devices"

    def can_change_devices(self, deadline: Deadline) -> bool:
        with contextlib.suppress(exceptions.UnavailableError):
            return bool(self.probe(deadline))
        return False

    def close(self) -> None:
        self._helper.close()

    def attach(self, wiring: Wiring, device: GuestDevice, call: Call) -> bool:
        """Put a new device on the bridge. Return True if it is there."""
        changes = [f"attached device {device.name}"]
        self._apply(call, changes, "put_back", wiring.port_id, [device.name])
        return sysfs.bridge_of(device.name) == wiring.interim_bridge

    def announce(self, wiring: Wiring, deadline: Deadline) -> None:
        subject = f"port {wiring.port_id}"
        try:
            with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
                raw.sendto(rarp.frame(wiring.mac), (wiring.inner_end, 0))
        except PermissionError:
            self._helper.call(subject, deadline, "announce", wiring.port_id)
        except OSError as error:
            raise exceptions.UnavailableError(
                f"{subject}: {wiring.inner_end} did not send a RARP: {error}"
            ) from None

    def has_devices(self, wiring: Wiring) -> bool:
        return bool(guests.on_linux_bridge(wiring))

    def gate(self, port_id: str) -> Gate:
        return plan.gate_of(sysfs.link(naming.device_name("xbi", port_id)))

    def set_gate(self, wanted: Gate, call: Call) -> None:
        if self.gate(call.port_id) != wanted:
            name = naming.device_name("xbi", call.port_id)
            is_open = wanted == OPEN
            change = f"set device {name} {'up' if is_open else 'down'}"
            self._apply(call, [change], "set_gate", call.port_id, is_open)

    def mark_behind(self, device: str) -> str | None:
        """Return the alias of the Linux bridge that a device is on."""
        bridge = sysfs.bridge_of(device)
        return sysfs.attribute(bridge, "ifalias") if bridge else None

    def lost_devices(
        self, names: Collection[str], deadline: Deadline
    ) -> dict[str, list[GuestDevice]]:
        """Group devices that are on no bridge by the port that they name."""
        host = HostSnapshot()
        facts.describe(host, names, deadline)
        return host.lost

    def agent_firewall(self, deadline: Deadline) -> AgentFirewall | None:
        return self._agent_firewall(deadline)

    def evidence(
        self, has_ovs: bool, may_start_helper: bool, deadline: Deadline
    ) -> KernelEvidence:
        """Return what the host shows of the OVS or the linuxbridge agent."""
        which = agent.Agent.OVS if has_ovs else agent.Agent.LINUX_BRIDGE
        if firewall.can_read() or not may_start_helper:
            return self._evidence[which](deadline)
        found, rules = self._helper.call(
            "neutron's firewall", deadline, "agent_evidence", which.value
        )
        return KernelEvidence(
            found and AgentFirewall(Driver(found[0]), found[1]), rules
        )

    # What the Open vSwitch back end asks of the kernel.

    def shows_ovs(self) -> bool:
        return any(map(sysfs.ifindex, _OVS_DATAPATHS)) or any(
            map(marks.names_ovs_bridge, KernelSnapshot().marks().values())
        )

    def ifindex_of(self, device: str) -> int | None:
        return sysfs.ifindex(device)

    def has_guest(self, wiring: Wiring, device: str) -> bool:
        return guests.exists(wiring, device)

    def has_ovs_interim_bridge(self) -> bool:
        return any(
            name.startswith("xbr")
            and not sysfs.attribute(name, "bridge/bridge_id")
            for name in sysfs.names()
        )

    def stale_devices(
        self, wiring: Wiring, rows: Sequence[GuestDevice], deadline: Deadline
    ) -> list[str]:
        backends = xenstore.backends((row.name for row in rows), deadline)
        return guests.stale(wiring, rows, backends)

    def devices_without_master(
        self, port_id: str, mac: str, deadline: Deadline
    ) -> list[str]:
        """Return those that may be the port's guest's."""
        return guests.without_master(
            self._index.candidates(port_id, mac, sysfs.inodes(), deadline)
        )

    def unbridged_devices(
        self,
        wiring: Wiring,
        present: Sequence[GuestDevice],
        loose: Sequence[str],
        deadline: Deadline,
    ) -> list[GuestDevice]:
        if not loose:
            return []
        names = [*loose, *(device.name for device in present)]
        backends = xenstore.backends(names, deadline)
        nic = guests.identified(Nic(wiring, present), loose, backends)
        return [*nic.others.unbridged]

    def trace_as_root(
        self, requests: Sequence[appctl.AppctlCommand], deadline: Deadline
    ) -> list[str | None]:
        subject = "br-int's flows"
        return list(self._helper.call(subject, deadline, "trace", requests))

    def has_local_port(self, port_id: str) -> bool:
        """Return True if an OVS interim bridge's local device exists."""
        link = sysfs.link(naming.interim_bridge_name(port_id))
        return link is not None and plan.is_local_port(port_id, link)

    def blocks_local_port(self, port_id: str) -> bool:
        """Return True if another device has the local device's name."""
        link = sysfs.link(naming.interim_bridge_name(port_id))
        return link is not None and not plan.is_local_port(port_id, link)

    def remove_local_port(self, port_id: str, call: Call) -> None:
        """Delete the tap of a bridge deleted while ovs-vswitchd was down."""
        link = sysfs.link(naming.interim_bridge_name(port_id))
        if link and plan.is_local_tap(port_id, link):
            change = f"removed device {link.name}"
            self._apply(call, [change], "remove_local_port", port_id)

    def lower_local_port(self, port_id: str, call: Call) -> None:
        """Set down an OVS interim bridge's own device, if it is up."""
        name = naming.interim_bridge_name(port_id)
        if (link := sysfs.link(name)) and link.up:
            change = f"set device {name} down"
            self._apply(call, [change], "lower_local_port", port_id)

    def announce_on_ovs(
        self, port_id: str, source: rarp.Source, ofport: int, by: Deadline
    ) -> None:
        arguments = port_id, *source, ofport
        self._helper.call(f"port {port_id}", by, "announce_on_ovs", *arguments)

    def _converge(self, wiring: Wiring, deadline: Deadline) -> None:
        """Apply changes until one read finds every device right and ready.

        This also handles a device that is deleted or replaced meanwhile.
        """
        with netlink.Watch() as watch:
            while True:
                found, changes = examine(wiring)
                if changes:
                    self._apply_plan(wiring, found, changes, deadline)
                elif obstacle := _obstacle(wiring, found):
                    if deadline.expired():
                        raise ifindex.timed_out(*obstacle)
                    watch.wait(deadline)
                else:
                    return

    def _apply(
        self, call: Call, changes: list[str], request: str, *arguments: object
    ) -> None:
        """Log some changes, and send the helper the request for them."""
        subject = f"port {call.port_id}"
        with call.applying(Part.LINUX, *changes):
            self._helper.call(subject, call.deadline, request, *arguments)

    def _add_rules(self, call: Call) -> None:
        # Only root can read iptables. For other callers, the helper checks.
        if not firewall.can_read():
            self._apply(call, [], "add_rules")
        elif not self._has_rules(call.deadline):
            self._apply(call, [f"added {_CHAINS}"], "add_rules")

    def _remove_unneeded_rules(self, call: Call) -> None:
        if firewall.is_needed():
            return
        if not (firewall.can_read() and firewall.is_absent(call.deadline)):
            self._apply(call, [f"removed {_CHAINS}"], "remove_unneeded_rules")

    def _put_back(
        self, wiring: Wiring, call: Call, deadline: Deadline
    ) -> None:
        """Attach the guest's devices that are on no bridge."""
        present = guests.on_linux_bridge(wiring)
        loose = []
        if call.seeks_devices:
            loose = self.devices_without_master(
                wiring.port_id, wiring.mac, deadline
            )
        found = self.unbridged_devices(wiring, present, loose, deadline)
        if names := sorted(
            name
            for name in {device.name for device in (*found, *call.devices)}
            if sysfs.ifindex(name) and not sysfs.has_master(name)
        ):
            changes = [f"put back device {name}" for name in names]
            self._apply(call, changes, "put_back", wiring.port_id, names)

    def _set_guest_mtu(self, wiring: Wiring, call: Call) -> None:
        changes = [
            f"set the MTU of device {device.name}"
            for device in guests.on_linux_bridge(wiring)
            if device.mtu != wiring.mtu
        ]
        if changes:
            self._apply(call, changes, "set_guest_mtu", wiring.port_id)

    def _apply_plan(
        self,
        wiring: Wiring,
        found: Links,
        changes: Sequence[plan.DeviceChange],
        deadline: Deadline,
    ) -> None:
        differences.require_repairable(change.difference for change in changes)
        # An error names one difference. Prefer that of neutron's device.
        worst = min(changes, key=lambda change: change.device != wiring.uplink)
        subject = str(worst.difference)
        if unwanted := [
            f.device for f in changes if f.action is plan.Action.REMOVE
        ]:
            indexes = [found[name].ifindex for name in unwanted]
            self._helper.call(
                subject, deadline, "remove", wiring.port_id, indexes, None
            )
            return
        was_plugged = (
            plan.shared_bridge(wiring) and wiring.interim_bridge in found
        )
        if was_plugged and wiring.uplink not in found:
            self._hold_off(wiring.port_id, deadline)
        is_open = wiring.gate and wiring.gate == OPEN
        self._helper.call(
            subject, deadline, "apply_wiring", plan.alias(wiring), is_open
        )

    def _restore(
        self, wiring: Wiring, before: Links, deadline: Deadline
    ) -> None:
        aliases = (link.alias for link in before.values())
        previous = plan.recorded(wiring.port_id, aliases)
        if previous and plan.alias(previous) != plan.alias(wiring):
            self._converge(previous, deadline)
        if wiring.kind is not Kind.OVS and wiring.inner_end in before:
            gate = plan.gate_of(before[wiring.inner_end])
            self.set_gate(gate, Call(wiring.port_id, deadline))

    def _remove_new(
        self, wiring: Wiring, before: Links, call: Call, deadline: Deadline
    ) -> None:
        # Keep even a new link if a guest is on the bridge.
        if set(sysfs.members(wiring.interim_bridge)) <= {wiring.inner_end}:
            undo = call.until(deadline)
            removed = self._remove_all(wiring.port_id, undo, before, None)
            if wiring.interim_bridge in removed:
                self._remove_unneeded_rules(undo)

    def _remove_all(
        self,
        port_id: str,
        call: Call,
        keep: Collection[str],
        allowed_members: list[str] | None,
    ) -> list[str]:
        """Remove the port's devices, and return their names."""
        removed: list[str] = []
        bridge = naming.interim_bridge_name(port_id)

        def remove(links: Links) -> None:
            changes = [f"removed device {name}" for name in sorted(links)]
            indexes = [link.ifindex for link in links.values()]
            if links:
                self._apply(
                    call, changes, "remove", port_id, indexes, allowed_members
                )

        while True:
            owned = KernelSnapshot().owned(port_id)
            unwanted = {k: v for k, v in owned.items() if k not in keep}
            if not unwanted:
                return removed
            removed += unwanted
            for link in unwanted.values():
                marks.require_known_format(link.alias)
            is_hybrid = naming.device_name("qvb", port_id) in owned
            if self._holdoff and bridge in unwanted and not is_hybrid:
                # If this process dies while it waits, the next plug finds
                # the bridge without its link, and waits instead.
                last = {bridge: unwanted.pop(bridge)}
                remove(unwanted)
                self._hold_off(port_id, call.deadline)
                unwanted = last
            remove(unwanted)

    def _hold_off(self, port_id: str, deadline: Deadline) -> None:
        if self._holdoff > deadline.remaining():
            raise exceptions.TimedOutError(
                f"port {port_id}: too little of timeout is left to keep its "
                f"device away for replug_holdoff ({self._holdoff:g} s)"
            )
        time.sleep(self._holdoff)


def _obstacle(wiring: Wiring, found: Links) -> tuple[str, str] | None:
    """Return a device that is configured but not ready, and the reason."""
    is_shut = plan.gate_of(found.get(wiring.inner_end)) == SHUT
    # Behind a shut gate, neither end of the link has a carrier.
    idle = (wiring.inner_end, wiring.vif_name) if is_shut else ()
    for device in plan.devices(wiring):
        bridge = "" if device.name in idle else device.bridge
        seen = ifindex.read_state(device.name, bridge)
        if seen.obstacle:
            return device.name, seen.obstacle
        if seen.ifindex != found[device.name].ifindex:
            return device.name, f"replaced, with ifindex {seen.ifindex}"
        if bridge and sysfs.is_disabled_port(device.name):
            return device.name, f"as a disabled port of {device.bridge}"
    return None


def _warn_about_bridge_interface(wiring: Wiring) -> None:
    # Only the agent can add a host NIC, because its addresses must move too.
    name, bridge = wiring.bridge_interface, wiring.linux_bridge
    if name and not any(
        name in (member, member.partition(".")[0])
        for member in sysfs.members(bridge)
    ):
        LOG.warning(
            "Port %s is plugged, but its network's bridge_interface %r was "
            "not put on %s. Until neutron's agent or you do that, the guest "
            "reaches only this host's guests",
            wiring.port_id,
            name,
            bridge,
        )


def _wait_for_shared_bridge(name: str, deadline: Deadline) -> None:
    """Wait a moment for a bridge that neutron's agent may be making."""
    grace = Deadline.after(min(_AGENT_GRACE_SECONDS, deadline.remaining()))
    with netlink.Watch() as watch:
        while (link := sysfs.link(name)) and not grace.expired():
            if link.up or link.group == plan.UNFINISHED:
                return
            watch.wait(grace)
