# SPDX-License-Identifier: Apache-2.0
"""A pool's records at one moment. No I/O."""

from __future__ import annotations

import collections

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.records import VIF, VM, Network


class PoolSnapshot:
    """Some of a pool's records, as they were a moment ago."""

    def __init__(self, host: str) -> None:
        self.host = host
        self.networks: dict[str, Network] = {}
        """By the name of the bridge, which is unique in a pool."""
        self.vms: dict[str, VM] = {}
        self.vifs: dict[str, VIF] = {}
        self._vms_by: dict[str, dict[str, VM]] = collections.defaultdict(dict)
        self._vifs_by: dict[str, dict[str, VIF]] = collections.defaultdict(
            dict
        )

    def add_networks(self, found: dict[str, records.Record]) -> None:
        for ref, record in found.items():
            self.networks[record["bridge"]] = Network.read(ref, record)

    def add_vms(self, found: dict[str, records.Record]) -> None:
        for ref, record in found.items():
            if ref not in self.vms and records.is_guest(record):
                vm = self.vms[ref] = VM.read(ref, record)
                for key in (vm.name, vm.uuid, vm.nova_uuid):
                    self._vms_by[key][ref] = vm

    def add_vifs(self, found: dict[str, records.Record]) -> None:
        for ref, record in found.items():
            if ref not in self.vifs:
                vif = self.vifs[ref] = VIF.read(ref, record)
                self._vifs_by[vif.vm][ref] = vif
                self._vifs_by[vif.network][ref] = vif

    def network_of(self, port_id: str) -> Network | None:
        network = self.networks.get(naming.interim_bridge_name(port_id))
        if network is None or network.port_id != port_id:
            return None
        marks.require_known_format(network.mark)
        return network

    def vifs_of(self, holder: VM | Network | None) -> list[VIF]:
        vifs = self._vifs_by[holder.ref].values() if holder else ()
        return sorted(vifs, key=lambda vif: vif.device)

    def is_elsewhere(self, vm: VM) -> bool:
        return vm.host not in (None, self.host)

    def vms_with_instance_id(self, wiring: Wiring) -> list[VM]:
        """Return every VM that has the instance's id, clones included."""
        vms = self._vms_by[wiring.instance_id].values()
        return [v for v in vms if wiring.instance_id in (v.uuid, v.nova_uuid)]

    def vms_with_instance_name(self, wiring: Wiring) -> list[VM]:
        """Return the VMs with the instance's name that nova has not tagged."""
        return [
            vm
            for name in records.vm_names(wiring)
            for vm in self._vms_by[name].values()
            if vm.name == name and not vm.nova_uuid
        ]

    def is_clone(self, vm: VM) -> bool:
        return vm.is_copy or any(
            vif.is_copy and vif.port_id for vif in self.vifs_of(vm)
        )

    def holders(self, port_id: str) -> list[tuple[VM, VIF]]:
        """Return the guests that have the port's VIF, or a copy of it."""
        network = self.networks.get(naming.interim_bridge_name(port_id))
        return [
            (self.vms[vif.vm], vif)
            for vif in self.vifs_of(network)
            if vif.vm in self.vms and marks.owner(vif.mark) == port_id
        ]

    def unmarked(self, port_id: str) -> list[tuple[VM, VIF]]:
        """Return the guests' VIFs on a port's network that name no port."""
        network = self.networks.get(naming.interim_bridge_name(port_id))
        return [
            (self.vms[vif.vm], vif)
            for vif in self.vifs_of(network)
            if vif.vm in self.vms and not vif.mark
        ]
