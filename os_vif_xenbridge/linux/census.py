# SPDX-License-Identifier: Apache-2.0
"""Find a port's devices without reading every device on the host."""

from __future__ import annotations

import collections
from collections.abc import Collection

from os_vif_xenbridge import marks, wiring
from os_vif_xenbridge.linux import netlink, plan, sysfs

_PREFIX = len("xbr")
_MOST_LOOKS = 5
_GRAVE = (plan.Fix.REMOVE, plan.Fix.REFUSE)

Found = dict[str, sysfs.Link]


def examine(nic: wiring.Wiring) -> tuple[Found, list[plan.Fault]]:
    """Return a NIC's devices and their faults, with the grave ones certain.

    sysfs can show another process's request half carried out. netlink waits
    for that to end, so ask it and look again before removing or refusing.
    """
    suspected: list[plan.Fault] = []
    for _ in range(_MOST_LOOKS):
        found = Census.take().survey(nic)
        faults = plan.compare(nic, found)
        grave = [fault for fault in faults if fault.fix in _GRAVE]
        if grave in ([], suspected):
            break
        suspected = grave
        netlink.ifindex(grave[0].device)
    return found, faults


class Census:
    """One listing of the host's devices, good for many ports.

    Nearly every device is named after its port or is Xen's. The few others
    are read, since a caller may choose any `vif_name`.
    """

    def __init__(self, names: list[str]) -> None:
        plugged = {n[_PREFIX:] for n in names if n.startswith(("xbr", "xbi"))}
        self._named_after = collections.defaultdict(list)
        others = []
        for name in names:
            if name[_PREFIX:] in plugged:
                self._named_after[name[_PREFIX:]].append(name)
            elif not wiring.xen_nic(name):
                others.append(name)
        self._identities: dict[str, tuple[str, str]] = {}
        self._others_by_owner = self._by_owner(others)

    @classmethod
    def take(cls) -> Census:
        return cls(sysfs.names())

    def owned(self, port_id: str) -> Found:
        """Return the devices that bear the port's mark or birthmark."""
        links = _read(self._candidates(port_id))
        return {k: v for k, v in links.items() if plan.owns(port_id, v)}

    def survey(self, nic: wiring.Wiring) -> Found:
        """Return the port's devices, and any that have a name it needs."""
        names = [device.name for device in plan.devices(nic)]
        if shared := plan.shared_bridge(nic):
            names.append(shared)
        return _read(names + self._candidates(nic.port_id, known=names))

    def _candidates(
        self, port_id: str, known: Collection[str] = ()
    ) -> list[str]:
        names = [
            *self._named_after.get(wiring.device_name("", port_id), ()),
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
        """Under None are those that only a birthmark could show as ours."""
        by_owner = collections.defaultdict(list)
        for name in names:
            mark, address = self._identity(name)
            owner = marks.owner(mark)
            if owner or _may_have_birthmark(name, address):
                by_owner[owner].append(name)
        return by_owner

    def _identity(self, name: str) -> tuple[str, str]:
        if name not in self._identities:
            self._identities[name] = (
                sysfs.attribute(name, "ifalias") or "",
                sysfs.attribute(name, "address") or "",
            )
        return self._identities[name]


def _may_have_birthmark(name: str, address: str) -> bool:
    """Rule out most strangers, so as not to hash each for every port.

    libvirt's taps begin with fe too, but ours are never up with ARP on.
    """
    if not address.startswith("fe:"):
        return False
    flags = int(sysfs.attribute(name, "flags") or "0", 0)
    return flags & (sysfs.IFF_UP | sysfs.IFF_NOARP) != sysfs.IFF_UP


def _read(names: list[str]) -> Found:
    return {name: link for name in names if (link := sysfs.link(name))}
