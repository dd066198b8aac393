# SPDX-License-Identifier: Apache-2.0
"""The steps of a frame's path, for each kind of wiring."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
import functools

from os_vif_xenbridge.health import check
from os_vif_xenbridge.health.why.steps import (
    BROKEN,
    OK,
    UNKNOWN,
    Path,
    StepResult,
    first_broken,
)
from os_vif_xenbridge.health.why.switch import Switch
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Layout,
    Nic,
    Sender,
    Stray,
)
from os_vif_xenbridge.model.wiring import OPEN, Kind
from os_vif_xenbridge.reconcile.findings import devices, port


def nic_path(
    host: Host, snapshot: HostSnapshot, nic: Nic, asks_neutron: bool
) -> Path:
    wiring = nic.wiring
    path: Path = {"device": functools.partial(_nic_devices, nic, snapshot)}
    switch = Switch(
        host,
        snapshot,
        wiring.port_id,
        wiring.mac,
        wiring.integration_bridge,
        nic.link.uplink,
        asks_neutron,
    )
    if wiring.needs_ovs:
        path["ovs-vswitchd"] = switch.vswitchd
    path["wiring"] = functools.partial(_wiring, nic)
    if wiring.kind is Kind.OVS:
        path["interim-bridge"] = functools.partial(_ovs_interim, host, nic)
        seen_on = wiring.interim_bridge, nic.device_names
    else:
        path["interim-bridge"] = functools.partial(_linux_bridges, nic)
        seen_on = wiring.integration_bridge, [wiring.uplink]
    if wiring.kind is not Kind.OVS or _firewall_faults(nic):
        path["firewall"] = functools.partial(_firewall, nic)
    if wiring.needs_ovs:
        path |= _through(switch, *seen_on)
        if nic.proof and nic.proof.would_leak:
            path["port-security"] = lambda: (UNKNOWN, "it is not there yet")
    # The steps before it name the usual causes of a shut gate.
    path["gate"] = functools.partial(_gate, nic)
    return path | _beyond(switch)


def stray_path(
    host: Host, snapshot: HostSnapshot, stray: Stray, asks_neutron: bool
) -> Path:
    found = stray.guest_devices
    path: Path = {
        "device": lambda: _device(found, devices.state_faults(found), snapshot)
    }
    if stray.layout is Layout.LINUX_BRIDGE:
        path["wiring"] = lambda: (
            BROKEN,
            f"{stray} is not named tap<port id>, so neutron neither filters "
            "it nor sets its port ACTIVE; run 'xenbridge plug --hotplug "
            "--print' for the port, and boot the guest with that",
        )
        return path
    switch = Switch(
        host,
        snapshot,
        stray.port_id or "PORT",
        stray.mac,
        stray.integration_bridge,
        next(iter(stray.uplinks), None),
        asks_neutron,
    )
    path["ovs-vswitchd"] = switch.vswitchd
    path["wiring"] = functools.partial(_stray_wiring, stray, snapshot)
    return (
        path | _through(switch, stray.bridge, stray.devices) | _beyond(switch)
    )


def _through(switch: Switch, seen_on: str, seen_from: list[str]) -> Path:
    return {
        "uplink": switch.tag,
        "integration-bridge": switch.flows,
        "port-security": lambda: switch.port_security(seen_on, seen_from),
    }


def _beyond(switch: Switch) -> Path:
    return (
        {"other-hosts": switch.other_hosts} if switch.has_other_hosts else {}
    )


def _nic_devices(nic: Nic, snapshot: HostSnapshot) -> StepResult:
    if broken := first_broken(
        each for each in nic.differences if each.code is Code.UNBRIDGED
    ):
        return broken
    if not nic.devices:
        lost = ", ".join(snapshot.unbridged)
        hint = f" (on no bridge: {lost})" if lost else ""
        return BROKEN, (
            f"no device is on {nic.wiring.interim_bridge}{hint}; start the "
            "guest, or if it runs, run 'xenbridge repair'"
        )
    return _device(nic.devices, port.device_faults(nic), snapshot)


def _device(
    found: Sequence[GuestDevice],
    faults: Iterable[Difference],
    snapshot: HostSnapshot,
) -> StepResult:
    if broken := first_broken(faults):
        return broken
    names = ", ".join(device.name for device in found)
    if snapshot.is_remote:
        return UNKNOWN, f"{names}: the hypervisor is remote"
    if not any(device.mac for device in found):
        return UNKNOWN, f"{names}: up, but nothing records the MAC address"
    return OK, f"{names}: up"


def _wiring(nic: Nic) -> StepResult:
    wiring = nic.wiring
    faults = [each for each in nic.differences if check.is_error(each)]
    is_linux = wiring.kind is Kind.LINUX_BRIDGE
    if is_linux and nic.link.uplink_is_down:
        return BROKEN, (
            f"{wiring.uplink} is down, as neutron's agent leaves a disabled "
            f"port; run 'openstack port set --enable {wiring.port_id}', or if "
            "it is enabled, 'xenbridge repair'"
        )
    return first_broken(faults) or (OK, " > ".join(wiring.path))


def _stray_wiring(stray: Stray, snapshot: HostSnapshot) -> StepResult:
    missed = [each.name for each in stray.uplinks if not each.is_wired]
    wired = [each.name for each in stray.uplinks if each.is_wired]
    cure = "adopt" if stray.port_id else "adopt --from-neutron"
    if stray.port_id in snapshot.nics:
        cure = "repair"
    if missed and wired:
        return BROKEN, (
            f"the NIC has two devices on {stray.bridge}, and neutron has "
            f"wired {', '.join(wired)} but not {', '.join(missed)}; run "
            f"'xenbridge {cure}'"
        )
    if missed and (stray.port_id is None or stray.port_id in snapshot.nics):
        return BROKEN, (
            f"{stray}: neutron does not take that for the port; run "
            f"'xenbridge {cure}'"
        )
    if stray.is_exposed and stray.needs_hybrid:
        return BROKEN, (
            f"{stray} has no security groups, since {stray.needs_hybrid}; run "
            "'xenbridge plug --hotplug --print' for the port, and boot the "
            "guest with that"
        )
    if stray.is_exposed:
        return OK, f"{stray}, with no interim bridge"
    return UNKNOWN, f"{stray}, which is another driver's"


def _gate(nic: Nic) -> StepResult:
    if broken := first_broken(port.gate_faults(nic)):
        return broken
    if nic.proof is None or nic.proof.lack:
        return UNKNOWN, "it is open, but the firewall cannot be seen from here"
    return OK, "it is open, and neutron has no filter left to add"


def _ovs_interim(host: Host, nic: Nic) -> StepResult:
    wiring = nic.wiring
    bridge = wiring.interim_bridge
    faults = (each for each in nic.faults if each.code is Code.NO_FLOWS)
    if broken := first_broken(faults):
        return broken
    if nic.link.gate != OPEN:
        return UNKNOWN, f"{bridge} holds the frames at its gate"
    for device in nic.device_names:
        trace = host.trace(bridge, device, Sender(wiring.mac))
        if not trace.is_forwarded:
            return BROKEN, (
                f"{bridge} drops the frames of {device} ({trace.where}); run "
                f"'ovs-ofctl del-flows {bridge}', and then 'xenbridge repair'"
            )
    return OK, f"{bridge} passes the frames on to {wiring.inner_end}"


def _linux_bridges(nic: Nic) -> StepResult:
    bridges = f"{nic.wiring.interim_bridge} and {nic.wiring.linux_bridge}"
    faults = (f for f in nic.faults if f.code not in check.FIREWALL_CODES)
    return first_broken(faults) or (OK, f"the ports of {bridges} forward")


def _firewall(nic: Nic) -> StepResult:
    if broken := first_broken(_firewall_faults(nic)):
        return broken
    return OK, f"iptables sees the frames of {nic.wiring.linux_bridge}"


def _firewall_faults(nic: Nic) -> list[Difference]:
    return [each for each in nic.faults if each.code in check.FIREWALL_CODES]
