# SPDX-License-Identifier: Apache-2.0
"""Choose a port's VIFs to take out of XAPI, and nobody else's. No I/O."""

from __future__ import annotations

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.model import marks
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.records import VIF, VM
from os_vif_xenbridge.xapi.snapshot import PoolSnapshot


def vifs_to_remove(
    snapshot: PoolSnapshot, port_id: str, instance_id: str | None
) -> list[tuple[VM, VIF]]:
    """Return the port's VIFs on the instance and on its rescue VM.

    A snapshot and a clone keep theirs, as does the VM that a resize may
    yet return to. While the instance is live on another member, this host
    is only an end of a migration, and all VIFs stay.
    """
    held = [
        (vm, vif)
        for vif in snapshot.vifs_of(snapshot.network_of(port_id))
        if (vm := snapshot.vms.get(vif.vm))
        and not vif.is_copy
        and (marks.owner(vif.mark) == port_id or vm.instance_id == instance_id)
    ]
    # A former instance, which a revert has brought back, has no say.
    turn = max((vif.turn for _, vif in held), default=0)
    held = [(vm, vif) for vm, vif in held if vif.turn == turn or not vm.host]
    if any(snapshot.is_elsewhere(vm) for vm, _ in held):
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
