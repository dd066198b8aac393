# SPDX-License-Identifier: Apache-2.0
"""Which of a pool's VMs are an instance. No I/O.

A rescue VM, the VM kept during a resize and every clone all carry the
instance's ``nova_uuid``, so the id alone does not say.
"""

from __future__ import annotations

from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.records import VM
from os_vif_xenbridge.xapi.snapshot import PoolSnapshot

_TWINS = (records.RESCUE, records.BEFORE_RESIZE)


def candidates(snapshot: PoolSnapshot, wiring: Wiring) -> list[VM]:
    """Return the VMs that belong to an instance, clones left out."""
    by_id = snapshot.vms_with_instance_id(wiring)
    if any(vm.uuid == wiring.instance_id for vm in by_id):
        return [
            vm
            for vm in by_id
            if vm.uuid == wiring.instance_id or vm.name.endswith(_TWINS)
        ]
    for vms in (by_id, snapshot.vms_with_instance_name(wiring)):
        originals = [vm for vm in vms if not snapshot.is_clone(vm)]
        if not all(vm.name.endswith(_TWINS) for vm in originals):
            return originals
        # A clone that has taken the name of a VM that is gone replaces it.
        heirs = [vm for vm in vms if vm.name == wiring.instance_name]
        if found := originals + [vm for vm in heirs if vm not in originals]:
            return found
    return []


def own_and_rescue(
    snapshot: PoolSnapshot, wiring: Wiring
) -> tuple[list[VM], list[VM]]:
    """Return the instance's own VMs, and its rescue VMs."""
    vms = candidates(snapshot, wiring)
    own = [vm for vm in vms if vm.name == wiring.instance_name]
    own = own or [vm for vm in vms if not vm.name.endswith(_TWINS)]
    rescue = [
        vm for vm in vms if vm.name.endswith(records.RESCUE) and vm not in own
    ]
    return own, rescue


def in_need_of_the_port(own: list[VM], rescue: list[VM]) -> list[VM]:
    """Return the one that is live, or else both: either may start next."""
    vms = own + rescue
    return [vm for vm in vms if vm.host][:1] or vms


def present_vm(snapshot: PoolSnapshot, wiring: Wiring) -> VM | None:
    """Return the instance's current VM."""
    vms = in_need_of_the_port(*own_and_rescue(snapshot, wiring))
    # In the middle of a resize the instance has only its former VM.
    return next(iter(vms or candidates(snapshot, wiring)), None)
