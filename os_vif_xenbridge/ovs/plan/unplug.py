# SPDX-License-Identifier: Apache-2.0
"""Plan an unplug, or the undo of a failed plug. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Sequence
import dataclasses

from os_vif_xenbridge.backend import InUseError
from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.proof import Manager
from os_vif_xenbridge.model.wiring import Kind, Wiring
from os_vif_xenbridge.ovs.plan import gate, ownership, trunks
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import (
    ON_DEAD_VLAN,
    Bridge,
    OvsSnapshot,
    Port,
    Record,
    RowChange,
    current,
)


def plan(
    port_id: str, in_kernel: Wiring | None, snapshot: OvsSnapshot
) -> Plan:
    """Remove every row that is marked as the port's.

    :param in_kernel: the mark on the port's Linux devices. It identifies a
        hybrid uplink that has lost its own mark.
    """
    unwanted = _owned(port_id, snapshot)
    if in_kernel and in_kernel.kind is Kind.HYBRID:
        uplink = snapshot.port(in_kernel.uplink)
        if uplink and uplink.owner is None:
            unwanted.append(uplink)
    names = {record.name for record in unwanted}
    # A trunk's bridge goes with the uplink, whoever made it.
    places = {r.bridge for r in unwanted if isinstance(r, Port)} | names
    removal = _back_to_waiting_bridge(port_id, snapshot)
    for record in unwanted:
        if not naming.is_trunk_bridge(record.name):
            removal.remove(record)
    for name in filter(naming.is_trunk_bridge, sorted(places)):
        bridge = snapshot.bridge(name)
        if bridge and trunks.is_spare(name, names, snapshot):
            # The agent removes those only if it is running now.
            for record in (*trunks.far_ends(name, snapshot), bridge):
                removal.remove(record)
        elif bridge and bridge.owner == port_id:
            removal.adjust(bridge, {marks.KEY: None})
    return removal


def _back_to_waiting_bridge(port_id: str, snapshot: OvsSnapshot) -> Plan:
    """Keep a running VM's devices, so that its next port can have them."""
    moves = Plan()
    wiring = marks.decode_if_whole(ownership.recorded(port_id, snapshot) or "")
    if wiring and snapshot.bridge(wiring.waiting_bridge):
        for row in ownership.guest_devices(port_id, snapshot):
            moves.adjust(row, {}, bridge=wiring.waiting_bridge, **ON_DEAD_VLAN)
    return moves


def require_unused(
    port_id: str, unused: Collection[str], snapshot: OvsSnapshot
) -> None:
    """Raise if the interim bridge has any other live device than these."""
    rows = ownership.guest_devices(port_id, snapshot)
    if names := [r.name for r in rows if r.is_live and r.name not in unused]:
        raise InUseError(f"in use by {', '.join(names)}")


def hide_uplink(port_id: str, snapshot: OvsSnapshot) -> Plan:
    """Take the id off an uplink that another device is going to replace.

    Neutron's agent would otherwise take its removal for the port's, whatever
    else carries the id by then.
    """
    plan = Plan()
    for row in snapshot.owned_by(port_id):
        if isinstance(row, Port):
            plan.adjust(row, {"iface-id": None})
    return plan


def remove_uplink(wiring: Wiring, snapshot: OvsSnapshot) -> Plan:
    plan = Plan()
    row = snapshot.port(wiring.uplink)
    if row and row.owner == wiring.port_id:
        plan.remove(row, "a port that neutron's agent has once refused")
    return plan


def hand_back(port_id: str, snapshot: OvsSnapshot) -> Plan:
    """Move the guest's devices to the uplink's bridge, with its id."""
    moves = hide_uplink(port_id, snapshot)
    mark = ownership.recorded(port_id, snapshot)
    if mark is None:
        return moves
    wiring = marks.decode(mark)
    ids = {"iface-id": wiring.iface_id, "attached-mac": wiring.mac}
    vlan = ON_DEAD_VLAN if wiring.isolate else {}
    for row in ownership.guest_devices(port_id, snapshot):
        if row.is_live:
            moves.adjust(row, ids, bridge=wiring.integration_bridge, **vlan)
    return moves


def _owned(port_id: str, snapshot: OvsSnapshot) -> list[Record]:
    marked = ownership.marked_records(port_id, snapshot)
    by_name = (
        snapshot.bridge(naming.interim_bridge_name(port_id)),
        *map(snapshot.port, ownership.link_names(port_id)),
    )
    return marked + [
        record
        for record in by_name
        if record
        and record not in marked
        and ownership.is_ours(record, port_id, bool(marked))
    ]


def reversal(
    port_id: str, written: Sequence[RowChange], snapshot: OvsSnapshot
) -> list[RowChange]:
    """Return the changes that undo what is left of `written`.

    Nothing is undone if a guest has joined the bridge meanwhile.
    """
    net = _net_effect(written)
    made_bridge = f"bridge {naming.interim_bridge_name(port_id)}"
    if made_bridge in net and net[made_bridge].before is None:
        guests = ownership.guest_devices(port_id, snapshot)
        if any(guest.label not in net for guest in guests):
            return []
    changes = [
        c for change in net.values() for c in _reverse(change, snapshot)
    ]
    # A port can return only to a bridge that exists.
    returning = {c.after.name for c in changes if isinstance(c.after, Bridge)}
    changes = [
        change
        for change in changes
        if not isinstance(change.after, Port)
        or change.after.bridge in returning
        or snapshot.bridge(change.after.bridge)
    ]
    return sorted(changes, key=lambda c: isinstance(c.record, Port))


def _net_effect(
    written: Sequence[RowChange],
) -> dict[str, RowChange]:
    net: dict[str, RowChange] = {}
    for change in written:
        first = net.get(change.record.label, change)
        net[change.record.label] = RowChange(first.before, change.after)
    return {k: c for k, c in net.items() if c.before or c.after}


def _reverse(change: RowChange, snapshot: OvsSnapshot) -> list[RowChange]:
    found = current(change.record, snapshot)
    if change.before is None:
        assert change.after is not None
        ours = found and found.owner == change.after.owner
        return [RowChange(found, None)] if ours else []
    if change.after is None:
        return [] if found else [RowChange(None, change.before)]
    old, new = change.before, change.after
    if isinstance(old, Port) and isinstance(new, Port) and old.type == "patch":
        # As in a plug, one transaction removes a patch port and the next adds
        # it.
        if found is None:
            peer = snapshot.port(old.options.get("peer", ""))
            return [RowChange(None, old)] if peer else []
        if (
            isinstance(found, Port)
            and old.bridge != found.bridge == new.bridge
        ):
            return [RowChange(found, None)]
    restored = {
        field: old
        for field, old, new in change.settings()
        if found and getattr(found, field) == new
    }
    if not (found and restored):
        return []
    if "bridge" in restored and _has_lost_its_firewall(old, snapshot):
        restored |= ON_DEAD_VLAN
    return [RowChange(found, dataclasses.replace(found, **restored))]


def _has_lost_its_firewall(device: Record, snapshot: OvsSnapshot) -> bool:
    """A device that returns gets a new ofport, which the agent must wire."""
    return (
        isinstance(device, Port)
        and gate.manager(device.bridge, snapshot) is Manager.AGENT
        and not naming.is_trunk_bridge(device.bridge)
        and snapshot.cur_cfg >= snapshot.next_cfg
    )
