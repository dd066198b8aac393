# SPDX-License-Identifier: Apache-2.0
"""What is wrong on a host: a plug's differences, and what a plug leaves out.

A plug does not judge what is neutron's or the toolstack's to get right, but
an operator whose guest has no network needs to hear of that too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from os_vif_xenbridge.differences import Code, Difference
from os_vif_xenbridge.ops import adopt
from os_vif_xenbridge.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.wiring import DEAD_VLAN, Kind


class Finding(NamedTuple):
    port_id: str | None
    difference: Difference
    """`repair` mends it, unless it has a remedy."""


def of_host(
    snapshot: HostSnapshot, strays: Sequence[adopt.Verdict]
) -> list[Finding]:
    findings = [
        Finding(port_id, difference)
        for port_id in snapshot.port_ids
        for difference in of_port(snapshot, port_id)
    ]
    findings += (
        Finding(verdict.stray.port_id, _exposed(verdict))
        for verdict in strays
        if verdict.stray.is_exposed
        # A plugged port's own differences have those that a repair moves.
        and not (verdict.wiring and verdict.wiring.port_id in snapshot.nics)
    )
    if difference := of_integration_bridge(snapshot):
        findings.append(Finding(None, difference))
    return findings + [
        Finding(None, _unbridged(device)) for device in snapshot.unbridged
    ]


def of_integration_bridge(snapshot: HostSnapshot) -> Difference | None:
    """Every start of XAPI resets it, and neutron's agent does not notice."""
    if not (snapshot.has_xapi and snapshot.fails_open):
        return None
    return Difference(
        Code.FAILS_OPEN,
        f"bridge {snapshot.integration_bridge}",
        "fail mode secure",
        "a mode in which it forwards past every security group",
        "restart neutron's agent, and run 'xenbridge repair'",
    )


def of_port(snapshot: HostSnapshot, port_id: str) -> list[Difference]:
    if port_id in snapshot.unreadable:
        return [snapshot.unreadable[port_id]]
    return of_nic(snapshot.nics[port_id], snapshot.is_remote)


def of_nic(nic: Nic, is_remote: bool) -> list[Difference]:
    return [
        *(each for each in nic.differences if not each.harmless),
        *_of_uplink(nic),
        *_of_local_port(nic, is_remote),
        *_of_devices(nic),
    ]


def _of_uplink(nic: Nic) -> Iterator[Difference]:
    subject = f"port {nic.wiring.uplink}"
    if nic.devices and nic.vlan == DEAD_VLAN:
        yield Difference(
            Code.DEAD_VLAN,
            subject,
            "on the network's VLAN, since the guest is running",
            f"on the dead VLAN, {DEAD_VLAN}",
            "see that neutron's agent is running, and that the port is "
            "enabled and bound to this host",
        )
    if nic.has_limit_on_patch:
        yield Difference(
            Code.LIMIT_ON_PATCH,
            subject,
            "a link on which a bandwidth limit holds",
            "a limit on a patch port, where it does nothing",
            "set link_type = veth, then unplug the port and plug it again",
        )


def _of_local_port(nic: Nic, is_remote: bool) -> Iterator[Difference]:
    if nic.local_port_is_up:
        name = nic.wiring.interim_bridge
        remedy = f"run 'ip link set {name} down' in dom0" if is_remote else ""
        yield Difference(
            Code.LOCAL_PORT_UP, f"device {name}", "down", "up", remedy
        )


def _of_devices(nic: Nic) -> Iterator[Difference]:
    if nic.is_running and not nic.devices:
        yield Difference(
            Code.NO_DEVICES,
            f"bridge {nic.wiring.interim_bridge}",
            "the running guest's devices",
            "none",
            "once all else is repaired, unplug and plug the VIF with xe, or "
            "reboot the guest",
        )
    mtu, is_ovs = nic.wiring.mtu, nic.wiring.kind is Kind.OVS
    for device in nic.devices:
        # In OVS, one that is too small is among the plug's differences.
        if device.mtu and (device.mtu > mtu if is_ovs else device.mtu != mtu):
            yield Difference(
                Code.MTU,
                f"device {device.name}",
                f"MTU {mtu}",
                f"MTU {device.mtu}",
                "" if is_ovs else f"run 'ip link set {device.name} mtu {mtu}'",
            )


def _exposed(verdict: adopt.Verdict) -> Difference:
    return Difference(
        Code.EXPOSED,
        f"device {', '.join(verdict.stray.devices)}",
        "behind an interim bridge",
        f"directly on {verdict.stray.bridge}",
        verdict.obstacle or "run 'xenbridge adopt'",
    )


def _unbridged(device: str) -> Difference:
    """Its bridge was deleted, and with it all record of whose it is."""
    return Difference(
        Code.UNBRIDGED,
        f"device {device}",
        "on an interim bridge",
        "on no bridge",
        "repair the host, then add the device to its port's bridge, or "
        "reboot the guest",
    )
