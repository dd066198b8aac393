# SPDX-License-Identifier: Apache-2.0
"""The Linux back end: look, ask the helper for a change, look again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
import functools
import time

from os_vif_xenbridge import backend, config, exceptions, marks, wiring
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import helper, ifindex, netlink, plan, sysfs
from os_vif_xenbridge.linux.census import Census, Found, examine

_AGENT_GRACE_SECONDS = 1.0


class Kernel:
    def __init__(self, settings: config.Settings) -> None:
        self._holdoff = settings.replug_holdoff
        self._helper = helper.Helper()

    def plug(
        self, nic: wiring.Wiring, deadline: Deadline, undo: list[backend.Undo]
    ) -> None:
        if shared := plan.shared_bridge(nic):
            _let_bridge_come_up(shared, deadline)
        before, faults = examine(nic)
        backend.require_mendable(fault.difference for fault in faults)
        if faults or _obstacle(nic, before):
            undo.append(functools.partial(self._take_back, nic, before))
            self._converge(nic, deadline)

    def unplug(self, port_id: str, deadline: Deadline) -> None:
        """Remove the port's devices. With none, start no privsep helper."""
        self._remove_all(port_id, deadline)

    def compare(
        self, nics: Sequence[wiring.Wiring], deadline: Deadline
    ) -> dict[str, list[backend.Difference]]:
        census = Census.take()
        return {
            nic.port_id: [
                fault.difference
                for fault in plan.compare(nic, census.survey(nic))
            ]
            for nic in nics
        }

    def marks(self, deadline: Deadline) -> dict[str, str]:
        aliases = ((n, sysfs.attribute(n, "ifalias")) for n in sysfs.names())
        return {
            name: mark for name, mark in aliases if mark and marks.owner(mark)
        }

    def recorded(self, port_id: str) -> wiring.Wiring | None:
        """Return the wiring that the port's devices are marked with.

        Every plug asks, so this must stay a few reads of sysfs.
        """
        aliases = (
            sysfs.attribute(wiring.device_name(prefix, port_id), "ifalias")
            for prefix in ("xbr", "xbi", "xbu", "tap")
        )
        return plan.recorded(port_id, filter(None, aliases))

    def ifindex_of(self, device: str) -> int | None:
        return sysfs.ifindex(device)

    def device(self, name: str) -> sysfs.Link | None:
        return sysfs.link(name)

    def members(self, bridge: str) -> list[str]:
        """Return the ports of a Linux bridge; none if there is no such."""
        return sysfs.members(bridge)

    def probe(self, deadline: Deadline) -> None:
        """Raise unless the privsep helper starts and may change devices."""
        self._helper.call("no device can be changed", deadline, "probe")

    def has_local_port(self, port_id: str) -> bool:
        """Say whether an OVS interim bridge's own device is in the kernel."""
        link = sysfs.link(wiring.interim_bridge_name(port_id))
        return link is not None and plan.is_local_port(port_id, link)

    def blocks_local_port(self, port_id: str) -> bool:
        """Say whether some other device has that device's name."""
        link = sysfs.link(wiring.interim_bridge_name(port_id))
        return link is not None and not plan.is_local_port(port_id, link)

    def remove_local_port(self, port_id: str, deadline: Deadline) -> None:
        """Delete the tap of a bridge that went while ovs-vswitchd was dead."""
        link = sysfs.link(wiring.interim_bridge_name(port_id))
        if link and plan.is_local_tap(port_id, link):
            self._helper.call(
                f"removing {link.name}", deadline, "remove_local_port", port_id
            )

    def lower_local_port(self, port_id: str, deadline: Deadline) -> None:
        """Set down an OVS interim bridge's own device, if it is up."""
        name = wiring.interim_bridge_name(port_id)
        if (link := sysfs.link(name)) and link.up:
            self._helper.call(
                f"port {port_id}", deadline, "lower_local_port", port_id
            )

    def close(self) -> None:
        """Stop the privsep helper, if it runs."""
        self._helper.close()

    def _converge(self, nic: wiring.Wiring, deadline: Deadline) -> None:
        """Start over until one look finds every device right and ready.

        That needs no lock against other processes, and mends whatever
        vanishes or is replaced meanwhile.
        """
        with netlink.Watch() as watch:
            while True:
                found, faults = examine(nic)
                if faults:
                    self._mend(nic, found, faults, deadline)
                elif obstacle := _obstacle(nic, found):
                    if deadline.expired():
                        raise ifindex.timed_out(*obstacle)
                    watch.wait(deadline)
                else:
                    return

    def _mend(
        self,
        nic: wiring.Wiring,
        found: Found,
        faults: Sequence[plan.Fault],
        deadline: Deadline,
    ) -> None:
        backend.require_mendable(fault.difference for fault in faults)
        # Any error says what was last seen, of neutron's device if that is
        # among the faulty.
        worst = min(faults, key=lambda fault: fault.device != nic.uplink)
        subject = str(worst.difference)
        if doomed := [f.device for f in faults if f.fix is plan.Fix.REMOVE]:
            indexes = [found[name].ifindex for name in doomed]
            self._helper.call(
                subject, deadline, "remove", nic.port_id, indexes
            )
            return
        was_plugged = plan.shared_bridge(nic) and nic.interim_bridge in found
        if was_plugged and nic.uplink not in found:
            self._hold_off(nic.port_id, deadline)
        self._helper.call(subject, deadline, "mend", plan.alias(nic))

    def _take_back(
        self, nic: wiring.Wiring, before: Found, deadline: Deadline
    ) -> None:
        aliases = (link.alias for link in before.values())
        previous = plan.recorded(nic.port_id, aliases)
        if previous and plan.alias(previous) != plan.alias(nic):
            self._converge(previous, deadline)
        # With a guest on it, even a new link is a running guest's wiring.
        if set(sysfs.members(nic.interim_bridge)) <= {nic.inner_end}:
            self._remove_all(nic.port_id, deadline, spare=before)

    def _remove_all(
        self, port_id: str, deadline: Deadline, spare: Collection[str] = ()
    ) -> None:
        bridge = wiring.interim_bridge_name(port_id)
        while True:
            owned = Census.take().owned(port_id)
            doomed = {k: v for k, v in owned.items() if k not in spare}
            if not doomed:
                return
            for link in doomed.values():
                if marks.owner(link.alias):
                    marks.require_known_format(link.alias)
            is_hybrid = wiring.device_name("qvb", port_id) in owned
            if self._holdoff and bridge in doomed and not is_hybrid:
                # Should this process die meanwhile, the bridge without its
                # link tells the next plug to hold off in its stead.
                last = {bridge: doomed.pop(bridge)}
                self._remove(port_id, doomed, deadline)
                self._hold_off(port_id, deadline)
                doomed = last
            self._remove(port_id, doomed, deadline)

    def _remove(self, port_id: str, doomed: Found, deadline: Deadline) -> None:
        if doomed:
            subject = f"removing {', '.join(sorted(doomed))}"
            indexes = [link.ifindex for link in doomed.values()]
            self._helper.call(subject, deadline, "remove", port_id, indexes)

    def _hold_off(self, port_id: str, deadline: Deadline) -> None:
        if self._holdoff > deadline.remaining():
            raise exceptions.TimedOutError(
                f"port {port_id}: too little of timeout is left to keep its "
                f"device away for replug_holdoff ({self._holdoff:g} s)"
            )
        time.sleep(self._holdoff)


def _obstacle(nic: wiring.Wiring, found: Found) -> tuple[str, str] | None:
    """Return a device that is set up right but not ready yet, and why."""
    for device in plan.devices(nic):
        seen = ifindex.look(device.name, device.bridge)
        if seen.obstacle:
            return device.name, seen.obstacle
        if seen.ifindex != found[device.name].ifindex:
            return device.name, f"replaced, with ifindex {seen.ifindex}"
        if device.bridge and sysfs.is_disabled_port(device.name):
            return device.name, f"as a disabled port of {device.bridge}"
    return None


def _let_bridge_come_up(name: str, deadline: Deadline) -> None:
    """Wait a moment for a bridge that neutron's agent may be making."""
    grace = Deadline.after(min(_AGENT_GRACE_SECONDS, deadline.remaining()))
    with netlink.Watch() as watch:
        while (link := sysfs.link(name)) and not grace.expired():
            if link.up or link.group == plan.UNFINISHED:
                return
            watch.wait(grace)
