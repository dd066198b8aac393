# SPDX-License-Identifier: Apache-2.0
"""Find a guest's devices outside its interim bridge. No I/O.

A MAC address is unique only within its network, and tenants choose their own.
Names and domids are used again, and a row can outlive its device. So none of
these alone moves a device.
"""

from __future__ import annotations

from typing import NamedTuple

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port
from os_vif_xenbridge.xen import names as xen_names

CLAIM = "neutron-port-uuid"
"""Names the port without being seen by neutron."""

_VM_KEYS = ("xen-vm-uuid", "xen-vm-name", "xs-vm-uuid", "vm-uuid", "vm-id")


class Claims(NamedTuple):
    sure: list[Port]
    doubtful: list[Port]
    """Each may belong to this port, or to another network."""


def on_strays(
    wiring: Wiring, settled: list[Port], snapshot: OvsSnapshot
) -> Claims:
    """Return the devices elsewhere that belong, or may belong, to a port.

    :param settled: the devices that are on the interim bridge.
    """
    found = (
        *snapshot.carriers(wiring.iface_id),
        *snapshot.attached_to(wiring.mac),
    )
    rows = [
        row
        for row in {row.name: row for row in found}.values()
        if row.bridge != wiring.interim_bridge and _is_guests(row, wiring)
    ]
    sure = [row for row in rows if _has_the_id(row, wiring)]
    free = [r for r in rows if r not in sure and not _is_anothers(r, snapshot)]
    # xl sets no iface-id, so match its devices by their address and their VM.
    unnamed = [
        row
        for row in free
        if row.is_live and row.bridge == wiring.integration_bridge
    ]
    doubtful = []
    if not any(
        row.is_live and is_xen_device(row) for row in (*settled, *sure)
    ):
        by_vm = [row for row in unnamed if _is_of_the_instance(row, wiring)]
        if len({xen_names.nic_key(row.name) for row in by_vm}) == 1:
            sure += by_vm
        else:
            doubtful = by_vm or [row for row in unnamed if not _vm_of(row)]
    known = [*settled, *sure]
    sure += (
        row
        for row in free
        if row not in sure and any(_share_a_nic(row, other) for other in known)
    )
    doubtful += (
        row
        for row in unnamed
        if row not in doubtful and _has_a_derived_name(row, wiring, known)
    )
    return Claims(sure, [row for row in doubtful if row not in sure])


def is_xen_device(row: Port) -> bool:
    """Recognise a Xen device by its name, or by its script's ids."""
    named_by_xen = xen_names.nic_key(row.name) != row.name
    return named_by_xen or "xen-vm-uuid" in row.external_ids


def _is_guests(row: Port, wiring: Wiring) -> bool:
    return row.type in ("", "system") and (
        is_xen_device(row)
        or "xen-vm-name" in row.external_ids
        or row.name == wiring.vif_name
    )


def _has_the_id(row: Port, wiring: Wiring) -> bool:
    claim = row.external_ids.get(CLAIM)
    return row.iface_id == wiring.iface_id or claim == wiring.port_id


def _is_anothers(row: Port, snapshot: OvsSnapshot) -> bool:
    bridge = snapshot.bridge(row.bridge)
    # XenServer falls back on the VIF's own UUID for the iface-id.
    not_neutrons = (None, row.external_ids.get("xs-vif-uuid"))
    return (
        row.iface_id not in not_neutrons
        or CLAIM in row.external_ids
        or bool(
            bridge and bridge.owner and not naming.is_trunk_bridge(bridge.name)
        )
    )


def _is_of_the_instance(row: Port, wiring: Wiring) -> bool:
    if vm := set(_vm_of(row).values()) - {""}:
        return not vm.isdisjoint((wiring.instance_id, wiring.instance_name))
    return row.name.removesuffix("-emu") == wiring.vif_name


def _share_a_nic(row: Port, known: Port) -> bool:
    """Return True if two rows are the two devices of one NIC.

    A NIC's two devices do not always carry the same ids.
    """
    ours, theirs = _vm_of(known), _vm_of(row)
    shared = ours.keys() & theirs.keys()
    return (
        xen_names.nic_key(row.name) == xen_names.nic_key(known.name)
        and row.attached_mac == known.attached_mac
        # A dead row may be of an earlier guest with that domid.
        and (known.is_live or not row.is_live or bool(shared))
        # A guest that arrives by migration is renamed between the two.
        and all(
            ours[k] == theirs[k] for k in shared - {"xen-vm-name"} or shared
        )
    )


def _has_a_derived_name(row: Port, wiring: Wiring, known: list[Port]) -> bool:
    """Return True if the row's VM is named like our guest plus a suffix.

    That proves nothing, because any guest can have such a name.
    """
    names = {
        wiring.instance_name,
        *(_vm_of(k).get("xen-vm-name") for k in known),
    }
    name = _vm_of(row).get("xen-vm-name", "")
    stems = {xen_names.guest_name(name)} - {name, ""}
    return not stems.isdisjoint(names)


def _vm_of(row: Port) -> dict[str, str]:
    return {
        key: row.external_ids[key]
        for key in _VM_KEYS
        if key in row.external_ids
    }
