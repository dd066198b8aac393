# SPDX-License-Identifier: Apache-2.0
"""Look up a pool's guests and members, with no wiring to start from."""

from __future__ import annotations

import dataclasses

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.pool import PoolGuest
from os_vif_xenbridge.xapi.client.reader import Reader
from os_vif_xenbridge.xapi.records import VM


@dataclasses.dataclass(frozen=True)
class Directory:
    _reader: Reader

    def guest_of(self, port_id: str) -> PoolGuest | None:
        """Return the VM that has the port's VIF. None if that is in doubt."""
        holders = [
            (vm, vif)
            for vm, vif in self._reader.port(port_id).holders(port_id)
            if not vif.is_copy
        ]
        turn = max((vif.turn for _, vif in holders), default=0)
        claims = [
            (vm, instance_id)
            for vm, vif in holders
            if vif.turn == turn and (instance_id := marks.instance(vif.mark))
        ]
        # A restored backup has the same VIF, and another UUID.
        claims = [(vm, id_) for vm, id_ in claims if vm.uuid == id_] or claims
        return self._guest(*claims[0]) if len(claims) == 1 else None

    def guest_called(self, name: str) -> PoolGuest | None:
        vms = self._reader.named(name)
        if len(vms) != 1:
            return None
        # A clone's nova_uuid is that of its original.
        return self._guest(vms[0], vms[0].uuid)

    def has_member(self, name: str) -> bool:
        return bool(self._reader.call("host.get_by_name_label", name))

    def unused_networks(self) -> dict[str, float]:
        """Return when each network of ours that has no VIF was made."""
        return {
            network.port_id: network.made_by
            for network in self._reader.unmanaged_networks()
            if network.port_id and not network.has_vifs
        }

    def _guest(self, vm: VM, instance_id: str) -> PoolGuest:
        is_here = vm.host == self._reader.host
        return PoolGuest(
            instance_id, vm.name, is_here, bool(vm.host) and not is_here
        )
