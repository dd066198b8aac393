# SPDX-License-Identifier: Apache-2.0
"""Find a port's devices without reading every device on the host."""

from __future__ import annotations

import collections
from collections.abc import Collection
import functools

from os_vif_xenbridge.linux import netlink, plan, sysfs
from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xen import names as xen_names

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
        found = KernelSnapshot().links_for(wiring)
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
    """The host's devices. They are listed, and read, when first needed.

    Nearly every device is named after its port or is Xen's. The few others
    are read, since a caller may choose any `vif_name`.
    """

    def __init__(self) -> None:
        self._identities: dict[str, tuple[str, str]] = {}

    @functools.cached_property
    def inodes(self) -> dict[str, int]:
        return sysfs.inodes()

    @property
    def names(self) -> list[str]:
        return sorted(self.inodes)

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

    def _candidates(
        self, port_id: str, known: Collection[str] = ()
    ) -> list[str]:
        named_after, by_owner = self._groups
        names = [
            *named_after.get(naming.device_name("", port_id), ()),
            *by_owner.get(port_id, ()),
            *by_owner.get(None, ()),
        ]
        return [
            name
            for name in names
            if name not in known
            and plan.is_ours(port_id, name, *self._identity(name))
        ]

    @functools.cached_property
    def _groups(
        self,
    ) -> tuple[dict[str, list[str]], dict[str | None, list[str]]]:
        """Group devices by the port in their name, or else by their mark."""
        names = self.inodes
        plugged = {n[_PREFIX:] for n in names if n.startswith(("xbr", "xbi"))}
        named_after = collections.defaultdict(list)
        others = []
        for name in names:
            if name[_PREFIX:] in plugged:
                named_after[name[_PREFIX:]].append(name)
            elif not xen_names.nic_id(name):
                others.append(name)
        return named_after, self._by_owner(others)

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
