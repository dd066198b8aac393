# SPDX-License-Identifier: Apache-2.0
"""The wiring that a starting guest needs, given what its port has."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import differences
from os_vif_xenbridge.model.snapshot import GuestDevice, Nic
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xen import xenstore
from os_vif_xenbridge.xen.guest_config import BridgeKey


@dataclasses.dataclass(frozen=True)
class Arrival:
    """A NIC for which Xen has just made a device."""

    key: BridgeKey
    mac: str
    guest: xenstore.Guest
    backend: str
    is_incoming: bool = False

    @classmethod
    def read(cls, path: str, deadline: Deadline) -> Arrival:
        backend = xenstore.backend_at(path, deadline)
        key = BridgeKey.parse(backend.bridge)
        if key.mtu is None and (xls := xenstore.read(f"{path}/mtu", deadline)):
            key = dataclasses.replace(key, mtu=int(xls))
        return cls(key, backend.mac, backend.guest, path, backend.is_incoming)

    def device(self, name: str) -> GuestDevice:
        return GuestDevice(
            name,
            None,
            instance_name=self.guest.name,
            mac=self.mac,
            domain_uuid=self.guest.uuid,
            backend=self.backend,
        )

    def fits(self, wiring: Wiring) -> bool:
        """Return True if the guest's configuration asks for this wiring."""
        key = self.key
        return (
            self.mac == wiring.mac
            and key.mtu in (None, wiring.mtu)
            and key.bridge in (None, wiring.integration_bridge)
            and key.linux_bridge in (None, wiring.linux_bridge)
        )

    def as_owner(self, plugged: Nic, wiring: Wiring) -> Wiring:
        """Return the wiring, with this guest in its mark."""
        uuid, name = self.guest.uuid, self.guest.name
        # A guest with no uuid= has a new one at each start. The mark keeps
        # the first, so that the next start has nothing to write.
        if name == wiring.instance_name or plugged.devices:
            return wiring
        return dataclasses.replace(
            wiring, instance_id=uuid, instance_name=name
        )

    def require_mac(self, mac: str, is_from_neutron: bool) -> None:
        """Raise if the guest's NIC has another MAC address than the port.

        Neutron's port security would drop every frame from another one.
        """
        if self.mac == mac:
            return
        port_id = self.key.port_id
        remedy = f"give the guest mac={mac}"
        if not is_from_neutron:
            remedy += (
                ", or if neutron has the guest's address, run 'xenbridge plug "
                f"--port {port_id} --mac {self.mac}'"
            )
        raise exceptions.ConflictError(
            f"port {port_id} has MAC address {mac}, but the guest's NIC has "
            f"{self.mac}: {remedy}"
        )

    def require_free(self, plugged: Nic, deadline: Deadline) -> None:
        """Refuse a port that another guest uses, on whichever bridge."""
        wanted = dataclasses.replace(
            plugged.wiring, instance_id=self.guest.uuid
        )
        for device in (*plugged.all_devices, *plugged.elsewhere):
            # A device can outlive its domain's keys for a moment.
            path = device.backend or xenstore.backend_path(device.name)
            backend = xenstore.find_backend(path, deadline) if path else None
            if backend is None or backend.is_preserved:
                continue
            if (holder := backend.guest).uuid != self.guest.uuid:
                raise differences.other_instance(
                    wanted, f"{holder.uuid} ({holder.name})", [device.name]
                ).as_error()
