# SPDX-License-Identifier: Apache-2.0
"""A port's findings: a plug's differences, and what a plug does not check."""

from __future__ import annotations

from collections.abc import Iterator

from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.model import differences, naming
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.snapshot import Nic
from os_vif_xenbridge.model.wiring import DEAD_VLAN, OPEN, SHUT, Kind, LinkType
from os_vif_xenbridge.reconcile.facts import Facts
from os_vif_xenbridge.reconcile.findings import devices, neutron_port


def findings(facts: Facts) -> list[Difference]:
    if facts.unreadable:
        return [facts.unreadable]
    if (nic := facts.nic) is None:
        return list(_lost_devices(facts))
    is_remote, disabled = facts.settings.is_remote, is_disabled(facts)
    return [
        *(
            each
            for each in nic.differences
            if not (each.harmless or (disabled and _is_uplink_down(each, nic)))
        ),
        *nic.faults,
        *neutron_port.findings(facts),
        *(() if disabled else (*_not_wired(nic), *gate_faults(nic))),
        *_patch_under_ovn(nic, facts.settings),
        *_link_faults(nic, is_remote),
        *device_faults(nic),
    ]


def is_disabled(facts: Facts) -> bool:
    """Return True if neutron says that the port is administratively down."""
    port = facts.answer.port if facts.answer else None
    return bool(port and not port.is_enabled)


def _lost_devices(facts: Facts) -> Iterator[Difference]:
    remedy = ""
    if facts.notes.unplugged:
        remedy = "its port was unplugged by force: run 'xenbridge plug' for it"
    elif len({(d.domain_uuid, d.mac) for d in facts.lost}) > 1:
        remedy = "two NICs name its port: stop the guest that does not own it"
    bridge = naming.interim_bridge_name(facts.port_id)
    for device in facts.lost:
        yield differences.unbridged(device.name, bridge, remedy)
    if facts.lost:
        yield from neutron_port.binding_faults(facts)


def _is_uplink_down(difference: Difference, nic: Nic) -> bool:
    """That is how the linuxbridge agent disables a port."""
    return (
        difference.code is Code.DOWN
        and difference.subject == f"device {nic.wiring.uplink}"
    )


def _not_wired(nic: Nic) -> Iterator[Difference]:
    subject, uplink = f"port {nic.wiring.uplink}", nic.link.uplink
    if not (nic.devices and uplink):
        return
    if nic.link.manager is Manager.OVN:
        if not uplink.needs_no_tag:
            yield Difference(
                Code.NOT_WIRED,
                subject,
                "bound by ovn-controller, since the guest is running",
                "not",
                _see_neutron(nic),
            )
    elif uplink.vlan == DEAD_VLAN:
        yield Difference(
            Code.DEAD_VLAN,
            subject,
            "on the network's VLAN, since the guest is running",
            f"on the dead VLAN, {DEAD_VLAN}",
            _see_neutron(nic),
        )


def gate_faults(nic: Nic) -> Iterator[Difference]:
    """Report a guest that waits at its gate, or that has no firewall."""
    proof, gate = nic.proof, nic.link.gate
    if gate != OPEN and (nic.devices or (proof and not proof.lack)):
        yield gate_shut(nic)
    if proof and proof.would_leak and nic.devices and gate == OPEN:
        yield Difference(
            Code.FIREWALL_OFF,
            f"port {nic.wiring.port_id}",
            "a firewall, since its guest is running",
            f"none, since {proof.lack}",
            f"{_see_neutron(nic)}. Start the daemon, which holds such a guest "
            "at its gate",
        )


def gate_shut(nic: Nic) -> Difference:
    wiring, proof = nic.wiring, nic.proof
    is_proven = proof is not None and not proof.lack
    if is_proven and wiring.kind is not Kind.OVS:
        return Difference(
            Code.DOWN, f"device {wiring.inner_end}", "up", "down"
        )
    state = "shut" if nic.link.gate == SHUT else "shut for some VLANs"
    is_repairable = is_proven or (proof and proof.needs_new_uplink)
    return Difference(
        Code.GATE_SHUT,
        f"the gate of port {wiring.port_id}",
        "open",
        f"{state}, since {proof.lack}" if proof and proof.lack else state,
        "" if is_repairable else _see_neutron(nic),
    )


def _see_neutron(nic: Nic) -> str:
    program = (nic.link.manager or Manager.AGENT).value
    return (
        f"see that {program} is running, and that the port is enabled and "
        "bound to this host"
    )


def _patch_under_ovn(nic: Nic, settings: Settings) -> Iterator[Difference]:
    if nic.link.is_patch_under_ovn and not settings.is_remote:
        is_chosen = settings.link_type == LinkType.PATCH
        yield Difference(
            Code.PATCH_UNDER_OVN,
            f"port {nic.wiring.uplink}",
            "a veth, since each new patch port makes OVN recompute all flows",
            "a patch port",
            "remove link_type from the configuration" if is_chosen else "",
        )


def _link_faults(nic: Nic, is_remote: bool) -> Iterator[Difference]:
    subject = f"port {nic.wiring.uplink}"
    no_veth = "a veth link needs dom0, so " if is_remote else ""
    if nic.link.has_limit_on_patch:
        yield Difference(
            Code.LIMIT_ON_PATCH,
            subject,
            "a link on which a bandwidth limit holds",
            "a limit on a patch port, where it does nothing",
            no_veth
            and f"{no_veth}set qos_meter_bandwidth for neutron's agent",
        )
    if nic.link.has_mirror_on_patch:
        yield Difference(
            Code.MIRROR_ON_PATCH,
            subject,
            "a link that a mirror can see",
            "a mirror on a patch port, where it sees nothing",
            no_veth and f"{no_veth}mirror the guest's own devices",
        )
    if nic.link.local_port_is_up:
        name = nic.wiring.interim_bridge
        remedy = f"run 'ip link set {name} down' in dom0" if is_remote else ""
        yield Difference(
            Code.LOCAL_PORT_UP, f"device {name}", "down", "up", remedy
        )


def device_faults(nic: Nic) -> Iterator[Difference]:
    if nic.xapi.runs_here and not nic.all_devices:
        yield Difference(
            Code.NO_DEVICES,
            f"bridge {nic.wiring.interim_bridge}",
            "the running guest's devices",
            "none",
        )
    wiring = nic.wiring
    yield from devices.identity_faults(
        nic.devices, wiring.mac, wiring.interim_bridge
    )
    yield from devices.state_faults(nic.devices)
    # In OVS a small MTU is among the plug's differences. A large one loses
    # nothing, and Xen makes every device with 1500.
    for device in nic.devices if wiring.kind is not Kind.OVS else ():
        if device.mtu and device.mtu < wiring.mtu:
            yield Difference(
                Code.MTU,
                f"device {device.name}",
                f"MTU {wiring.mtu}",
                f"MTU {device.mtu}",
            )
