# SPDX-License-Identifier: Apache-2.0
"""The changes that a plug makes in XAPI, each with its undoing.

Any request may be heard twice, or be carried out although its reply is
lost. So a change takes "already so" for success, and an undo looks at what
is there instead of trusting what was answered.
"""

from __future__ import annotations

from collections.abc import Callable
import functools
import time

from os_vif_xenbridge import backend, exceptions, marks, wiring
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.xapi import client, hotplug, records, removal
from os_vif_xenbridge.xapi.records import VIF, VM, Network
from os_vif_xenbridge.xapi.survey import Call, Surveyor

_NETWORK_CONFIG = {
    # Keeps Xen Orchestra and XenCenter from adding it to new VMs.
    "automatic": "false",
    # XAPI forces a fail mode on the bridge, and the pool's may be secure.
    "vswitch-controller-fail-mode": "standalone",
    "vswitch-disable-in-band": "true",
}


class OvertakenError(Exception):
    """XAPI has changed since the survey, which must be made again."""


class Changes:
    def __init__(
        self,
        api: client.Client,
        host: str,
        nic: wiring.Wiring,
        deadline: Deadline,
        undo: list[backend.Undo],
    ) -> None:
        self._api = api
        self._host = host
        self._nic = nic
        self._undo = undo
        self._call = functools.partial(api.call, deadline)
        self.network: str | None = None
        """The reference of the port's network, once it has one."""

    def create_network(self) -> None:
        nic = self._nic
        self._to_undo(
            lambda call: removal.drop_network_if_empty(
                Surveyor(call, self._host), nic.port_id
            )
        )
        self.network = self._create(
            "network",
            "BRIDGE_NAME_EXISTS",
            name_label=nic.interim_bridge,
            name_description=f"Interim bridge of neutron port {nic.port_id}",
            bridge=nic.interim_bridge,
            managed=False,
            MTU=str(nic.mtu),
            other_config={
                marks.KEY: marks.brief(nic),
                marks.SINCE_KEY: str(int(time.time())),
                **_NETWORK_CONFIG,
            },
        )

    def set_mtu(self, network: Network) -> None:
        self._to_undo(
            lambda call: call("network.set_MTU", network.ref, str(network.mtu))
        )
        self._call("network.set_MTU", network.ref, str(self._nic.mtu))

    def create_vif(self, vm: VM, device: int) -> None:
        self._require_room(vm)
        self._to_undo(lambda call: self._remove_new_vif(call, vm, device))
        ref = self._create(
            "VIF",
            "DEVICE_ALREADY_EXISTS",
            VM=vm.ref,
            network=self.network,
            device=str(device),
            MAC=self._nic.mac,
            MTU=str(self._nic.mtu),
            other_config={marks.KEY: records.vif_mark(self._nic)},
            qos_algorithm_type="",
            qos_algorithm_params={},
        )
        if vm.host:
            self.attach(vm, ref)
        elif self._call("VM.get_power_state", vm.ref) != vm.power_state:
            # It may have started a moment too early to get the VIF.
            raise OvertakenError

    def attach(self, vm: VM, vif: str) -> None:
        # XAPI leaves a VIF marked as attached when plugging it fails.
        self._to_undo(lambda call: hotplug.pull_out(call, vif))
        with client.tolerating("VM_BAD_POWER_STATE"):
            hotplug.attach(self._call, vm, vif)
            return
        raise OvertakenError

    def discard(self, vif: VIF) -> None:
        """Destroy a detached VIF that the port has outgrown, for good."""
        with client.tolerating("HANDLE_INVALID"):
            self._call("VIF.destroy", vif.ref)

    def mark(self, vif: VIF) -> None:
        self._set_key(vif, marks.KEY, vif.mark, records.vif_mark(self._nic))

    def drop_iface_id(self, vif: VIF) -> None:
        self._set_key(vif, records.IFACE_ID_KEY, vif.iface_id, "")

    def move(self, vif: VIF) -> None:
        def move_back(call: Call) -> None:
            if call("VIF.get_network", vif.ref) != vif.network:
                call("VIF.move", vif.ref, vif.network)

        self._to_undo(move_back)
        self._call("VIF.move", vif.ref, self.network)

    def _set_key(self, vif: VIF, key: str, old: str, new: str) -> None:
        self._to_undo(
            lambda call: removal.set_key(call, "VIF", vif.ref, key, old)
        )
        removal.set_key(self._call, "VIF", vif.ref, key, new)

    def _create(self, table: str, duplicate: str, **record: object) -> str:
        with client.tolerating(duplicate):
            return str(self._call(f"{table}.create", record))
        raise OvertakenError

    def _require_room(self, vm: VM) -> None:
        # VIF.create itself would accept a number that no guest can use.
        if not self._call("VM.get_allowed_VIF_devices", vm.ref):
            raise exceptions.ConflictError(
                f"{vm} has no free device number for port "
                f"{self._nic.port_id}; detach one of its NICs first"
            )

    def _remove_new_vif(self, call: Call, vm: VM, device: int) -> None:
        survey = Surveyor(call, self._host).network(self._nic.port_id)
        for vif in survey.vifs_of(vm):
            if vif.device == device:
                call("VIF.destroy", vif.ref)

    def _to_undo(self, step: Callable[[Call], None]) -> None:
        def undo(deadline: Deadline) -> None:
            with client.tolerating("HANDLE_INVALID"):
                step(functools.partial(self._api.call, deadline))

        self._undo.append(undo)
