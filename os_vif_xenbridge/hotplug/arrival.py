# SPDX-License-Identifier: Apache-2.0
"""The wiring that a starting guest needs, given what its port has."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge import differences, exceptions, xenstore
from os_vif_xenbridge.guest_config import BridgeKey
from os_vif_xenbridge.snapshot import Nic
from os_vif_xenbridge.wiring import Kind, Wiring


@dataclasses.dataclass(frozen=True)
class Arrival:
    """A NIC for which Xen has just made a device."""

    key: BridgeKey
    mac: str
    guest: xenstore.Guest

    @classmethod
    def read(cls, backend: str) -> Arrival:
        key = BridgeKey.parse(xenstore.require(f"{backend}/bridge"))
        if key.mtu is None and (xls := xenstore.read(f"{backend}/mtu")):
            key = dataclasses.replace(key, mtu=int(xls))
        mac = xenstore.require(f"{backend}/mac").lower()
        return cls(key, mac, xenstore.guest_of(backend))

    def wiring_on(self, plugged: Nic) -> Wiring:
        """Return the port's wiring, changed as the configuration asks."""
        wiring, key = plugged.wiring, self.key
        self._require_same_port(wiring)
        self._require_free(plugged)
        wiring = dataclasses.replace(
            wiring,
            mtu=wiring.mtu if key.mtu is None else key.mtu,
            integration_bridge=key.bridge or wiring.integration_bridge,
            linux_bridge=key.linux_bridge or wiring.linux_bridge,
        )
        # A guest with no uuid= has a new one at each start. The mark keeps
        # the first, so that the next start has nothing to write.
        uuid, name = self.guest.uuid, self.guest.name
        is_known = uuid == wiring.instance_id or name == wiring.instance_name
        if is_known or plugged.devices:
            return wiring
        return dataclasses.replace(
            wiring, instance_id=uuid, instance_name=name
        )

    def _require_same_port(self, wiring: Wiring) -> None:
        # Xen makes an address up if it is given none, and neutron's port
        # security would drop every frame from that.
        if self.mac != wiring.mac:
            raise exceptions.ConflictError(
                f"port {wiring.port_id} has MAC address {wiring.mac}, but the "
                f"guest's NIC has {self.mac}: correct the guest, or if the "
                "port has changed, run 'xenbridge plug' for it"
            )
        if (self.key.bridge and not wiring.needs_ovs) or (
            self.key.linux_bridge and wiring.kind is Kind.OVS
        ):
            raise exceptions.ConflictError(
                f"port {wiring.port_id} is plugged as {wiring.kind.value}, "
                f"which bridge {self.key} does not fit: correct the guest, or "
                "unplug the port"
            )

    def _require_free(self, plugged: Nic) -> None:
        wanted = dataclasses.replace(
            plugged.wiring, instance_id=self.guest.uuid
        )
        for device in plugged.device_names:
            holder = xenstore.guest_using(device)
            if holder and holder.uuid != self.guest.uuid:
                raise differences.of_another_instance(
                    wanted, f"{holder.uuid} ({holder.name})", [device]
                ).as_error()
