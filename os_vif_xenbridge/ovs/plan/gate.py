# SPDX-License-Identifier: Apache-2.0
"""An OVS interim bridge's gate, and what the rows prove. No I/O.

The gate is the list of VLANs on the inner end. A shut one carries only the
dead VLAN, which neutron drops.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.proof import FilteredPort, Manager, SwitchEvidence
from os_vif_xenbridge.model.wiring import DEAD_VLAN, OPEN, SHUT, Gate, Wiring
from os_vif_xenbridge.ovs.plan import ownership, trunks
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import (
    ON_DEAD_VLAN,
    ON_EVERY_VLAN,
    OvsSnapshot,
    Port,
    RowChange,
)

PENDING = {"xenbridge-pending": "true"}
"""The ``other_config`` of an uplink that neutron's agent has yet to finish.

Since neutron 23, the agent clears that column after a port's firewall, in
``_bind_devices``. A process that cannot read the flows has no other sign.
"""

MEMBER_KEY = "xenbridge-member"
"""Marks a pool member's shared bridges. It outlives a reset of their
controllers."""


def manager(bridge: str, snapshot: OvsSnapshot) -> Manager | None:
    """Both signs are in the database, so they hold at boot too."""
    if naming.is_trunk_bridge(bridge):
        return Manager.AGENT if snapshot.has_controller else None
    found = snapshot.bridge(bridge)
    if found and (found.controller or MEMBER_KEY in found.external_ids):
        return Manager.AGENT
    return Manager.OVN if bridge == snapshot.ovn_bridge else None


def of_row(inner_end: Port | None) -> Gate:
    if inner_end is None or DEAD_VLAN not in inner_end.trunks:
        return OPEN
    return Gate(tuple(v for v in inner_end.trunks if v != DEAD_VLAN))


def settings(gate: Gate) -> dict[str, Any]:
    """Return the inner end's VLAN columns."""
    if gate.vlans is None:
        return ON_EVERY_VLAN
    return ON_DEAD_VLAN | {"trunks": (*gate.vlans, DEAD_VLAN)}


def outdates_agents_work(gate: Gate, inner_end: Port, uplink: Port) -> bool:
    """Return True if a tagged uplink's gate shuts, as after a reboot."""
    return gate == SHUT != of_row(inner_end) and _is_tagged(uplink)


def plan(port_id: str, gate: Gate, snapshot: OvsSnapshot) -> Plan:
    """Set only the gate, however the rest of the wiring is."""
    changes = Plan()
    inner_end, uplink = map(snapshot.port, ownership.link_names(port_id))
    if inner_end is None or inner_end.owner != port_id:
        return changes
    changes.adjust(inner_end, {}, **settings(gate))
    if uplink and outdates_agents_work(gate, inner_end, uplink):
        changes.adjust(uplink, {}, other_config=PENDING)
    if gate == OPEN:
        # The agent finds a device by its id, and later in that round tags it
        # by name, even if a plug has moved it here. That round is now over.
        for device in ownership.guest_devices(port_id, snapshot):
            changes.adjust(device, {}, **ON_EVERY_VLAN)
    return changes


def shut_all(snapshot: OvsSnapshot) -> Plan:
    """Shut each gate in front of the agent. OVN is closed without flows."""
    changes = Plan()
    for row in snapshot.records():
        if not (isinstance(row, Port) and row.owner):
            continue
        is_uplink = row.name == naming.device_name("xbu", row.owner)
        if is_uplink and manager(row.bridge, snapshot) is Manager.AGENT:
            changes.changes += plan(row.owner, SHUT, snapshot).changes
    return changes


def renews_uplink(wiring: Wiring, changes: Sequence[RowChange]) -> bool:
    return any(
        change.record.name == wiring.uplink
        and not (change.before and change.after)
        for change in changes
    )


def evidence(wiring: Wiring, snapshot: OvsSnapshot) -> SwitchEvidence:
    """Return all of it but the flows."""
    bridge = wiring.integration_bridge
    if (found := manager(bridge, snapshot)) is None:
        return SwitchEvidence(manager=None)
    uplink = snapshot.port(wiring.uplink)
    gate = of_row(snapshot.port(wiring.inner_end))
    ports, is_complete = [], True
    if wiring.is_trunk:
        far_ends = trunks.far_ends(bridge, snapshot)
        ports = [
            _filtered(end, found, trunks.vlan_of(end, snapshot))
            for end in far_ends
        ]
        # The agent lists them once, and a later uplink never gets that list.
        is_complete = gate == OPEN or trunks.has_every_subport(
            uplink, far_ends
        )
    elif uplink and uplink.bridge == bridge:
        ports = [_filtered(uplink, found)]
    devices = ownership.guest_devices(wiring.port_id, snapshot)
    return SwitchEvidence(
        manager=found,
        gate=gate,
        has_guest=any(device.is_live for device in devices),
        ports=ports,
        is_complete=is_complete,
        agent_has_finished=bool(uplink and uplink.other_config != PENDING),
    )


def _filtered(row: Port, by: Manager, vlan: int = 0) -> FilteredPort:
    is_wired = row.is_bound_by_ovn if by is Manager.OVN else _is_tagged(row)
    return FilteredPort(
        row.name, row.bridge, row.attached_mac, row.tag, is_wired, vlan
    )


def _is_tagged(row: Port) -> bool:
    return row.tag not in (None, DEAD_VLAN)
