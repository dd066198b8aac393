# SPDX-License-Identifier: Apache-2.0
"""The changes that we make in XAPI, each with its undo.

Any request may be sent twice, or succeed although its reply is lost. So a
change accepts "already done", and an undo reads the records instead of
trusting a reply.
"""

from __future__ import annotations

from collections.abc import Callable
import functools
import time

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import Call, StaleSnapshotError
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.client import hotplug, session
from os_vif_xenbridge.xapi.client.reader import Reader, XapiCall
from os_vif_xenbridge.xapi.records import VIF, VM, Network

_NETWORK_CONFIG = {
    # Keeps Xen Orchestra and XenCenter from adding it to new VMs.
    "automatic": "false",
    # XAPI forces a fail mode on the bridge, and the pool's may be secure.
    "vswitch-controller-fail-mode": "standalone",
    "vswitch-disable-in-band": "true",
}


class Writer:
    def __init__(
        self,
        api: session.Client,
        host: str,
        wiring: Wiring,
        call: Call,
    ) -> None:
        self._api = api
        self._host = host
        self._wiring = wiring
        self._undo = call.undo
        self._call = functools.partial(api.call, call.deadline)
        self.network: str | None = None
        """The reference of the port's network, once it has one."""

    def create_network(self) -> None:
        wiring = self._wiring
        self._to_undo(
            lambda call: drop_network_if_empty(
                Reader(call, self._host), wiring.port_id
            )
        )
        self.network = self._create(
            "network",
            "BRIDGE_NAME_EXISTS",
            name_label=wiring.interim_bridge,
            name_description=(
                f"Interim bridge of neutron port {wiring.port_id}"
            ),
            bridge=wiring.interim_bridge,
            managed=False,
            MTU=str(wiring.mtu),
            other_config={
                marks.KEY: marks.brief(wiring),
                marks.SINCE_KEY: str(int(time.time())),
                **_NETWORK_CONFIG,
            },
        )

    def set_mtu(self, network: Network) -> None:
        self._to_undo(
            lambda call: call("network.set_MTU", network.ref, str(network.mtu))
        )
        self._call("network.set_MTU", network.ref, str(self._wiring.mtu))

    def create_vif(self, vm: VM, device: int, turn: int) -> None:
        self._require_room(vm)
        keys = {marks.KEY: records.vif_mark(self._wiring)}
        if turn:
            keys[records.TURN_KEY] = str(turn)
        self._to_undo(lambda call: self._remove_new_vif(call, vm, device))
        ref = self._create(
            "VIF",
            "DEVICE_ALREADY_EXISTS",
            VM=vm.ref,
            network=self.network,
            device=str(device),
            MAC=self._wiring.mac,
            MTU=str(self._wiring.mtu),
            other_config=keys,
            qos_algorithm_type="",
            qos_algorithm_params={},
        )
        now = VM.read(vm.ref, self._call("VM.get_record", vm.ref))
        if now.is_starting or now.is_stopping or now.host != vm.host:
            # It may have started a moment too early to get the VIF.
            raise StaleSnapshotError
        if vm.host:
            self.attach(vm, ref)

    def attach(self, vm: VM, vif: str) -> None:
        # XAPI leaves a VIF marked as attached when plugging it fails.
        self._to_undo(lambda call: hotplug.force_detach(call, vif))
        with session.ignoring("VM_BAD_POWER_STATE"):
            hotplug.attach(self._call, vm, vif)
            return
        raise StaleSnapshotError

    def discard(self, vif: VIF) -> None:
        """Destroy a detached VIF that the port no longer needs. No undo."""
        with session.ignoring("HANDLE_INVALID"):
            self._call("VIF.destroy", vif.ref)

    def evict(self, vm: VM, vif: VIF) -> None:
        """Take a copy of the port's VIF off the network. No undo."""
        if vm.nova_uuid == self._wiring.instance_id and not vm.is_copy:
            # Without the VIF, nothing would tell it from the instance.
            set_key(self._call, "VM", vm.ref, records.COPY_KEY, "true")
        if vif.is_attached and (vm.host or vm.is_starting):
            # This needs a high role, but no help from the guest.
            with session.ignoring("RBAC_PERMISSION_DENIED"):
                self._call("VIF.set_locking_mode", vif.ref, "disabled")
                return
            hotplug.take_from_copy(self._call, vm, vif.ref)
        self.discard(vif)

    def mark(self, vif: VIF, turn: int) -> None:
        if turn > vif.turn:
            self._set_key(vif, records.TURN_KEY, str(vif.turn), str(turn))
        self._set_key(vif, marks.KEY, vif.mark, records.vif_mark(self._wiring))

    def drop_iface_id(self, vif: VIF) -> None:
        self._set_key(vif, records.IFACE_ID_KEY, vif.iface_id, "")

    def drop_own_mtu(self, vif: VIF) -> None:
        self._set_key(vif, records.MTU_KEY, vif.own_mtu, "")

    def move(self, vm: VM, vif: VIF) -> None:
        self._require_no_ha(vm)

        def move_back(call: XapiCall) -> None:
            if call("VIF.get_network", vif.ref) != vif.network:
                call("VIF.move", vif.ref, vif.network)

        self._to_undo(move_back)
        self._call("VIF.move", vif.ref, self.network)

    def _set_key(self, vif: VIF, key: str, old: str, new: str) -> None:
        self._to_undo(lambda call: set_key(call, "VIF", vif.ref, key, old))
        set_key(self._call, "VIF", vif.ref, key, new)

    def _create(self, table: str, duplicate: str, **record: object) -> str:
        with session.ignoring(duplicate):
            return str(self._call(f"{table}.create", record))
        raise StaleSnapshotError

    def _require_no_ha(self, vm: VM) -> None:
        """VIF.create checks this, and VIF.move does not.

        One protected VM on our network makes the whole pool overcommitted.
        """
        if vm.is_protected and any(
            self._call("pool.get_ha_enabled", pool)
            for pool in self._call("pool.get_all")
        ):
            raise exceptions.ConflictError(
                f"{vm} is protected by HA, which cannot plug port "
                f"{self._wiring.port_id}: clear the VM's ha-restart-priority"
            )

    def _require_room(self, vm: VM) -> None:
        # VIF.create itself would accept a number that no guest can use.
        if not self._call("VM.get_allowed_VIF_devices", vm.ref):
            raise exceptions.ConflictError(
                f"{vm} has no free device number for port "
                f"{self._wiring.port_id}; detach one of its NICs first"
            )

    def _remove_new_vif(self, call: XapiCall, vm: VM, device: int) -> None:
        snapshot = Reader(call, self._host).network(self._wiring.port_id)
        for vif in snapshot.vifs_of(vm):
            if vif.device == device:
                call("VIF.destroy", vif.ref)

    def _to_undo(self, step: Callable[[XapiCall], object]) -> None:
        def undo(deadline: Deadline) -> None:
            with session.ignoring("HANDLE_INVALID"):
                step(functools.partial(self._api.call, deadline))

        self._undo.append(undo)


def remember_device(call: XapiCall, vm: VM, vif: VIF, mark: str) -> None:
    """Store the VIF's device number on the VM, for the port's next plug."""
    port_id = marks.owner(mark)
    for device, owner in vm.former_devices.items():
        if owner == port_id and device != vif.device:
            set_key(call, "VM", vm.ref, f"{records.DEVICE_KEY}{device}", "")
    if vm.former_devices.get(vif.device) != port_id:
        set_key(call, "VM", vm.ref, f"{records.DEVICE_KEY}{vif.device}", mark)


def set_key(
    call: XapiCall, table: str, ref: str, key: str, value: str
) -> None:
    """Set one key of ``other_config``; remove it if the value is empty."""
    call(f"{table}.remove_from_other_config", ref, key)
    if value:
        with session.ignoring("MAP_DUPLICATE_KEY"):
            call(f"{table}.add_to_other_config", ref, key, value)


def drop_network_if_empty(reader: Reader, port_id: str) -> bool:
    # XAPI would destroy every detached VIF along with the network.
    snapshot = reader.network(port_id)
    network = snapshot.network_of(port_id)
    if network and not snapshot.vifs_of(network):
        with session.ignoring("HANDLE_INVALID", "NETWORK_CONTAINS_VIF"):
            reader.call("network.destroy", network.ref)
            return True
    return False
