# SPDX-License-Identifier: Apache-2.0
"""Add the guests' devices to the host's snapshot, with their owners."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Sequence
import dataclasses

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import guests, plan, sysfs
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Layout,
    Nic,
    OtherDevices,
    Stray,
)
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.xen import names as xen_names
from os_vif_xenbridge.xen import xenstore

_NEUTRON_BRIDGES = ("brq", "qbr")


def describe(
    host: HostSnapshot, names: Collection[str], deadline: Deadline
) -> None:
    """:param names: the devices among which to seek those on no bridge."""
    nics = [_with_kernel_state(nic) for nic in host.nics.values()]
    loose = guests.without_master(n for n in names if n not in host.ovs_ports)
    if host.integration_bridge is not None:
        host.strays += _on_neutron_bridges(names)
    seen = [d for nic in nics for d in (*nic.devices, *nic.others.elsewhere)]
    seen += (d for stray in host.strays for d in stray.guest_devices)
    backends = xenstore.backends(
        [*loose, *(device.name for device in seen)], deadline
    )
    nics = [guests.identified(nic, loose, backends) for nic in nics]
    host.nics = {nic.wiring.port_id: nic for nic in nics}
    for stray in host.strays:
        _name_guest(stray, backends)
    placed = {device.name for nic in nics for device in nic.others.unbridged}
    placed.update(d for d, b in backends.items() if not guests.is_live(b))
    host.unbridged = [name for name in loose if name not in placed]
    named = guests.by_named_port(host.unbridged, backends)
    host.lost = {p: named[p] for p in sorted(named.keys() - {*host.port_ids})}


def with_state(devices: Iterable[GuestDevice]) -> list[GuestDevice]:
    """Return those of the devices that exist, with their state."""
    return [
        dataclasses.replace(
            device,
            is_up=is_up,
            has_carrier=sysfs.attribute(device.name, "carrier") == "1",
        )
        for device in devices
        if (is_up := sysfs.is_up(device.name)) is not None
    ]


def _with_kernel_state(nic: Nic) -> Nic:
    wiring, link = nic.wiring, nic.link
    devices: Sequence[GuestDevice]
    absent = []
    if wiring.kind is Kind.OVS:
        absent = [n for n in nic.device_names if not guests.exists(wiring, n)]
        devices = [d for d in nic.devices if d.name not in absent]
    else:
        devices = guests.on_linux_bridge(wiring)
        link = dataclasses.replace(
            link,
            uplink_is_down=sysfs.is_up(wiring.uplink) is False,
            gate=plan.gate_of(sysfs.link(wiring.inner_end)),
        )
    elsewhere = [d for d in nic.others.elsewhere if sysfs.ifindex(d.name)]
    own = (wiring.interim_bridge, wiring.inner_end)
    return dataclasses.replace(
        nic,
        devices=with_state(devices),
        others=OtherDevices(absent=absent, elsewhere=elsewhere),
        link=link,
        plugged_at=nic.plugged_at or max(map(sysfs.first_seen, own)),
    )


def _on_neutron_bridges(names: Iterable[str]) -> list[Stray]:
    by_nic = collections.defaultdict(list)
    for name in filter(xen_names.nic_id, names):
        bridge = sysfs.bridge_of(name)
        if bridge.startswith(_NEUTRON_BRIDGES):
            by_nic[bridge, xen_names.nic_id(name)].append(name)
    return [
        Stray(
            layout=Layout.LINUX_BRIDGE,
            devices=devices,
            bridge=bridge,
            guest_devices=[GuestDevice(name, None) for name in devices],
        )
        for (bridge, _), devices in by_nic.items()
    ]


def _name_guest(stray: Stray, backends: guests.Backends) -> None:
    stray.guest_devices = [
        guests.named(device, backends) for device in stray.guest_devices
    ]
    for device in stray.guest_devices[:1]:
        stray.mac = stray.mac or device.mac
        stray.instance_id = stray.instance_id or device.instance_id
        stray.instance_name = device.instance_name or stray.instance_name
