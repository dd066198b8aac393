# SPDX-License-Identifier: Apache-2.0
"""Wanted against found, for plug, check and dry run alike. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import dataclasses
import itertools

from os_vif_xenbridge import backend, exceptions, marks, wiring
from os_vif_xenbridge.xapi import instances, records
from os_vif_xenbridge.xapi.changes import Changes
from os_vif_xenbridge.xapi.records import VIF, VM, Network
from os_vif_xenbridge.xapi.survey import Survey


@dataclasses.dataclass(frozen=True)
class Finding:
    difference: backend.Difference
    mend: Callable[[Changes], None] | None = None
    """None if only a person can. Counts on the mends before it."""


def _mendable(
    subject: str,
    wanted: str,
    found: str,
    mend: Callable[[Changes], None],
    harmless: bool = False,
) -> Finding:
    difference = backend.Difference(subject, wanted, found, harmless=harmless)
    return Finding(difference, mend)


def _conflict(subject: str, wanted: str, found: str, remedy: str) -> Finding:
    return Finding(backend.Difference(subject, wanted, found, remedy))


def compare(survey: Survey, nic: wiring.Wiring) -> list[Finding]:
    return list(_Comparison(survey, nic).findings())


class _Comparison:
    def __init__(self, survey: Survey, nic: wiring.Wiring) -> None:
        self._survey = survey
        self._nic = nic
        self._network = survey.networks.get(nic.interim_bridge)
        self._subject = f"XAPI network {nic.interim_bridge}"

    def findings(self) -> Iterator[Finding]:
        own, rescue = instances.own_and_rescue(self._survey, self._nic)
        if obstacles := list(self._obstacles(own, rescue)):
            yield from obstacles
            return
        yield from self._of_network()
        for vm in instances.in_need_of_the_port(own, rescue):
            if not self._survey.is_elsewhere(vm):
                yield from self._of_vm(vm)

    def _obstacles(self, own: list[VM], rescue: list[VM]) -> Iterator[Finding]:
        for rivals in (own, rescue):
            if len(rivals) > 1:
                yield _conflict(
                    f"instance {self._nic.instance_id}",
                    "one VM",
                    " and ".join(sorted(map(str, rivals))),
                    "rename the one that is not the instance, and remove "
                    "its other-config:nova_uuid",
                )
        if self._network:
            yield from self._other_owner(self._network)
            yield from self._other_instances(own + rescue)

    def _other_owner(self, network: Network) -> Iterator[Finding]:
        wanted = f"the mark of port {self._nic.port_id}"
        if network.port_id != self._nic.port_id:
            owner = network.port_id
            yield _conflict(
                self._subject,
                wanted,
                f"that of port {owner}" if owner else "none",
                "remove that network, or use a port whose id starts otherwise",
            )
            return
        try:
            marks.require_known_format(network.mark)
        except exceptions.ConflictError:
            yield _conflict(
                self._subject,
                wanted,
                "one in a later format",
                "upgrade os-vif-xenbridge",
            )

    def _other_instances(self, vms: list[VM]) -> Iterator[Finding]:
        """Two instances with one port would share its address and network."""
        for vif in self._survey.vifs_of(self._network):
            holder = self._survey.vms.get(vif.vm)
            if (
                holder
                and holder not in vms
                and not vif.is_copy
                and marks.owner(vif.mark) == self._nic.port_id
                and not vif.mark.startswith(marks.brief(self._nic))
            ):
                yield _conflict(
                    self._subject,
                    f"a VIF of instance {self._nic.instance_id} only",
                    f"one of {holder}",
                    "unplug the port where that VM is",
                )

    def _of_network(self) -> Iterator[Finding]:
        network, mtu = self._network, self._nic.mtu
        if network is None:
            yield _mendable(
                self._subject, "a record", "none", Changes.create_network
            )
        elif network.mtu != mtu:
            yield _mendable(
                self._subject,
                f"MTU {mtu}",
                f"MTU {network.mtu}",
                lambda changes: changes.set_mtu(network),
            )

    def _of_vm(self, vm: VM) -> Iterator[Finding]:
        subject = f"VIF of {vm} for port {self._nic.port_id}"
        vifs = [v for v in self._survey.vifs_of(vm) if self._is_for_port(v)]
        fitting = [vif for vif in vifs if vif.mac == self._nic.mac]
        kept = max(fitting, key=lambda vif: vif.is_attached, default=None)
        for vif in vifs:
            if vif is not kept:
                yield self._surplus(subject, vif)
        if kept:
            yield from self._of_vif(subject, kept)
        if kept and (kept.is_attached or not vm.host):
            return
        found = "it detached" if kept else "none"
        if vm.power_state == "Paused":
            remedy = "unpause the VM and plug again"
            yield _conflict(subject, "it attached", found, remedy)
        elif kept:
            yield _mendable(
                subject, "it attached", found, lambda c: c.attach(vm, kept.ref)
            )
        else:
            device = self._device_for(vm, vifs)
            yield _mendable(
                subject, "one", found, lambda c: c.create_vif(vm, device)
            )

    def _surplus(self, subject: str, vif: VIF) -> Finding:
        wanted = f"only one, with address {self._nic.mac}"
        found = f"device {vif.device} with address {vif.mac}"
        if vif.is_attached:
            remedy = "stop the VM, or unplug the port, and plug again"
            return _conflict(subject, wanted, found, remedy)
        return _mendable(subject, wanted, found, lambda c: c.discard(vif))

    def _of_vif(self, subject: str, vif: VIF) -> Iterator[Finding]:
        # First, so that no crash leaves an unmarked VIF on our network.
        if vif.mark != records.vif_mark(self._nic):
            yield _mendable(
                subject,
                "our mark",
                repr(vif.mark) if vif.mark else "none",
                lambda changes: changes.mark(vif),
                harmless=True,
            )
        if vif.iface_id:
            # Neutron would see the port on the devices too (bug 1732624).
            yield _mendable(
                subject,
                f"no {records.IFACE_ID_KEY}",
                repr(vif.iface_id),
                lambda changes: changes.drop_iface_id(vif),
            )
        if not self._is_on_network(vif):
            yield _mendable(
                subject,
                f"it on {self._nic.interim_bridge}",
                "it on another network",
                lambda changes: changes.move(vif),
            )

    def _is_on_network(self, vif: VIF) -> bool:
        return self._network is not None and vif.network == self._network.ref

    def _is_for_port(self, vif: VIF) -> bool:
        if self._is_on_network(vif):
            return True
        if vif.port_id:
            return vif.port_id in (self._nic.port_id, self._nic.iface_id)
        return vif.mac == self._nic.mac

    def _device_for(self, vm: VM, replaced: list[VIF]) -> int:
        """Prefer a number that the port has had, to keep the NICs' order.

        Rival plugs of one port choose alike, so that XAPI refuses one.
        """
        port_id = self._nic.port_id
        taken = {
            v.device for v in self._survey.vifs_of(vm) if v not in replaced
        }
        choices = itertools.chain(
            (vif.device for vif in replaced),
            (n for n, owner in vm.former_devices.items() if owner == port_id),
            (
                vif.device
                for vif in self._survey.vifs_of(self._network)
                if vif.vm in self._survey.vms
            ),
            itertools.count(),
        )
        return next(device for device in choices if device not in taken)
