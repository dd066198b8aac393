# SPDX-License-Identifier: Apache-2.0
"""Look up a pool's guests, with no wiring to start from."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.xapi.client.reader import Reader


class PoolGuest(NamedTuple):
    instance_id: str
    name: str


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
        if len(claims) != 1:
            return None
        ((vm, instance_id),) = claims
        return PoolGuest(instance_id, vm.name)

    def guest_called(self, name: str) -> PoolGuest | None:
        vms = self._reader.named(name)
        if len(vms) != 1:
            return None
        # A clone's nova_uuid is that of its original.
        return PoolGuest(vms[0].uuid, vms[0].name)

    def unused_networks(self) -> dict[str, float]:
        """Return when each network of ours that has no VIF was made."""
        return {
            network.port_id: network.made_by
            for network in self._reader.unmanaged_networks()
            if network.port_id and not network.has_vifs
        }
