# SPDX-License-Identifier: Apache-2.0
"""Translate OVSDB's rows into the host's snapshot. No I/O."""

from __future__ import annotations

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.snapshot import GuestDevice, Nic, Uplink
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ovs.plan import claims, ownership
from os_vif_xenbridge.ovs.snapshot import BACKEND_KEY, OvsSnapshot, Port


def describe(nic: Nic, snapshot: OvsSnapshot) -> None:
    wiring = nic.wiring
    if row := snapshot.port(wiring.uplink):
        nic.uplink = uplink(row)
        nic.has_limit_on_patch = row.needs_device and row.has_limit
        nic.has_mirror_on_patch = row.needs_device and row.is_mirrored
    own = snapshot.owned_by(wiring.port_id)
    nic.plugged_at = max(
        (marks.made_by(r.external_ids) for r in own), default=0
    )
    if wiring.kind is Kind.OVS:
        nic.local_port_is_up = local_port_is_up(wiring, snapshot)
        rows = ownership.guest_devices(wiring.port_id, snapshot)
        nic.devices = [device(row) for row in rows if row.is_live]
    nic.elsewhere = [device(row) for row in _elsewhere(wiring, snapshot)]


def local_port_is_up(wiring: Wiring, snapshot: OvsSnapshot) -> bool:
    local = snapshot.port(wiring.interim_bridge)
    return bool(local and local.admin_state == "up")


def live_devices(
    wiring: Wiring, snapshot: OvsSnapshot
) -> tuple[GuestDevice, ...]:
    """Return every live device that OVSDB assigns to the port's guest."""
    rows = ownership.guest_devices(wiring.port_id, snapshot)
    rows += _elsewhere(wiring, snapshot)
    return tuple(device(row) for row in rows if row.is_live)


def _elsewhere(wiring: Wiring, snapshot: OvsSnapshot) -> list[Port]:
    return [
        row
        for row in snapshot.carriers(wiring.iface_id)
        if row.is_live
        and row.bridge != wiring.interim_bridge
        and claims.is_xen_device(row)
    ]


def uplink(row: Port) -> Uplink:
    if row.is_bound_by_ovn:
        return Uplink(row.name, needs_no_tag=True)
    return Uplink(row.name, row.tag, naming.is_trunk_bridge(row.bridge))


def device(row: Port) -> GuestDevice:
    return GuestDevice(
        row.name,
        row.mtu_request or row.mtu,
        instance_id=row.instance_id,
        instance_name=row.external_ids.get("xen-vm-name", ""),
        mac=row.attached_mac,
        is_up=row.admin_state == "up" if row.admin_state else None,
        domain_uuid=row.external_ids.get("xen-vm-uuid", "").lower(),
        backend=row.external_ids.get(BACKEND_KEY, ""),
    )
