# SPDX-License-Identifier: Apache-2.0
"""Translate OVSDB's rows into the host's snapshot. No I/O."""

from __future__ import annotations

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    LinkState,
    Nic,
    OtherDevices,
    Uplink,
)
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ovs.plan import claims, gate, ownership
from os_vif_xenbridge.ovs.snapshot import BACKEND_KEY, OvsSnapshot, Port


def described(nic: Nic, snapshot: OvsSnapshot) -> Nic:
    wiring = nic.wiring
    is_ovs = wiring.kind is Kind.OVS
    rows = ownership.guest_devices(wiring.port_id, snapshot) if is_ovs else []
    times = (
        marks.made_by(record.external_ids)
        for record in snapshot.owned_by(wiring.port_id)
    )
    return Nic(
        wiring,
        devices=[device(row) for row in rows if row.is_live],
        others=OtherDevices(
            elsewhere=[device(row) for row in _elsewhere(wiring, snapshot)]
        ),
        link=_link_state(wiring, snapshot),
        plugged_at=max(times, default=0),
    )


def _link_state(wiring: Wiring, snapshot: OvsSnapshot) -> LinkState:
    row = snapshot.port(wiring.uplink)
    patch = row if row and row.needs_device else None
    manager = gate.manager(wiring.integration_bridge, snapshot)
    return LinkState(
        uplink=uplink(row) if row else None,
        manager=manager,
        gate=gate.of_row(snapshot.port(wiring.inner_end)),
        is_patch_under_ovn=manager is Manager.OVN
        and bool(row and row.type == "patch"),
        local_port_is_up=local_port_is_up(wiring, snapshot),
        has_limit_on_patch=bool(patch and patch.has_limit),
        has_mirror_on_patch=bool(patch and patch.is_mirrored),
        is_hidden_from_mirror=bool(row and row.hides_from_mirror),
    )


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
    is_on_trunk = naming.is_trunk_bridge(row.bridge)
    return Uplink(row.name, row.tag, is_on_trunk, row.network_type)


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
