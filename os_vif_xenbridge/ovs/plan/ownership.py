# SPDX-License-Identifier: Apache-2.0
"""Which rows belong to a port, and which are its guest's. No I/O."""

from __future__ import annotations

from os_vif_xenbridge import marks, naming
from os_vif_xenbridge.ovs.snapshot import Port, Record, Snapshot
from os_vif_xenbridge.wiring import Wiring

_VM_KEYS = ("xen-vm-uuid", "xen-vm-name", "xs-vm-uuid", "vm-uuid", "vm-id")


def marked_records(port_id: str, snapshot: Snapshot) -> list[Record]:
    """Return what bears the port's mark, if this release can read it."""
    found = snapshot.owned_by(port_id)
    for record in found:
        marks.require_known_format(record.mark)
    return found


def recorded(port_id: str, snapshot: Snapshot) -> str | None:
    """Return one of the port's marks, the interim bridge's for choice."""
    found = marked_records(port_id, snapshot)
    bridge = naming.interim_bridge_name(port_id)
    found.sort(key=lambda record: record.name != bridge)
    return found[0].mark if found else None


def is_ours(record: Record, port_id: str, has_marks: bool) -> bool:
    """Say whether a row under one of our ``xb…`` names is this port's.

    One that has lost its mark still is, while another row has kept it.
    """
    return record.owner == port_id or (record.owner is None and has_marks)


def guest_devices(port_id: str, snapshot: Snapshot) -> list[Port]:
    """Return what is on the interim bridge besides our own ports."""
    bridge = naming.interim_bridge_name(port_id)
    own = (bridge, *link_names(port_id))
    return [port for port in snapshot.ports_on(bridge) if port.name not in own]


def link_names(port_id: str) -> tuple[str, str]:
    return naming.device_name("xbi", port_id), naming.device_name(
        "xbu", port_id
    )


def stray_devices(
    wiring: Wiring, settled: list[Port], snapshot: Snapshot
) -> list[Port]:
    """Return the guest's devices that are not on the interim bridge.

    :param settled: those that are.
    """
    same_mac = snapshot.attached_to(wiring.mac)
    candidates = {
        port.name: port
        for port in (*snapshot.carriers(wiring.iface_id), *same_mac)
        if port.bridge != wiring.interim_bridge
        and _is_guest_device(port, wiring)
    }
    strays = [port for port in candidates.values() if _claims(port, wiring)]
    # A NIC's two devices do not always carry the same ids.
    nic_ids = {
        naming.xen_nic_id(port.name)
        for port in (*settled, *strays)
        if port.attached_mac == wiring.mac
    } - {None}
    return strays + [
        port
        for port in candidates.values()
        if port not in strays
        and naming.xen_nic_id(port.name) in nic_ids
        and not _is_wired_to_another_port(port, snapshot)
    ]


def _is_guest_device(port: Port, wiring: Wiring) -> bool:
    return port.type in ("", "system") and bool(
        naming.xen_nic_id(port.name)
        or port.name.removesuffix("-emu") == wiring.vif_name
    )


def _claims(port: Port, wiring: Wiring) -> bool:
    """Say whether a device that is known by its id or MAC is this NIC's."""
    ids = port.external_ids
    if port.iface_id == wiring.iface_id:
        return True
    if ids.get("neutron-port-uuid") == wiring.port_id:
        return True
    if port.iface_id or port.bridge != wiring.integration_bridge:
        return False
    # xl sets no iface-id. A MAC address is unique only within its network,
    # and tenants choose their own, so the VM must not be another one.
    vms = {ids[key] for key in _VM_KEYS if key in ids}
    return not vms or bool(vms & {wiring.instance_id, wiring.instance_name})


def _is_wired_to_another_port(port: Port, snapshot: Snapshot) -> bool:
    bridge = snapshot.bridge(port.bridge)
    # XenServer falls back on the VIF's own UUID for the iface-id.
    not_neutrons = (None, port.external_ids.get("xs-vif-uuid"))
    return port.iface_id not in not_neutrons or bool(
        bridge and bridge.owner and not naming.is_trunk_bridge(bridge.name)
    )
