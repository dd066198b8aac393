# SPDX-License-Identifier: Apache-2.0
"""Find the VIFs that do not belong on a port's network. No I/O.

A clone, a restored backup and a reverted VM each get a VIF with our mark, and
anyone can add one without. Such a VM would share the interim bridge with the
port's guest, past its security groups.
"""

from __future__ import annotations

from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.xapi import records
from os_vif_xenbridge.xapi.records import VIF, VM
from os_vif_xenbridge.xapi.snapshot import PoolSnapshot


def intruders(
    snapshot: PoolSnapshot, wiring: Wiring, own: list[VM]
) -> list[tuple[VM, VIF]]:
    """Return the VIFs that surely do not belong on the port's network.

    :param own: the instance's VM, and its rescue VM.
    """
    holders = snapshot.holders(wiring.port_id)
    rightful = [vif for vm, vif in holders if vm in own and is_of(wiring, vif)]

    def is_intruder(vm: VM, vif: VIF) -> bool:
        if vif.is_copy:
            return True
        if is_of(wiring, vif):
            return bool(rightful) and not _is_twin(vm, wiring)
        return any(vif.turn < each.turn for each in rightful)

    # One with the port's address may be that of a VM that we do not know yet.
    added = [
        (vm, vif)
        for vm, vif in snapshot.unmarked(wiring.port_id)
        if vif.mac != wiring.mac or (rightful and not _is_twin(vm, wiring))
    ]
    copied = [(vm, vif) for vm, vif in holders if is_intruder(vm, vif)]
    return [(vm, vif) for vm, vif in added + copied if vm not in own]


def is_of(wiring: Wiring, vif: VIF) -> bool:
    """Return True if the VIF has the instance's mark, and its address."""
    return vif.mark.startswith(marks.brief(wiring)) and not vif.is_copy


def next_turn(snapshot: PoolSnapshot, wiring: Wiring) -> int:
    """Return a turn above that of each other instance's VIF, or else 0.

    Those that matter are in snapshots, which a revert brings back.
    """
    vifs = snapshot.vifs_of(snapshot.networks.get(wiring.interim_bridge))
    return max(
        (
            vif.turn + 1
            for vif in vifs
            if marks.former_instance(vif.mark, wiring)
        ),
        default=0,
    )


def _is_twin(vm: VM, wiring: Wiring) -> bool:
    return vm.instance_id == wiring.instance_id and vm.name.endswith(
        (records.BEFORE_RESIZE, records.RESCUE)
    )
