# SPDX-License-Identifier: Apache-2.0
"""Find the guest that owns each device, from the kernel and xenstore.

A device's name says only which domid it has, and domids are used again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
import dataclasses

from os_vif_xenbridge.linux import sysfs
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import GuestDevice, Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.xen import guest_config, xenstore
from os_vif_xenbridge.xen import names as xen_names

Backends = Mapping[str, xenstore.VifBackend]

# A host has thousands of these, so their names are enough to skip them.
_NOT_GUESTS = ("xbr", "xbi", "xbu", "qbr", "qvb", "qvo", "brq")


def exists(wiring: Wiring, device: str) -> bool:
    """Return True if an OVS row's device exists and a guest uses it."""
    if wiring.makes_tap and device == wiring.vif_name:
        # The tap that we made is there whether or not its guest is.
        tap = sysfs.link(device)
        return tap is not None and tap.in_use
    # On the userspace datapath, an ofport outlives its device.
    return sysfs.ifindex(device) is not None


def on_linux_bridge(wiring: Wiring) -> list[GuestDevice]:
    """Return the guests' devices on a Linux interim bridge."""
    return [
        GuestDevice(name, mtu)
        for name in sysfs.members(wiring.interim_bridge)
        if name != wiring.inner_end and (mtu := sysfs.mtu(name))
    ]


def is_live(backend: xenstore.VifBackend) -> bool:
    return not (backend.is_preserved or backend.is_closing)


def is_xen_device(name: str) -> bool:
    return not name.startswith(_NOT_GUESTS) and bool(
        xenstore.backend_path(name)
    )


def without_master(names: Iterable[str]) -> list[str]:
    """Return the guests' devices that are up, and not bridged or routed.

    The kernel does not know of a port of Open vSwitch's userspace datapath,
    so those are among them.
    """
    return [
        name
        for name in names
        if (naming.is_guest_device_name(name) or is_xen_device(name))
        and not sysfs.has_master(name)
        and sysfs.is_up(name)
        and not sysfs.ipv4_address(name)
    ]


def identified(nic: Nic, loose: Collection[str], backends: Backends) -> Nic:
    """Find a NIC's stale devices, and the guest of its other devices."""
    wiring, others = nic.wiring, nic.others
    taken = stale(wiring, [*nic.devices, *others.elsewhere], backends)
    present, elsewhere = (
        [named(d, backends) for d in devices if d.name not in taken]
        for devices in (nic.devices, others.elsewhere)
    )
    others = dataclasses.replace(
        others,
        stale=taken,
        elsewhere=elsewhere,
        unbridged=unbridged(wiring, present, loose, backends),
    )
    return dataclasses.replace(nic, devices=present, others=others)


def by_named_port(
    loose: Iterable[str], backends: Backends
) -> dict[str, list[GuestDevice]]:
    """Group devices by the port id in their NIC's configuration."""
    found: dict[str, list[GuestDevice]] = {}
    for name in loose:
        backend = backends.get(name)
        if backend and (port_id := guest_config.port_in(backend.bridge)):
            device = named(GuestDevice(name, sysfs.mtu(name)), backends)
            found.setdefault(port_id, []).append(device)
    return found


def named(device: GuestDevice, backends: Backends) -> GuestDevice:
    """Return the device with its guest's current identity from xenstore."""
    if (backend := backends.get(device.name)) is None:
        return device
    return dataclasses.replace(
        device,
        mac=backend.mac,
        instance_id=backend.guest.uuid,
        instance_name=backend.guest.name,
        domain_uuid=backend.guest.uuid,
        backend=backend.path,
        bridge_key=backend.bridge,
    )


def stale(
    wiring: Wiring, devices: Iterable[GuestDevice], backends: Backends
) -> list[str]:
    """Return the devices whose OVS rows describe an earlier device."""
    return [
        device.name
        for device in devices
        if (wiring.kind is Kind.OVS and sysfs.bridge_of(device.name))
        or _is_stale(wiring, device, backends.get(device.name))
    ]


def _is_stale(
    wiring: Wiring, device: GuestDevice, backend: xenstore.VifBackend | None
) -> bool:
    if backend is None:
        return False
    if backend.is_preserved:
        return True
    if device.domain_uuid not in ("", backend.domain_uuid, backend.guest.uuid):
        return True
    return (
        wiring.kind is Kind.OVS
        and backend.mac != (device.mac or wiring.mac)
        and not guest_config.names_port(backend.bridge, wiring.port_id)
    )


def unbridged(
    wiring: Wiring,
    present: Sequence[GuestDevice],
    loose: Collection[str],
    backends: Backends,
) -> list[GuestDevice]:
    """Return the loose devices that certainly belong to this port.

    :param present: the devices that are on its interim bridge.
    """
    live = {
        name: backends[name]
        for name in loose
        if name in backends and is_live(backends[name])
    }
    ended = {name for name in loose if name in backends} - live.keys()
    ours = naming.guest_device_name(wiring.port_id)
    names = [
        name
        for name in loose
        if (xen_names.nic_key(name) == ours and name not in ended)
        or (
            name in live
            and guest_config.names_port(live[name].bridge, wiring.port_id)
        )
    ] or _adopted(wiring, present, live)
    found = [named(GuestDevice(name, None), backends) for name in names]
    guests = {device.domain_uuid for device in (*present, *found)} - {""}
    return found if len(guests) <= 1 else []


def _adopted(
    wiring: Wiring, present: Sequence[GuestDevice], live: Backends
) -> list[str]:
    """Return the loose devices of an adopted guest.

    An adopted guest's configuration still names its old bridge.
    """
    fitting = [
        name
        for name, backend in live.items()
        if backend.mac == wiring.mac
        and backend.bridge.partition(".")[0] == wiring.integration_bridge
        and (
            backend.guest.uuid == wiring.instance_id
            or backend.guest.name == wiring.instance_name
        )
    ]
    # Two NICs of one guest may have the same address, on two networks.
    names = [*fitting, *(device.name for device in present)]
    return fitting if len(set(map(xen_names.nic_key, names))) == 1 else []
