# SPDX-License-Identifier: Apache-2.0
"""Find the devices that may be a port's, without reading every device."""

from __future__ import annotations

import threading

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import guests
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.xen import guest_config, xenbus, xenstore


class DeviceIndex:
    """Remembers each device's configured bridge and MAC address.

    Neither changes while the device exists.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._configured: dict[tuple[str, int], tuple[str, ...]] = {}
        """By the device's name and inode, since names are used again."""

    def candidates(
        self,
        port_id: str,
        mac: str,
        inodes: dict[str, int],
        deadline: Deadline,
    ) -> list[str]:
        """Return the devices that name the port, or have its address."""
        nova_name = naming.guest_device_name(port_id)
        found = {nova_name, f"{nova_name}-emu"}
        if xenbus.is_available():
            wanted = {naming.interim_bridge_name(port_id), mac}
            found.update(
                name
                for (name, _), values in self._current(
                    inodes, deadline
                ).items()
                if not wanted.isdisjoint(values)
            )
        return sorted(found)

    def _current(
        self, inodes: dict[str, int], deadline: Deadline
    ) -> dict[tuple[str, int], tuple[str, ...]]:
        with self._lock:
            known, listed = self._configured, inodes.items()
            if changed := known.keys() ^ listed:
                new = _read(changed - known.keys(), deadline)
                self._configured = known = known | new
                for key in changed - listed:
                    del known[key]
            return self._configured


def _read(
    devices: set[tuple[str, int]], deadline: Deadline
) -> dict[tuple[str, int], tuple[str, ...]]:
    """Leave out Xen's devices that xenstore does not know yet."""
    of_xen = {name for name, _ in devices if guests.is_xen_device(name)}
    found = {
        name: (guest_config.interim_bridge_for(backend.bridge), backend.mac)
        for name, backend in xenstore.backends(of_xen, deadline).items()
    }
    return {
        (name, inode): found.get(name, ())
        for name, inode in devices
        if name in found or name not in of_xen
    }
