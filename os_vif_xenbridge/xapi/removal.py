# SPDX-License-Identifier: Apache-2.0
"""Take a port's VIFs and network out of XAPI, and nobody else's."""

from __future__ import annotations

from os_vif_xenbridge import exceptions, marks, wiring
from os_vif_xenbridge.xapi import client, records
from os_vif_xenbridge.xapi.records import VIF, VM, Network
from os_vif_xenbridge.xapi.survey import Call, Survey, Surveyor


def network_of(survey: Survey, port_id: str) -> Network | None:
    network = survey.networks.get(wiring.interim_bridge_name(port_id))
    if network is None or network.port_id != port_id:
        return None
    marks.require_known_format(network.mark)
    return network


def vifs_to_remove(
    survey: Survey, port_id: str, instance_id: str | None
) -> list[tuple[VM, VIF]]:
    """Return the port's VIFs on the instance and on its rescue VM.

    A snapshot and a clone keep theirs, as does the VM that a resize may
    yet return to. While the instance is live on another member, this host
    is only an end of a migration, and all VIFs stay.
    """
    held = [
        (vm, vif)
        for vif in survey.vifs_of(network_of(survey, port_id))
        if (vm := survey.vms.get(vif.vm))
        and not vif.is_copy
        and (marks.owner(vif.mark) == port_id or vm.instance_id == instance_id)
    ]
    if any(survey.is_elsewhere(vm) for vm, _ in held):
        return []
    held = [(vm, vif) for vm, vif in held if not _awaits_resize(vm)]
    for vm, vif in held:
        if vif.is_attached and vm.power_state == "Paused":
            raise exceptions.ConflictError(
                f"{vm} is paused, so XAPI will not take port {port_id} from "
                "it; unpause or stop the VM, and unplug again"
            )
    return held


def _awaits_resize(vm: VM) -> bool:
    return vm.name.endswith(records.BEFORE_RESIZE) and vm.host is None


def remember_device(call: Call, vm: VM, vif: VIF, mark: str) -> None:
    """Note the VIF's number on the VM, to give the port again one day."""
    port_id = marks.owner(mark)
    for device, owner in vm.former_devices.items():
        if owner == port_id and device != vif.device:
            set_key(call, "VM", vm.ref, f"{records.DEVICE_KEY}{device}", "")
    if vm.former_devices.get(vif.device) != port_id:
        set_key(call, "VM", vm.ref, f"{records.DEVICE_KEY}{vif.device}", mark)


def set_key(call: Call, table: str, ref: str, key: str, value: str) -> None:
    """Set one key of ``other_config``; remove it if the value is empty."""
    call(f"{table}.remove_from_other_config", ref, key)
    if value:
        with client.tolerating("MAP_DUPLICATE_KEY"):
            call(f"{table}.add_to_other_config", ref, key, value)


def drop_network_if_empty(surveyor: Surveyor, port_id: str) -> None:
    # XAPI would destroy every detached VIF along with the network.
    survey = surveyor.network(port_id)
    network = network_of(survey, port_id)
    if network and not survey.vifs_of(network):
        with client.tolerating("HANDLE_INVALID", "NETWORK_CONTAINS_VIF"):
            surveyor.call("network.destroy", network.ref)
