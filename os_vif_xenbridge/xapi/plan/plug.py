# SPDX-License-Identifier: Apache-2.0
"""Plan the changes that give a NIC its network and VIF. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import dataclasses
import itertools

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.client.writer import Writer
from os_vif_xenbridge.xapi.plan import copies, instances
from os_vif_xenbridge.xapi.records import VIF, VM, Network
from os_vif_xenbridge.xapi.snapshot import PoolSnapshot


@dataclasses.dataclass(frozen=True)
class RecordChange:
    difference: Difference
    summary: str = ""
    apply: Callable[[Writer], None] | None = None
    """None if only a person can fix it. Needs the earlier changes."""


def _conflict(
    code: Code, subject: str, wanted: str, found: str, remedy: str
) -> RecordChange:
    return RecordChange(Difference(code, subject, wanted, found, remedy))


def plan(snapshot: PoolSnapshot, wiring: Wiring) -> list[RecordChange]:
    return list(_Planner(snapshot, wiring).changes())


class _Planner:
    def __init__(self, snapshot: PoolSnapshot, wiring: Wiring) -> None:
        self._snapshot = snapshot
        self._wiring = wiring
        self._network = snapshot.networks.get(wiring.interim_bridge)
        self._subject = f"XAPI network {wiring.interim_bridge}"
        self._turn = copies.next_turn(snapshot, wiring)

    def changes(self) -> Iterator[RecordChange]:
        own, rescue = instances.own_and_rescue(self._snapshot, self._wiring)
        intruders = copies.intruders(
            self._snapshot, self._wiring, own + rescue
        )
        if obstacles := list(self._obstacles(own, rescue, intruders)):
            yield from obstacles
            return
        for vm, vif in intruders:
            # A disabled VIF is on no bridge. It can go once its VM stops.
            if not (vif.is_disabled and vif.is_attached):
                yield self._eviction(vm, vif)
        yield from self._network_changes()
        for vm in instances.in_need_of_the_port(own, rescue):
            if not self._snapshot.is_elsewhere(vm):
                yield from self._vm_changes(vm)

    def _obstacles(
        self, own: list[VM], rescue: list[VM], intruders: list[tuple[VM, VIF]]
    ) -> Iterator[RecordChange]:
        for rivals in (own, rescue):
            if len(rivals) > 1:
                yield _conflict(
                    Code.AMBIGUOUS_VM,
                    f"instance {self._wiring.instance_id}",
                    "one VM",
                    " and ".join(sorted(map(str, rivals))),
                    "rename the one that is not the instance, and remove "
                    "its other-config:nova_uuid",
                )
        if self._network:
            yield from self._other_owner(self._network)
            yield from self._other_instances(
                own + rescue + [vm for vm, _ in intruders]
            )

    def _other_owner(self, network: Network) -> Iterator[RecordChange]:
        owner = network.port_id
        if owner != self._wiring.port_id:
            yield _conflict(
                Code.NAME_TAKEN,
                self._subject,
                f"that of port {self._wiring.port_id}",
                f"that of port {owner}" if owner else "not ours",
                "remove that network, or use a port whose id starts otherwise",
            )
        elif later := marks.later_format(network.mark):
            yield RecordChange(later)

    def _other_instances(self, vms: list[VM]) -> Iterator[RecordChange]:
        """Yield a conflict for each VIF of another instance."""
        for holder, vif in self._snapshot.holders(self._wiring.port_id):
            if holder not in vms and not copies.is_of(self._wiring, vif):
                yield _conflict(
                    Code.OTHER_INSTANCE,
                    self._subject,
                    f"a VIF of instance {self._wiring.instance_id} only",
                    f"one of {holder}",
                    "unplug the port where that VM is",
                )

    def _eviction(self, vm: VM, vif: VIF) -> RecordChange:
        return RecordChange(
            Difference(
                Code.SECOND_VM,
                self._subject,
                f"a VIF of instance {self._wiring.instance_id} only",
                f"{'a copied one' if vif.mark else 'one'}, of {vm}",
            ),
            f"took port {self._wiring.port_id} from {vm}, which had "
            + ("a copy of its VIF" if vif.mark else "a VIF on its network"),
            lambda writer: writer.evict(vm, vif),
        )

    def _network_changes(self) -> Iterator[RecordChange]:
        network, mtu = self._network, self._wiring.mtu
        if network is None:
            yield RecordChange(
                Difference(Code.MISSING, self._subject, "present", "missing"),
                f"added {self._subject}",
                lambda writer: writer.create_network(),
            )
        elif network.mtu != mtu:
            yield RecordChange(
                Difference(
                    Code.MTU, self._subject, f"MTU {mtu}", f"MTU {network.mtu}"
                ),
                f"set the MTU of {self._subject}",
                lambda writer: writer.set_mtu(network),
            )

    def _vm_changes(self, vm: VM) -> Iterator[RecordChange]:
        subject = f"VIF of {vm} for port {self._wiring.port_id}"
        vifs = [v for v in self._snapshot.vifs_of(vm) if self._is_for_port(v)]
        fitting = [vif for vif in vifs if vif.mac == self._wiring.mac]
        kept = max(fitting, key=lambda vif: vif.is_attached, default=None)
        for vif in vifs:
            if vif is not kept:
                yield self._surplus(subject, vif)
        if kept:
            yield from self._vif_changes(subject, vm, kept)
        if kept and (kept.is_attached or not vm.host):
            return
        code, found = Code.MISSING, "missing"
        if kept:
            code, found = Code.DETACHED, "detached"
        if vm.power_state == "Paused":
            remedy = "unpause the VM and plug again"
            yield _conflict(code, subject, "attached", found, remedy)
        elif kept:
            yield RecordChange(
                Difference(code, subject, "attached", found),
                f"attached VIF {kept.uuid}",
                lambda writer: writer.attach(vm, kept.ref),
            )
        else:
            device = self._device_for(vm, vifs)
            yield RecordChange(
                Difference(code, subject, "present", found),
                f"added VIF {device} to {vm}",
                lambda writer: writer.create_vif(vm, device, self._turn),
            )

    def _surplus(self, subject: str, vif: VIF) -> RecordChange:
        wanted = f"the only one, with address {self._wiring.mac}"
        found = f"device {vif.device}, with address {vif.mac}"
        if vif.is_attached:
            remedy = "stop the VM, or unplug the port, and plug again"
            return _conflict(Code.LEFTOVER, subject, wanted, found, remedy)
        return RecordChange(
            Difference(Code.LEFTOVER, subject, wanted, found),
            f"removed VIF {vif.uuid}",
            lambda writer: writer.discard(vif),
        )

    def _vif_changes(
        self, subject: str, vm: VM, vif: VIF
    ) -> Iterator[RecordChange]:
        # First, so that no crash leaves an unmarked VIF on our network.
        if vif.mark != records.vif_mark(self._wiring):
            found = repr(vif.mark) if vif.mark else "none"
            yield RecordChange(
                Difference(
                    Code.SETTING, subject, "our mark", found, harmless=True
                ),
                f"marked VIF {vif.uuid}",
                lambda writer: writer.mark(vif, self._turn),
            )
        if vif.iface_id:
            # Neutron would see the port on the devices too (bug 1732624).
            wanted = f"no {records.IFACE_ID_KEY}"
            yield RecordChange(
                Difference(Code.SETTING, subject, wanted, repr(vif.iface_id)),
                f"cleared the iface-id of VIF {vif.uuid}",
                lambda writer: writer.drop_iface_id(vif),
            )
        if vif.own_mtu not in ("", str(self._wiring.mtu)):
            yield RecordChange(
                Difference(
                    Code.MTU, subject, "its network's MTU", vif.own_mtu
                ),
                f"cleared the MTU of VIF {vif.uuid}",
                lambda writer: writer.drop_own_mtu(vif),
            )
        if vif.is_disabled:
            yield _conflict(
                Code.DOWN,
                subject,
                "enabled",
                "disabled",
                f"run 'xe vif-param-set uuid={vif.uuid} "
                "locking-mode=network_default'",
            )
        if not self._is_on_network(vif):
            place = f"on {self._wiring.interim_bridge}"
            yield RecordChange(
                Difference(
                    Code.MISPLACED, subject, place, "on another network"
                ),
                f"moved VIF {vif.uuid} to {self._wiring.interim_bridge}",
                lambda writer: writer.move(vm, vif),
            )

    def _is_on_network(self, vif: VIF) -> bool:
        return self._network is not None and vif.network == self._network.ref

    def _is_for_port(self, vif: VIF) -> bool:
        if self._is_on_network(vif):
            return True
        if vif.port_id:
            return vif.port_id in (self._wiring.port_id, self._wiring.iface_id)
        return vif.mac == self._wiring.mac

    def _device_for(self, vm: VM, replaced: list[VIF]) -> int:
        """Prefer a number that the port has had, to keep the NICs' order.

        Rival plugs of one port choose alike, so that XAPI refuses one.
        """
        port_id = self._wiring.port_id
        taken = {
            v.device for v in self._snapshot.vifs_of(vm) if v not in replaced
        }
        choices = itertools.chain(
            (vif.device for vif in replaced),
            (n for n, owner in vm.former_devices.items() if owner == port_id),
            (
                vif.device
                for vif in self._snapshot.vifs_of(self._network)
                if vif.vm in self._snapshot.vms
            ),
            itertools.count(),
        )
        return next(device for device in choices if device not in taken)
