# SPDX-License-Identifier: Apache-2.0
"""The repairs that are safe to make with no operator present."""

from __future__ import annotations

import itertools

from os_vif_xenbridge.host import Host
from os_vif_xenbridge.host.backoff import Backoff
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.ops import batch, check, repair
from os_vif_xenbridge.ops.batch import Outcome

_MAX_PORTS_AT_A_TIME = 64
# Someone has taken the port from its guest on purpose.
_DELIBERATE = (Code.PORT_DELETED, Code.NOT_BOUND_HERE, Code.DETACHED)
# An idle port may be half unplugged, so only these are worth a plug.
_URGENT_WHEN_IDLE = (Code.OUTDATED, Code.SECOND_VM, Code.STALE_ROW)


def repair_due(
    host: Host, snapshot: HostSnapshot, backoff: Backoff
) -> list[Outcome]:
    """Repair the ports that need it, and were not just repaired."""
    faults = {p: _due(nic, snapshot) for p, nic in snapshot.nics.items()}
    due = (
        port_id
        for port_id, found in faults.items()
        if found and backoff.allows((port_id, *found))
    )
    return batch.each(
        itertools.islice(due, _MAX_PORTS_AT_A_TIME),
        lambda p: repair.repair_port(host, snapshot.nics[p], faults[p]),
    )


def _due(nic: Nic, snapshot: HostSnapshot) -> list[Difference]:
    """Return the faults to repair now."""
    found = check.nic_faults(nic, snapshot.is_remote)
    if (
        any(each.code in _DELIBERATE for each in found)
        or not all(each.is_repairable for each in nic.differences)
        or (snapshot.vswitchd_fault and nic.wiring.needs_ovs)
        # That is how the linuxbridge agent disables a port.
        or (nic.uplink_is_down and nic.wiring.kind is Kind.LINUX_BRIDGE)
    ):
        return []
    return [
        each
        for each in found
        if each.is_repairable
        and (nic.is_in_use or each.code in _URGENT_WHEN_IDLE)
        # A conversion removes the marks, so a crash would lose the port.
        and each.code is not Code.WRONG_KIND
    ]
