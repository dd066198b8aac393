# SPDX-License-Identifier: Apache-2.0
"""Fetch the records for one port, or for the whole pool."""

from __future__ import annotations

from collections.abc import Callable, Iterable
import dataclasses
import re
from typing import Any

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.client import session
from os_vif_xenbridge.xapi.snapshot import PoolSnapshot

XapiCall = Callable[..., Any]
"""Takes a method's name and its arguments, and ends by a deadline."""

# A query has no way to escape a quote, nor XML to carry the others.
_UNQUOTABLE = re.compile(r'["\\\x00-\x1f\ufffe\uffff]')
_GUESTS = " and ".join(f'field "{f}" = "false"' for f in records.NOT_A_GUEST)


@dataclasses.dataclass(frozen=True)
class Reader:
    call: XapiCall
    host: str

    def pool(self) -> PoolSnapshot:
        snapshot = PoolSnapshot(self.host)
        snapshot.add_vms(self._where("VM", _GUESTS))
        snapshot.add_vifs(self.call("VIF.get_all_records"))
        snapshot.add_networks(self.call("network.get_all_records"))
        return snapshot

    def network(self, port_id: str) -> PoolSnapshot:
        """Fetch a port's network and the VIFs on it."""
        snapshot = PoolSnapshot(self.host)
        bridge = naming.interim_bridge_name(port_id)
        snapshot.add_networks(self._where("network", _any("bridge", [bridge])))
        if network := snapshot.networks.get(bridge):
            snapshot.add_vifs(
                self._where("VIF", _any("network", [network.ref]))
            )
        return snapshot

    def port(self, port_id: str) -> PoolSnapshot:
        """Fetch a port's network, the VIFs on it, and their VMs."""
        snapshot = self.network(port_id)
        for ref in {vif.vm for vif in snapshot.vifs.values()}:
            with session.ignoring("HANDLE_INVALID"):
                snapshot.add_vms({ref: self.call("VM.get_record", ref)})
        return snapshot

    def instance(self, wiring: Wiring) -> PoolSnapshot:
        """Fetch all that `port` does, and the instance's VMs and VIFs."""
        snapshot = self.port(wiring.port_id)
        names = [
            n for n in records.vm_names(wiring) if not _UNQUOTABLE.search(n)
        ]
        terms = [
            _any("uuid", [wiring.instance_id]),
            _any("name__label", names),
        ]
        snapshot.add_vms(self._guests_where(" or ".join(terms)))
        if not _is_settled(snapshot, wiring):
            snapshot.add_vms(self._search(snapshot, wiring))
        if vms := snapshot.vms_with_instance_id(
            wiring
        ) + snapshot.vms_with_instance_name(wiring):
            refs = {vm.ref for vm in vms}
            snapshot.add_vifs(self._where("VIF", _any("VM", refs)))
        return snapshot

    def _search(
        self, snapshot: PoolSnapshot, wiring: Wiring
    ) -> dict[str, records.Record]:
        """Fetch the guests whose nova_uuid matters, which no query can match.

        Guests on other members get no VIF from here. They matter only if a VM
        here has the instance's name.
        """
        if snapshot.vms_with_instance_name(wiring):
            return self._where("VM", _GUESTS)
        hosts = [self.host, records.NULL]
        return self._guests_where(_any("resident_on", hosts))

    def _guests_where(self, condition: str) -> dict[str, records.Record]:
        return self._where("VM", f"({condition}) and {_GUESTS}")

    def _where(self, table: str, query: str) -> dict[str, records.Record]:
        return dict(self.call(f"{table}.get_all_records_where", query))


def _is_settled(snapshot: PoolSnapshot, wiring: Wiring) -> bool:
    """Return True if the snapshot has the instance's own VM."""
    plugged_by_name = (
        vm.name == wiring.instance_name
        and vif.mark.startswith(marks.brief(wiring))
        for vm in snapshot.vms_with_instance_name(wiring)
        for vif in snapshot.vifs_of(vm)
    )
    return any(plugged_by_name) or any(
        vm.name == wiring.instance_name
        or not (
            vm.name.endswith((records.RESCUE, records.BEFORE_RESIZE))
            or snapshot.is_clone(vm)
        )
        for vm in snapshot.vms_with_instance_id(wiring)
    )


def _any(field: str, values: Iterable[str]) -> str:
    terms = (f'field "{field}" = "{value}"' for value in values)
    return " or ".join(terms) or "false"
