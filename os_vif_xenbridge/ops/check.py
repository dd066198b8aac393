# SPDX-License-Identifier: Apache-2.0
"""Find what is wrong on a host.

This covers a plug's differences, and also faults of neutron or the toolstack,
which a plug does not check.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from os_vif_xenbridge.model import differences
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot, Layout, Nic
from os_vif_xenbridge.model.wiring import DEAD_VLAN, Kind
from os_vif_xenbridge.ops import adopt, devices

ERROR = "error"
"""Traffic is lost or leaks now."""
WARNING = "warning"
SEVERITIES = (WARNING, ERROR)

_WARNINGS = {
    Code.DAMAGED_MARK,
    Code.LATER_FORMAT,
    Code.LOCAL_PORT_UP,
    Code.MIRROR_ON_PATCH,
    Code.NEUTRON_UNKNOWN,
}

FIREWALL_CODES = (Code.WRONG_KIND, Code.FIREWALL_OFF, Code.NO_HOST_RULES)
# These do harm even if no guest is running.
_ERRORS_WHEN_IDLE = (Code.STALE_ROW, Code.WRONG_KIND, Code.FIREWALL_OFF)


class Finding(NamedTuple):
    port_id: str | None
    difference: Difference
    """`repair` fixes it, unless it has a remedy."""
    severity: str


def is_error(difference: Difference) -> bool:
    """Return True if it costs a running guest traffic or isolation."""
    return not (
        difference.harmless
        or difference.is_minor
        or difference.code in _WARNINGS
    )


def host_findings(
    snapshot: HostSnapshot, strays: Sequence[adopt.Adoption]
) -> list[Finding]:
    found: list[tuple[str | None, Difference]] = [
        (port_id, difference)
        for port_id in snapshot.port_ids
        for difference in port_faults(snapshot, port_id)
    ]
    for adoption in strays:
        found += (
            (adoption.stray.port_id, d)
            for d in _stray_faults(adoption, snapshot)
        )
    found += ((None, difference) for difference in switch_faults(snapshot))
    found += ((None, difference) for difference in snapshot.neutron_faults)
    found += ((None, unbridged(device)) for device in snapshot.unbridged)
    idle = {
        port_id for port_id, nic in snapshot.nics.items() if not nic.is_in_use
    } - {stray.port_id for stray in snapshot.strays if stray.devices}
    return [Finding(p, each, _severity(each, p in idle)) for p, each in found]


def _severity(difference: Difference, is_idle: bool) -> str:
    if is_idle and difference.code not in _ERRORS_WHEN_IDLE:
        return WARNING
    return ERROR if is_error(difference) else WARNING


def switch_faults(snapshot: HostSnapshot) -> list[Difference]:
    """Return what is wrong for every port that Open vSwitch serves."""
    if difference := vswitchd_fault(snapshot):
        return [difference]
    return shared_bridge_faults(snapshot)


def vswitchd_fault(snapshot: HostSnapshot) -> Difference | None:
    if not snapshot.vswitchd_fault:
        return None
    return Difference(
        Code.VSWITCHD_DOWN,
        "ovs-vswitchd",
        "running",
        f"dead or stuck: {snapshot.vswitchd_fault}",
        "run 'systemctl restart ovs-vswitchd'",
    )


def shared_bridge_faults(
    snapshot: HostSnapshot, only: str | None = None
) -> list[Difference]:
    found = [
        Difference(
            Code.NO_FLOWS,
            f"bridge {name}",
            "flows",
            "none",
            "restart neutron's agent, or ovn-controller",
        )
        for name in sorted(snapshot.flowless)
        if only in (None, name)
    ]
    return [*found, *filter(None, [fail_mode_fault(snapshot)])]


def fail_mode_fault(snapshot: HostSnapshot) -> Difference | None:
    """Report an integration bridge that is not in secure mode.

    Every start of XAPI resets it, and neutron's agent does not notice.
    """
    if not (snapshot.has_xapi and snapshot.fails_open):
        return None
    return Difference(
        Code.FAILS_OPEN,
        f"bridge {snapshot.integration_bridge}",
        "fail mode secure",
        "a mode in which it forwards past every security group",
        "restart neutron's agent, and run 'xenbridge repair'",
    )


def port_faults(snapshot: HostSnapshot, port_id: str) -> list[Difference]:
    if port_id in snapshot.unreadable:
        return [snapshot.unreadable[port_id]]
    return nic_faults(snapshot.nics[port_id], snapshot.is_remote)


def nic_faults(nic: Nic, is_remote: bool) -> list[Difference]:
    return [
        *(
            each
            for each in nic.differences
            if not (each.harmless or _is_due_to_disabling(each, nic))
        ),
        *nic.faults,
        *_uplink_faults(nic, is_remote),
        *_local_port_faults(nic, is_remote),
        *device_faults(nic),
    ]


def _is_due_to_disabling(difference: Difference, nic: Nic) -> bool:
    """Return True for the uplink that the linuxbridge agent has set down."""
    return (
        nic.is_disabled
        and difference.code is Code.DOWN
        and difference.subject == f"device {nic.wiring.uplink}"
    )


def _uplink_faults(nic: Nic, is_remote: bool) -> Iterator[Difference]:
    subject = f"port {nic.wiring.uplink}"
    no_veth = "a veth link needs dom0, so " if is_remote else ""
    if nic.devices and nic.vlan == DEAD_VLAN and not nic.is_disabled:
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
            no_veth
            and f"{no_veth}set qos_meter_bandwidth for neutron's agent",
        )
    if nic.has_mirror_on_patch:
        yield Difference(
            Code.MIRROR_ON_PATCH,
            subject,
            "a link that a mirror can see",
            "a mirror on a patch port, where it sees nothing",
            no_veth and f"{no_veth}mirror the guest's own devices",
        )


def _local_port_faults(nic: Nic, is_remote: bool) -> Iterator[Difference]:
    if nic.local_port_is_up:
        name = nic.wiring.interim_bridge
        remedy = f"run 'ip link set {name} down' in dom0" if is_remote else ""
        yield Difference(
            Code.LOCAL_PORT_UP, f"device {name}", "down", "up", remedy
        )


def device_faults(nic: Nic) -> Iterator[Difference]:
    if nic.is_running and not nic.all_devices:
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


def _stray_faults(
    adoption: adopt.Adoption, snapshot: HostSnapshot
) -> Iterator[Difference]:
    stray = adoption.stray
    # A plugged port's own differences have those that a repair moves.
    is_plugged = adoption.wiring and adoption.wiring.port_id in snapshot.nics
    if stray.is_exposed and not is_plugged:
        yield Difference(
            Code.EXPOSED,
            f"device {', '.join(stray.devices)}",
            "behind an interim bridge",
            f"directly on {stray.bridge}",
            adoption.obstacle or "run 'xenbridge adopt'",
            is_minor=stray.layout is Layout.DIRECT
            and not stray.needs_hybrid
            and all(each.is_wired for each in stray.uplinks),
        )
    yield from devices.state_faults(stray.guest_devices)


def unbridged(device: str) -> Difference:
    """Report a device that is on no bridge, and of no plugged port."""
    return differences.unbridged(
        device,
        "an interim bridge",
        "run 'xenbridge plug' for its port, or add the device to its bridge, "
        "or reboot the guest",
    )
