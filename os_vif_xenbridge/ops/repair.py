# SPDX-License-Identifier: Apache-2.0
"""Mend what `check` finds, going by the marks on the host."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge.differences import Difference
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.ops import batch, check, inventory
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.wiring import Wiring


def repair(
    host: Host, snapshot: HostSnapshot, names: Sequence[str], dry_run: bool
) -> list[Outcome]:
    """Repair the named ports, or else every port with a finding."""
    findings = {p: check.of_port(snapshot, p) for p in snapshot.port_ids}

    def step(port_id: str) -> Outcome:
        if dry_run or port_id in snapshot.unreadable:
            found = findings[port_id]
            return _outcome(port_id, "would-repair", found, left=found)
        if snapshot.vswitchd_fault and _needs_ovs(snapshot, port_id):
            return Outcome(
                port_id, batch.FAILED, "ovs-vswitchd is not running"
            )
        return _repair(host, snapshot.nics[port_id].wiring, findings[port_id])

    named = [inventory.find(snapshot, name) for name in names]
    outcomes = batch.each(named or filter(findings.get, findings), step)
    if named and not any(_needs_ovs(snapshot, port_id) for port_id in named):
        return outcomes
    return outcomes + [
        Outcome(None, batch.FAILED, str(difference))
        for difference in check.of_switch(snapshot)
    ]


def _needs_ovs(snapshot: HostSnapshot, port_id: str) -> bool:
    return port_id in snapshot.nics and snapshot.nics[port_id].wiring.needs_ovs


def _repair(host: Host, before: Wiring, found: list[Difference]) -> Outcome:
    wiring = host.recorded(before.port_id, before.needs_ovs)
    if wiring is None:
        return Outcome(before.port_id, "absent", "unplugged meanwhile")
    host.plug(wiring, is_repair=True)
    left = []
    if not all(difference.is_mendable for difference in found):
        # Some of these follow from the others, and may have gone too.
        now = host.inspect(
            HostSnapshot(nics={wiring.port_id: host.look_at(Nic(wiring))})
        )
        left = check.of_nic(now.nics[wiring.port_id], host.settings.is_remote)
    return _outcome(wiring.port_id, "repaired", found, left)


def _outcome(
    port_id: str, result: str, found: list[Difference], left: list[Difference]
) -> Outcome:
    if beyond_us := [each for each in left if not each.is_mendable]:
        result, found = batch.FAILED, beyond_us
    detail = ". ".join(map(str, found))
    return Outcome(port_id, result if found else "healthy", detail)
