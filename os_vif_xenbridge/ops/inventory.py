# SPDX-License-Identifier: Apache-2.0
"""Which NICs a host has, and how each is doing."""

from __future__ import annotations

from typing import NamedTuple

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import DEFAULT_BRIDGE, Kind, Wiring
from os_vif_xenbridge.ops import check

STATES = ("active", "idle", "faulty", "disabled")


class Summary(NamedTuple):
    port: str
    instance: str | None
    bridge: str
    devices: list[str]
    vlan: int | None
    state: str
    name: str | None


def summary(snapshot: HostSnapshot, port_id: str) -> Summary:
    bridge = naming.device_name("xbr", port_id)
    if (nic := snapshot.nics.get(port_id)) is None:
        return Summary(port_id, None, bridge, [], None, "faulty", None)
    state = "active" if nic.devices else "idle"
    if nic.is_disabled:
        state = "disabled"
    return Summary(
        port_id,
        nic.wiring.instance_id,
        bridge,
        nic.device_names,
        nic.vlan,
        "faulty" if findings(snapshot, port_id) else state,
        nic.name or None,
    )


def findings(snapshot: HostSnapshot, port_id: str) -> list[Difference]:
    """Return the port's findings, and those of its switch."""
    found = check.port_faults(snapshot, port_id)
    wiring = snapshot.nics[port_id].wiring
    return found + check.switch_faults(snapshot) if wiring.needs_ovs else found


def path(wiring: Wiring) -> list[str]:
    """Return the names of what a frame crosses, from the guest outward."""
    names = [wiring.interim_bridge, wiring.inner_end]
    if wiring.kind is not Kind.OVS:
        names += [wiring.vif_name, wiring.linux_bridge]
    if wiring.kind is Kind.HYBRID:
        names.append(wiring.hybrid_end)
    if wiring.needs_ovs:
        names += [wiring.uplink, wiring.integration_bridge]
    return names


def snapshot_on(host: Host, bridge: str | None) -> HostSnapshot:
    """Take a snapshot. Raise if the named bridge does not exist."""
    snapshot = host.snapshot(DEFAULT_BRIDGE if bridge is None else bridge)
    if bridge is not None and bridge not in snapshot.datapaths:
        raise exceptions.UsageError(f"Open vSwitch has no bridge {bridge!r}")
    return snapshot


def own_devices(nic: Nic) -> list[str]:
    guests = [device.name for device in nic.all_devices]
    return [*guests, *path(nic.wiring)[:-1], nic.wiring.vif_name]
