# SPDX-License-Identifier: Apache-2.0
"""Find a port's devices without reading every device on the host."""

from __future__ import annotations

import collections
from collections.abc import Collection

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import guests, netlink, plan, sysfs
from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.snapshot import (
    GuestDevice,
    HostSnapshot,
    Layout,
    Nic,
    Stray,
)
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.xen import names as xen_names
from os_vif_xenbridge.xen import xenstore

_NEUTRONS_BRIDGES = ("brq", "qbr")
_PREFIX = len("xbr")
_MAX_READS = 5
_DESTRUCTIVE = (plan.Action.REMOVE, plan.Action.REFUSE)

Links = dict[str, sysfs.Link]


def recorded(port_id: str) -> Wiring | None:
    # Every plug asks, so this must stay a few reads of sysfs.
    aliases = (
        sysfs.attribute(naming.device_name(prefix, port_id), "ifalias")
        for prefix in ("xbr", "xbi", "xbu", "tap")
    )
    return plan.recorded(port_id, filter(None, aliases))


def examine(wiring: Wiring) -> tuple[Links, list[plan.DeviceChange]]:
    """Return a NIC's devices and the plan for them.

    sysfs can show another process's request half done. Netlink waits for the
    request to end. So ask it and read again before a removal or a refusal.
    """
    suspected: list[plan.DeviceChange] = []
    for _ in range(_MAX_READS):
        found = KernelSnapshot.take().links_for(wiring)
        changes = plan.changes(wiring, found)
        drastic = [
            change for change in changes if change.action in _DESTRUCTIVE
        ]
        if drastic in ([], suspected):
            break
        suspected = drastic
        netlink.ifindex(drastic[0].device)
    return found, changes


class KernelSnapshot:
    """One listing of the host's devices, each read when first needed.

    Nearly every device is named after its port or is Xen's. The few others
    are read, since a caller may choose any `vif_name`.
    """

    def __init__(self, names: list[str]) -> None:
        self.names = sorted(names)
        plugged = {n[_PREFIX:] for n in names if n.startswith(("xbr", "xbi"))}
        self._named_after = collections.defaultdict(list)
        others = []
        for name in names:
            if name[_PREFIX:] in plugged:
                self._named_after[name[_PREFIX:]].append(name)
            elif not xen_names.nic_id(name):
                others.append(name)
        self._identities: dict[str, tuple[str, str]] = {}
        self._others_by_owner = self._by_owner(others)

    @classmethod
    def take(cls) -> KernelSnapshot:
        return cls(sysfs.names())

    def marks(self) -> dict[str, str]:
        aliases = ((name, self._identity(name)[0]) for name in self.names)
        return {name: alias for name, alias in aliases if marks.owner(alias)}

    def owned(self, port_id: str) -> Links:
        """Return the devices that have the port's mark or derived MAC."""
        links = _read(self._candidates(port_id))
        return {k: v for k, v in links.items() if plan.owns(port_id, v)}

    def links_for(self, wiring: Wiring) -> Links:
        """Return the port's devices, and any that have a name it needs."""
        names = [device.name for device in plan.devices(wiring)]
        if shared := plan.shared_bridge(wiring):
            names.append(shared)
        return _read(names + self._candidates(wiring.port_id, known=names))

    def describe(self, host: HostSnapshot, deadline: Deadline) -> None:
        """Add the guests' devices, with their owners from xenstore."""
        nics = host.nics.values()
        for nic in nics:
            _describe(nic)
        loose = guests.without_master(
            name for name in self.names if name not in host.ovs_ports
        )
        if host.integration_bridge is not None:
            host.strays += self._on_neutrons_bridges()
        seen = [d for nic in nics for d in (*nic.devices, *nic.elsewhere)]
        seen += (d for stray in host.strays for d in stray.guest_devices)
        backends = xenstore.backends(
            [*loose, *(device.name for device in seen)], deadline
        )
        for nic in nics:
            guests.identify(nic, loose, backends)
        for stray in host.strays:
            _name_guest(stray, backends)
        placed = {device.name for nic in nics for device in nic.unbridged}
        placed.update(d for d, b in backends.items() if b.is_preserved)
        host.unbridged = [name for name in loose if name not in placed]

    def _on_neutrons_bridges(self) -> list[Stray]:
        by_nic = collections.defaultdict(list)
        for name in filter(xen_names.nic_id, self.names):
            bridge = sysfs.bridge_of(name)
            if bridge.startswith(_NEUTRONS_BRIDGES):
                by_nic[bridge, xen_names.nic_id(name)].append(name)
        return [
            Stray(
                layout=Layout.LINUX_BRIDGE,
                devices=names,
                bridge=bridge,
                guest_devices=[GuestDevice(name, None) for name in names],
            )
            for (bridge, _), names in by_nic.items()
        ]

    def _candidates(
        self, port_id: str, known: Collection[str] = ()
    ) -> list[str]:
        names = [
            *self._named_after.get(naming.device_name("", port_id), ()),
            *self._others_by_owner.get(port_id, ()),
            *self._others_by_owner.get(None, ()),
        ]
        return [
            name
            for name in names
            if name not in known
            and plan.is_ours(port_id, name, *self._identity(name))
        ]

    def _by_owner(self, names: list[str]) -> dict[str | None, list[str]]:
        """Group devices by their marks. None holds possible derived MACs."""
        by_owner = collections.defaultdict(list)
        for name in names:
            mark, address = self._identity(name)
            owner = marks.owner(mark)
            if owner or _may_have_derived_mac(name, address):
                by_owner[owner].append(name)
        return by_owner

    def _identity(self, name: str) -> tuple[str, str]:
        if name not in self._identities:
            self._identities[name] = (
                sysfs.attribute(name, "ifalias") or "",
                sysfs.attribute(name, "address") or "",
            )
        return self._identities[name]


def _describe(nic: Nic) -> None:
    wiring = nic.wiring
    if wiring.kind is Kind.OVS:
        nic.absent = [
            n for n in nic.device_names if not guests.exists(wiring, n)
        ]
        nic.devices = [d for d in nic.devices if d.name not in nic.absent]
    else:
        nic.devices = guests.on_linux_bridge(wiring)
    nic.elsewhere = [d for d in nic.elsewhere if sysfs.ifindex(d.name)]
    if not nic.plugged_at:
        names = (wiring.interim_bridge, wiring.inner_end)
        nic.plugged_at = max(map(sysfs.first_seen, names))


def _name_guest(stray: Stray, backends: guests.Backends) -> None:
    stray.guest_devices = [
        guests.named(device, backends) for device in stray.guest_devices
    ]
    for device in stray.guest_devices[:1]:
        stray.mac = stray.mac or device.mac
        stray.instance_id = stray.instance_id or device.instance_id
        stray.instance_name = device.instance_name or stray.instance_name


def _may_have_derived_mac(name: str, address: str) -> bool:
    """Return False for most foreign devices, without computing a hash.

    libvirt's taps also begin with fe, but ours are never up with ARP on.
    """
    if not address.startswith("fe:"):
        return False
    flags = int(sysfs.attribute(name, "flags") or "0", 0)
    return flags & (sysfs.IFF_UP | sysfs.IFF_NOARP) != sysfs.IFF_UP


def _read(names: list[str]) -> Links:
    return {name: link for name in names if (link := sysfs.link(name))}
