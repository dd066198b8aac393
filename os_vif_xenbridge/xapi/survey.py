# SPDX-License-Identifier: Apache-2.0
"""Fetch the records that bear on one port, or on the whole pool."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
import dataclasses
from typing import Any

from os_vif_xenbridge import marks, wiring
from os_vif_xenbridge.xapi import client, records
from os_vif_xenbridge.xapi.records import VIF, VM, Network

Call = Callable[..., Any]
"""Takes a method's name and its arguments, and ends by a deadline."""

_GUESTS = " and ".join(f'field "{f}" = "false"' for f in records.NOT_A_GUEST)


class Survey:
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
                self._vms_by[vm.name][ref] = vm
                self._vms_by[vm.instance_id][ref] = vm

    def add_vifs(self, found: dict[str, records.Record]) -> None:
        for ref, record in found.items():
            if ref not in self.vifs:
                vif = self.vifs[ref] = VIF.read(ref, record)
                self._vifs_by[vif.vm][ref] = vif
                self._vifs_by[vif.network][ref] = vif

    def vifs_of(self, holder: VM | Network | None) -> list[VIF]:
        vifs = self._vifs_by[holder.ref].values() if holder else ()
        return sorted(vifs, key=lambda vif: vif.device)

    def is_elsewhere(self, vm: VM) -> bool:
        return vm.host not in (None, self.host)

    def bearers(self, nic: wiring.Wiring) -> list[VM]:
        """Return the VMs that bear the instance's id, twins and all."""
        vms = self._vms_by[nic.instance_id].values()
        return [vm for vm in vms if vm.instance_id == nic.instance_id]

    def namesakes(self, nic: wiring.Wiring) -> list[VM]:
        """Return the VMs with the instance's name that nova has not tagged."""
        return [
            vm
            for name in _names(nic)
            for vm in self._vms_by[name].values()
            if vm.name == name and not vm.nova_uuid
        ]

    def is_clone(self, vm: VM) -> bool:
        return any(vif.is_copy and vif.port_id for vif in self.vifs_of(vm))


@dataclasses.dataclass(frozen=True)
class Surveyor:
    call: Call
    host: str

    def pool(self) -> Survey:
        survey = Survey(self.host)
        survey.add_vms(self._where("VM", _GUESTS))
        survey.add_vifs(self.call("VIF.get_all_records"))
        survey.add_networks(self.call("network.get_all_records"))
        return survey

    def network(self, port_id: str) -> Survey:
        """Fetch a port's network and the VIFs on it."""
        survey = Survey(self.host)
        bridge = wiring.interim_bridge_name(port_id)
        survey.add_networks(self._where("network", _any("bridge", [bridge])))
        if network := survey.networks.get(bridge):
            survey.add_vifs(self._where("VIF", _any("network", [network.ref])))
        return survey

    def port(self, port_id: str) -> Survey:
        """Fetch a port's network, the VIFs on it, and their VMs."""
        survey = self.network(port_id)
        for ref in {vif.vm for vif in survey.vifs.values()}:
            with client.tolerating("HANDLE_INVALID"):
                survey.add_vms({ref: self.call("VM.get_record", ref)})
        return survey

    def nic(self, nic: wiring.Wiring) -> Survey:
        """Fetch all that `port` does, and the instance's VMs and VIFs."""
        survey = self.port(nic.port_id)
        # A query has no way to escape a quote.
        names = [n for n in _names(nic) if not {'"', "\\"} & set(n)]
        terms = [_any("uuid", [nic.instance_id]), _any("name__label", names)]
        survey.add_vms(self._guests_where(" or ".join(terms)))
        if not _is_settled(survey, nic):
            survey.add_vms(self._search(survey, nic))
        if vms := survey.bearers(nic) + survey.namesakes(nic):
            refs = {vm.ref for vm in vms}
            survey.add_vifs(self._where("VIF", _any("VM", refs)))
        return survey

    def _search(
        self, survey: Survey, nic: wiring.Wiring
    ) -> dict[str, records.Record]:
        """Fetch the guests whose nova_uuid matters, since no query sees it.

        Those on other members matter only if they outrank a namesake:
        found or not, they get no VIF from here.
        """
        if survey.namesakes(nic):
            return self._where("VM", _GUESTS)
        hosts = [self.host, records.NULL]
        return self._guests_where(_any("resident_on", hosts))

    def _guests_where(self, condition: str) -> dict[str, records.Record]:
        return self._where("VM", f"({condition}) and {_GUESTS}")

    def _where(self, table: str, query: str) -> dict[str, records.Record]:
        return dict(self.call(f"{table}.get_all_records_where", query))


def _is_settled(survey: Survey, nic: wiring.Wiring) -> bool:
    """Say whether the instance's own VM is among those fetched."""
    plugged_by_name = (
        vm.name == nic.instance_name and vif.mark.startswith(marks.brief(nic))
        for vm in survey.namesakes(nic)
        for vif in survey.vifs_of(vm)
    )
    return any(plugged_by_name) or any(
        vm.name == nic.instance_name
        or not (
            vm.name.endswith((records.RESCUE, records.BEFORE_RESIZE))
            or survey.is_clone(vm)
        )
        for vm in survey.bearers(nic)
    )


def _names(nic: wiring.Wiring) -> list[str]:
    name = nic.instance_name
    return [name, name + records.RESCUE] if name else []


def _any(field: str, values: Iterable[str]) -> str:
    terms = (f'field "{field}" = "{value}"' for value in values)
    return " or ".join(terms) or "false"
