# SPDX-License-Identifier: Apache-2.0
"""The Linux back end: look, ask the helper for a change, look again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
import functools
import time

from oslo_log import log as logging

from os_vif_xenbridge import (
    config,
    differences,
    exceptions,
    marks,
    naming,
    xenstore,
)
from os_vif_xenbridge.backend import Call, Target
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.differences import Difference
from os_vif_xenbridge.linux import (
    agent,
    firewall,
    guests,
    inspection,
    plan,
    security_groups,
)
from os_vif_xenbridge.linux.privsep import helper, ifindex, netlink, sysfs
from os_vif_xenbridge.linux.snapshot import (
    Links,
    Snapshot,
    examine,
    recorded,
)
from os_vif_xenbridge.snapshot import (
    AgentFirewall,
    GuestDevice,
    HostSnapshot,
    Nic,
)
from os_vif_xenbridge.wiring import Kind, Wiring

LOG = logging.getLogger(__name__)

_AGENT_GRACE_SECONDS = 1.0
_OVS_DATAPATHS = ("ovs-system", "ovs-netdev")


class LinuxBackend:
    def __init__(self, settings: config.Settings) -> None:
        self._holdoff = settings.replug_holdoff
        self._helper = helper.Helper()

    def holds(self, wiring: Wiring) -> bool:
        return wiring.needs_netlink

    def snapshot(self, deadline: Deadline, only: Wiring | None) -> Snapshot:
        return Snapshot.take()

    def marks(self, snapshot: Snapshot) -> dict[str, str]:
        return snapshot.marks()

    def compare(self, snapshot: Snapshot, nic: Nic) -> list[Difference]:
        wiring = nic.wiring
        changes = plan.changes(wiring, snapshot.links_for(wiring))
        return [change.difference for change in changes]

    def describe(
        self, snapshot: Snapshot, host: HostSnapshot, deadline: Deadline
    ) -> None:
        snapshot.describe(host, deadline)
        on_host = agent.firewall_on_host(deadline) if host.strays else None
        if on_host and on_host.needs_hybrid:
            for stray in host.strays:
                stray.needs_hybrid = on_host.evidence

    def inspect(self, host: HostSnapshot, deadline: Deadline) -> None:
        inspection.inspect(host)
        security_groups.inspect(list(host.nics.values()), deadline)

    def recorded(self, port_id: str, deadline: Deadline) -> Wiring | None:
        return recorded(port_id)

    def plug(self, wiring: Wiring, call: Call) -> None:
        if shared := plan.shared_bridge(wiring):
            _let_bridge_come_up(shared, call.deadline)
        before, changes = examine(wiring)
        differences.require_mendable(change.difference for change in changes)
        if changes or _obstacle(wiring, before):
            call.undo += (
                functools.partial(step, wiring, before)
                for step in (self._remove_new, self._restore)
            )
            call.changes += map(str, changes)
            if changes:
                self._mend(wiring, before, changes, call.deadline)
            self._converge(wiring, call.deadline)
        if wiring.kind is not Kind.OVS:
            self._add_rules(wiring, call)
            call.finish.append(functools.partial(self._put_back, wiring, call))
        _tell_of_bridge_interface(wiring)

    def unplug(self, target: Target, call: Call) -> None:
        """With no device to remove, start no privsep helper."""
        allowed = list(target.unused) if target.spares_guest else None
        removed = self._remove_all(target.port_id, call.deadline, (), allowed)
        call.changes += (f"removed device {name}" for name in removed)
        # An earlier unplug may have died between the devices and the rules.
        had_bridge = naming.interim_bridge_name(target.port_id) in removed
        if had_bridge or (target.kind is not Kind.OVS and firewall.can_look()):
            self._remove_unneeded_rules(call.deadline)

    def probe(self, deadline: Deadline) -> str:
        self._helper.call("no device can be changed", deadline, "probe")
        return "the helper can change devices"

    def close(self) -> None:
        self._helper.close()

    def agent_firewall(self, deadline: Deadline) -> AgentFirewall | None:
        return agent.firewall_on_host(deadline)

    # What the Open vSwitch back end asks of the kernel.

    def shows_ovs(self) -> bool:
        return any(map(sysfs.ifindex, _OVS_DATAPATHS)) or any(
            map(marks.names_ovs_bridge, Snapshot.take().marks().values())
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

    def devices_without_master(self) -> list[str]:
        return guests.without_master(sysfs.names())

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
        nic = Nic(wiring, devices=list(present))
        guests.identify(nic, loose, xenstore.backends(names, deadline))
        return nic.unbridged

    def has_local_port(self, port_id: str) -> bool:
        """Say whether an OVS interim bridge's own device is in the kernel."""
        link = sysfs.link(naming.interim_bridge_name(port_id))
        return link is not None and plan.is_local_port(port_id, link)

    def blocks_local_port(self, port_id: str) -> bool:
        """Say whether some other device has that device's name."""
        link = sysfs.link(naming.interim_bridge_name(port_id))
        return link is not None and not plan.is_local_port(port_id, link)

    def remove_local_port(self, port_id: str, call: Call) -> None:
        """Delete the tap of a bridge that went while ovs-vswitchd was dead."""
        link = sysfs.link(naming.interim_bridge_name(port_id))
        if link and plan.is_local_tap(port_id, link):
            subject = f"removing {link.name}"
            self._helper.call(
                subject, call.deadline, "remove_local_port", port_id
            )
            call.changes.append(f"removed device {link.name}")

    def lower_local_port(self, port_id: str, call: Call) -> None:
        """Set down an OVS interim bridge's own device, if it is up."""
        name = naming.interim_bridge_name(port_id)
        if (link := sysfs.link(name)) and link.up:
            self._helper.call(
                f"port {port_id}", call.deadline, "lower_local_port", port_id
            )
            call.changes.append(f"set device {name} down")

    def _add_rules(self, wiring: Wiring, call: Call) -> None:
        """Only root can see them. For other callers, the helper looks."""
        if firewall.can_look():
            if firewall.is_complete(call.deadline):
                return
            call.changes.append(f"added the iptables chains {firewall.CHAIN}")
        self._helper.call(f"port {wiring.port_id}", call.deadline, "add_rules")

    def _remove_unneeded_rules(self, deadline: Deadline) -> None:
        if firewall.is_needed():
            return
        if not (firewall.can_look() and firewall.is_absent(deadline)):
            self._helper.call("iptables", deadline, "remove_unneeded_rules")

    def _put_back(
        self, wiring: Wiring, call: Call, deadline: Deadline
    ) -> None:
        """Return the guest's devices that have fallen off the bridge."""
        present = guests.on_linux_bridge(wiring)
        loose = self.devices_without_master()
        found = self.unbridged_devices(wiring, present, loose, deadline)
        names = sorted(
            name
            for name in {device.name for device in (*found, *call.devices)}
            if sysfs.ifindex(name) and not sysfs.has_master(name)
        )
        if names:
            subject = f"putting back {', '.join(names)}"
            self._helper.call(
                subject, deadline, "put_back", wiring.port_id, names
            )
            call.changes += (f"put back device {name}" for name in names)

    def _converge(self, wiring: Wiring, deadline: Deadline) -> None:
        """Start over until one look finds every device right and ready.

        That needs no lock against other processes, and mends whatever
        vanishes or is replaced meanwhile.
        """
        with netlink.Watch() as watch:
            while True:
                found, changes = examine(wiring)
                if changes:
                    self._mend(wiring, found, changes, deadline)
                elif obstacle := _obstacle(wiring, found):
                    if deadline.expired():
                        raise ifindex.timed_out(*obstacle)
                    watch.wait(deadline)
                else:
                    return

    def _mend(
        self,
        wiring: Wiring,
        found: Links,
        changes: Sequence[plan.Change],
        deadline: Deadline,
    ) -> None:
        differences.require_mendable(change.difference for change in changes)
        # Any error says what was last seen, of neutron's device if that is
        # among the faulty.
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
        self._helper.call(subject, deadline, "mend", plan.alias(wiring))

    def _restore(
        self, wiring: Wiring, before: Links, deadline: Deadline
    ) -> None:
        aliases = (link.alias for link in before.values())
        previous = plan.recorded(wiring.port_id, aliases)
        if previous and plan.alias(previous) != plan.alias(wiring):
            self._converge(previous, deadline)

    def _remove_new(
        self, wiring: Wiring, before: Links, deadline: Deadline
    ) -> None:
        # With a guest on it, even a new link is a running guest's wiring.
        if set(sysfs.members(wiring.interim_bridge)) <= {wiring.inner_end}:
            removed = self._remove_all(wiring.port_id, deadline, before, None)
            if wiring.interim_bridge in removed:
                self._remove_unneeded_rules(deadline)

    def _remove_all(
        self,
        port_id: str,
        deadline: Deadline,
        spare: Collection[str],
        allowed_members: list[str] | None,
    ) -> list[str]:
        removed: list[str] = []
        bridge = naming.interim_bridge_name(port_id)
        while True:
            owned = Snapshot.take().owned(port_id)
            unwanted = {k: v for k, v in owned.items() if k not in spare}
            if not unwanted:
                return removed
            removed += unwanted
            for link in unwanted.values():
                marks.require_known_format(link.alias)
            is_hybrid = naming.device_name("qvb", port_id) in owned
            if self._holdoff and bridge in unwanted and not is_hybrid:
                # Should this process die meanwhile, the bridge without its
                # link tells the next plug to hold off in its stead.
                last = {bridge: unwanted.pop(bridge)}
                self._remove(port_id, unwanted, allowed_members, deadline)
                self._hold_off(port_id, deadline)
                unwanted = last
            self._remove(port_id, unwanted, allowed_members, deadline)

    def _remove(
        self,
        port_id: str,
        unwanted: Links,
        allowed_members: list[str] | None,
        deadline: Deadline,
    ) -> None:
        if unwanted:
            subject = f"removing {', '.join(sorted(unwanted))}"
            indexes = [link.ifindex for link in unwanted.values()]
            self._helper.call(
                subject, deadline, "remove", port_id, indexes, allowed_members
            )

    def _hold_off(self, port_id: str, deadline: Deadline) -> None:
        if self._holdoff > deadline.remaining():
            raise exceptions.TimedOutError(
                f"port {port_id}: too little of timeout is left to keep its "
                f"device away for replug_holdoff ({self._holdoff:g} s)"
            )
        time.sleep(self._holdoff)


def _obstacle(wiring: Wiring, found: Links) -> tuple[str, str] | None:
    """Return a device that is set up right but not ready yet, and why."""
    for device in plan.devices(wiring):
        seen = ifindex.look(device.name, device.bridge)
        if seen.obstacle:
            return device.name, seen.obstacle
        if seen.ifindex != found[device.name].ifindex:
            return device.name, f"replaced, with ifindex {seen.ifindex}"
        if device.bridge and sysfs.is_disabled_port(device.name):
            return device.name, f"as a disabled port of {device.bridge}"
    return None


def _tell_of_bridge_interface(wiring: Wiring) -> None:
    """Enslaving a host's NIC is the agent's job: its addresses must move."""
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


def _let_bridge_come_up(name: str, deadline: Deadline) -> None:
    """Wait a moment for a bridge that neutron's agent may be making."""
    grace = Deadline.after(min(_AGENT_GRACE_SECONDS, deadline.remaining()))
    with netlink.Watch() as watch:
        while (link := sysfs.link(name)) and not grace.expired():
            if link.up or link.group == plan.UNFINISHED:
                return
            watch.wait(grace)
