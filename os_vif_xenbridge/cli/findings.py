# SPDX-License-Identifier: Apache-2.0
"""What is wrong with a NIC: the plugin's comparison, and what it leaves out.

A plug does not judge what is neutron's or the toolstack's to get right, but
an operator whose guest has no network needs to hear of that too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from os_vif_xenbridge import backend, exceptions, host, wiring
from os_vif_xenbridge.cli import inventory

REPAIR = "run 'xenbridge repair'"


class Finding(NamedTuple):
    port: str | None
    subject: str
    wanted: str
    found: str
    remedy: str

    def __str__(self) -> str:
        remedy = "" if self.remedy == REPAIR else self.remedy
        return str(
            backend.Difference(self.subject, self.wanted, self.found, remedy)
        )


_Fault = tuple[str, str, str, str]


def of_host(found: inventory.Inventory) -> dict[str, list[Finding]]:
    findings = of_nics(found.host, found.nics.values())
    for port_id, cause in found.illegible.items():
        findings[port_id] = [_illegible(port_id, cause)]
    return findings


def of_nics(
    here: host.Host, nics: Collection[inventory.Nic]
) -> dict[str, list[Finding]]:
    try:
        differences = inventory.compare(here, [nic.wanted for nic in nics])
    except exceptions.ConflictError as error:
        # Some port cannot even be compared. It must not hide the others.
        if len(nics) == 1:
            port_ids = (nic.wanted.port_id for nic in nics)
            return {p: [_illegible(p, str(error))] for p in port_ids}
        return {k: v for n in nics for k, v in of_nics(here, [n]).items()}
    running = _running_under_xapi(here, nics)
    findings = {}
    for nic in nics:
        port_id = nic.wanted.port_id
        faults = [
            (each.subject, each.wanted, each.found, each.remedy or REPAIR)
            for each in differences[port_id]
            if not each.harmless
        ]
        faults += _of_uplink(nic)
        faults += _of_local_port(nic, here.is_remote)
        faults += _of_devices(nic, port_id in running)
        findings[port_id] = [Finding(port_id, *fault) for fault in faults]
    return findings


def _illegible(port_id: str, cause: str) -> Finding:
    found, _, remedy = cause.rpartition(": ")
    wanted = "a wiring that can be checked"
    return Finding(port_id, f"port {port_id}", wanted, found, remedy)


def _running_under_xapi(
    here: host.Host, nics: Collection[inventory.Nic]
) -> set[str]:
    """Return the ports with no device, though XAPI runs their VIF here."""
    idle = {n.wanted.port_id: n.wanted for n in nics if not n.devices}
    if not (here.pool and idle):
        return set()
    guests = here.pool.guests(list(idle.values()), inventory.deadline(here))
    return {
        port_id
        for port_id, guest in guests.items()
        if guest.power_state == "Running"
        and guest.has_vif
        and not guest.is_elsewhere
    }


def _of_uplink(nic: inventory.Nic) -> Iterator[_Fault]:
    uplink = nic.uplink
    if uplink is None:
        return
    if nic.devices and nic.vlan == wiring.DEAD_VLAN:
        yield (
            uplink.label,
            "the network's VLAN, since the guest is running",
            f"the dead VLAN, {wiring.DEAD_VLAN}",
            "see that neutron's agent is running, and that the port is "
            "enabled and bound to this host",
        )
    if uplink.type == "patch" and (uplink.qos or uplink.ingress_policing_rate):
        yield (
            uplink.label,
            "a link on which a bandwidth limit holds",
            "a limit on a patch port, where it does nothing",
            "set link_type = veth, then unplug the port and plug it again",
        )


def _of_local_port(nic: inventory.Nic, is_remote: bool) -> Iterator[_Fault]:
    if nic.local_port and nic.local_port.admin_state == "up":
        name = nic.local_port.name
        by_hand = f"run 'ip link set {name} down' in dom0"
        yield f"device {name}", "down", "up", by_hand if is_remote else REPAIR


def _of_devices(nic: inventory.Nic, is_running: bool) -> Iterator[_Fault]:
    mtu = nic.wanted.mtu
    if is_running:
        yield (
            f"bridge {nic.wanted.interim_bridge}",
            "the running guest's devices on it",
            "none",
            "once all else is repaired, unplug and plug the VIF with xe, or "
            "reboot the guest",
        )
    for device in nic.devices:
        if device.mtu in (None, mtu):
            continue
        fault = f"device {device.name}", f"MTU {mtu}", f"MTU {device.mtu}"
        if nic.wanted.kind is not wiring.Kind.OVS:
            yield *fault, f"run 'ip link set {device.name} mtu {mtu}'"
        elif device.mtu and device.mtu > mtu:
            # The comparison has reported one that is too small.
            yield *fault, REPAIR
