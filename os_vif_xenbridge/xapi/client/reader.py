# SPDX-License-Identifier: Apache-2.0
"""Fetch the records for some ports, and not those of the whole pool."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
import dataclasses
import re
from typing import Any

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.snapshot import PoolSnapshot

XapiCall = Callable[..., Any]
"""Takes a method's name and its arguments, and ends by a deadline."""

# A query has no way to escape a quote.
_UNQUOTABLE = re.compile(r'["\\]')
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ufffe\uffff]")
# Keeps a query short, and its reply far below the transport's limit.
_PORTS_IN_A_QUERY = 50
_GUESTS = " and ".join(f'field "{f}" = "false"' for f in records.NOT_A_GUEST)


@dataclasses.dataclass(frozen=True)
class Reader:
    call: XapiCall
    host: str

    def network(self, port_id: str) -> PoolSnapshot:
        """Fetch a port's network and the VIFs on it."""
        snapshot = PoolSnapshot(self.host)
        self._add_networks(snapshot, [port_id])
        return snapshot

    def port(self, port_id: str) -> PoolSnapshot:
        """Fetch a port's network, the VIFs on it, and their VMs."""
        snapshot = PoolSnapshot(self.host)
        if holders := self._add_networks(snapshot, [port_id]):
            snapshot.add_vms(self._guests_where(_any("_ref", holders)))
        return snapshot

    def instance(self, wiring: Wiring) -> PoolSnapshot:
        """Fetch all that `port` does, and the instance's VMs and VIFs."""
        snapshot = PoolSnapshot(self.host)
        self.add_instances(snapshot, [wiring])
        if _has_only_a_nova_uuid(snapshot, wiring):
            # The one search that grows with the pool. A name avoids it.
            halted = self._guests_where(_any("resident_on", [records.NULL]))
            snapshot.add_vms(halted)
            vms = snapshot.vms_with_instance_id(wiring)
            self._add_vifs_of(snapshot, [vm.ref for vm in vms])
        return snapshot

    def add_instances(
        self, snapshot: PoolSnapshot, wirings: Sequence[Wiring]
    ) -> None:
        batches = [
            wirings[start : start + _PORTS_IN_A_QUERY]
            for start in range(0, len(wirings), _PORTS_IN_A_QUERY)
        ]
        for batch in batches:
            holders = self._add_networks(snapshot, [w.port_id for w in batch])
            snapshot.add_vms(self._guests_of(batch, holders))
        if not all(_is_settled(snapshot, wiring) for wiring in wirings):
            # No query can match a nova_uuid. A renamed VM is found only if
            # it runs here, or has the port's VIF.
            snapshot.add_vms(
                self._guests_where(_any("resident_on", [self.host]))
            )
        for batch in batches:
            self._add_vifs_of(
                snapshot,
                {
                    vm.ref
                    for wiring in batch
                    for vm in snapshot.vms_with_instance_id(wiring)
                    + snapshot.vms_with_instance_name(wiring)
                },
            )

    def add_domains(self, snapshot: PoolSnapshot, domids: set[str]) -> None:
        """Fetch the VMs that run here with these ids, and their VIFs."""
        if domids:
            here = _any("resident_on", [self.host])
            found = self._guests_where(f"({_any('domid', domids)}) and {here}")
            snapshot.add_vms(found)
            self._add_vifs_of(snapshot, found)

    def marked_vifs_here(self) -> list[tuple[records.VM, records.VIF, str]]:
        """Fetch this member's VIFs that have our mark, with their bridges."""
        snapshot = PoolSnapshot(self.host)
        snapshot.add_vms(self._guests_where(_any("resident_on", [self.host])))
        self._add_vifs_of(snapshot, snapshot.vms)
        vifs = [vif for vif in snapshot.vifs.values() if vif.mark]
        refs = _any("_ref", {vif.network for vif in vifs})
        networks = self._where("network", refs)
        return [
            (snapshot.vms[vif.vm], vif, networks[vif.network]["bridge"])
            for vif in vifs
            if vif.network in networks
        ]

    def named(self, name: str) -> list[records.VM]:
        if _NOT_IN_XML.search(name):
            return []
        refs = self.call("VM.get_by_name_label", name)
        found = self._guests_where(_any("_ref", refs))
        return [records.VM.read(*each) for each in found.items()]

    def unmanaged_networks(self) -> list[records.Network]:
        """Fetch the networks that may be ours, of all members' ports."""
        found = self._where("network", _any("managed", ["false"]))
        return [records.Network.read(*each) for each in found.items()]

    def _add_networks(
        self, snapshot: PoolSnapshot, port_ids: Iterable[str]
    ) -> set[str]:
        """Add the networks and their VIFs. Return the VMs of those."""
        bridges = map(naming.interim_bridge_name, port_ids)
        networks = self._where("network", _any("bridge", bridges))
        snapshot.add_networks(networks)
        if not networks:
            return set()
        vifs = self._where("VIF", _any("network", networks))
        snapshot.add_vifs(vifs)
        return {vif["VM"] for vif in vifs.values()}

    def _guests_of(
        self, wirings: Sequence[Wiring], holders: set[str]
    ) -> dict[str, records.Record]:
        """Fetch the holders, and the VMs with an instance's UUID or name."""
        names = {
            name
            for wiring in wirings
            for name in records.vm_names(wiring)
            if not _NOT_IN_XML.search(name)
        }
        unquotable = set(filter(_UNQUOTABLE.search, names))
        refs = holders.union(
            *(self.call("VM.get_by_name_label", name) for name in unquotable)
        )
        terms = (
            _any("_ref", refs),
            _any("uuid", {wiring.instance_id for wiring in wirings}),
            _any("name__label", names - unquotable),
        )
        return self._guests_where(" or ".join(terms))

    def _add_vifs_of(
        self, snapshot: PoolSnapshot, vms: Collection[str]
    ) -> None:
        if vms:
            snapshot.add_vifs(self._where("VIF", _any("VM", vms)))

    def _guests_where(self, condition: str) -> dict[str, records.Record]:
        return self._where("VM", f"({condition}) and {_GUESTS}")

    def _where(self, table: str, query: str) -> dict[str, records.Record]:
        return dict(self.call(f"{table}.get_all_records_where", query))


def _has_only_a_nova_uuid(snapshot: PoolSnapshot, wiring: Wiring) -> bool:
    """Return True if nothing else can lead to the instance's VM."""
    return not (
        wiring.instance_name
        # That stands for an instance that is not known yet.
        or wiring.instance_id == wiring.port_id
        or _is_settled(snapshot, wiring)
    )


def _is_settled(snapshot: PoolSnapshot, wiring: Wiring) -> bool:
    """Return True if the snapshot has the instance's own VM."""
    plugged_by_name = (
        vm.name == wiring.instance_name
        and vif.mark.startswith(marks.brief(wiring))
        for vm in snapshot.vms_with_instance_name(wiring)
        for vif in snapshot.vifs_of(vm)
    )
    return any(plugged_by_name) or any(
        vm.uuid == wiring.instance_id
        or not (
            vm.name.endswith((records.RESCUE, records.BEFORE_RESIZE))
            or snapshot.is_clone(vm)
        )
        for vm in snapshot.vms_with_instance_id(wiring)
    )


def _any(field: str, values: Iterable[str]) -> str:
    terms = (f'field "{field}" = "{value}"' for value in values)
    return " or ".join(terms) or "false"
