# SPDX-License-Identifier: Apache-2.0
"""Which rows belong to a port, and which are its guest's. No I/O."""

from __future__ import annotations

from os_vif_xenbridge import marks, wiring
from os_vif_xenbridge.ovs import records

_VM_KEYS = ("xen-vm-uuid", "xen-vm-name", "xs-vm-uuid", "vm-uuid", "vm-id")


def marked_records(port_id: str, view: records.View) -> list[records.Record]:
    """Return what bears the port's mark, if this release can read it."""
    found = view.owned_by(port_id)
    for record in found:
        marks.require_known_format(record.mark)
    return found


def recorded(port_id: str, view: records.View) -> str | None:
    """Return one of the port's marks, the interim bridge's for choice."""
    found = marked_records(port_id, view)
    bridge = wiring.interim_bridge_name(port_id)
    found.sort(key=lambda record: record.name != bridge)
    return found[0].mark if found else None


def is_ours(record: records.Record, port_id: str, has_marks: bool) -> bool:
    """Say whether a row under one of our ``xb…`` names is this port's.

    One that has lost its mark still is, while another row has kept it.
    """
    return record.owner == port_id or (record.owner is None and has_marks)


def guest_devices(port_id: str, view: records.View) -> list[records.Port]:
    """Return what is on the interim bridge besides our own ports."""
    bridge = wiring.interim_bridge_name(port_id)
    own = (bridge, *link_names(port_id))
    return [port for port in view.ports_on(bridge) if port.name not in own]


def link_names(port_id: str) -> tuple[str, str]:
    return wiring.device_name("xbi", port_id), wiring.device_name(
        "xbu", port_id
    )


def stray_devices(
    nic: wiring.Wiring, settled: list[records.Port], view: records.View
) -> list[records.Port]:
    """Return the guest's devices that are not on the interim bridge.

    :param settled: those that are.
    """
    same_mac = view.attached_to(nic.mac)
    candidates = {
        port.name: port
        for port in (*view.carriers(nic.iface_id), *same_mac)
        if port.bridge != nic.interim_bridge and _is_guest_device(port, nic)
    }
    strays = [port for port in candidates.values() if _claims(port, nic)]
    # A NIC's two devices do not always carry the same ids.
    nics = {
        wiring.xen_nic(port.name)
        for port in (*settled, *strays)
        if port.attached_mac == nic.mac
    } - {None}
    return strays + [
        port
        for port in candidates.values()
        if port not in strays
        and wiring.xen_nic(port.name) in nics
        and not _is_wired_to_another_port(port, view)
    ]


def _is_guest_device(port: records.Port, nic: wiring.Wiring) -> bool:
    return port.type in ("", "system") and bool(
        wiring.xen_nic(port.name)
        or port.name.removesuffix("-emu") == nic.vif_name
    )


def _claims(port: records.Port, nic: wiring.Wiring) -> bool:
    """Say whether a device that is known by its id or MAC is this NIC's."""
    ids = port.external_ids
    if port.iface_id == nic.iface_id:
        return True
    if ids.get("neutron-port-uuid") == nic.port_id:
        return True
    if port.iface_id or port.bridge != nic.integration_bridge:
        return False
    # xl sets no iface-id. A MAC address is unique only within its network,
    # and tenants choose their own, so the VM must not be another one.
    vms = {ids[key] for key in _VM_KEYS if key in ids}
    return not vms or bool(vms & {nic.instance_id, nic.instance_name})


def _is_wired_to_another_port(port: records.Port, view: records.View) -> bool:
    bridge = view.bridge(port.bridge)
    # XenServer falls back on the VIF's own UUID for the iface-id.
    not_neutrons = (None, port.external_ids.get("xs-vif-uuid"))
    return port.iface_id not in not_neutrons or bool(
        bridge and bridge.owner and not wiring.is_trunk_bridge(bridge.name)
    )
