# SPDX-License-Identifier: Apache-2.0
"""Work out how to take a port's wiring, or one plug's work, away. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from os_vif_xenbridge import marks, wiring
from os_vif_xenbridge.ovs import ownership, plans, records, trunks


def plan(
    port_id: str, in_kernel: wiring.Wiring | None, view: records.View
) -> plans.Plan:
    """Remove all that is the port's, going by the marks alone.

    :param in_kernel: what the port's Linux devices are marked with. They
        vouch for a hybrid uplink, which has no other row to do so.
    """
    doomed = _owned(port_id, view)
    if in_kernel and in_kernel.kind is wiring.Kind.HYBRID:
        uplink = view.port(in_kernel.uplink)
        if uplink and uplink.owner is None:
            doomed.append(uplink)
    names = {record.name for record in doomed}
    # A trunk's bridge goes with the uplink, whoever made it.
    places = {r.bridge for r in doomed if isinstance(r, records.Port)} | names
    removal = plans.Plan()
    for record in doomed:
        if not wiring.is_trunk_bridge(record.name):
            removal.remove(record, "it present")
    for name in filter(wiring.is_trunk_bridge, sorted(places)):
        bridge = view.bridge(name)
        if bridge and trunks.is_spare(name, names, view):
            # The agent removes those only if it is running now.
            for record in (*trunks.far_ends(name, view), bridge):
                removal.remove(record, "it present")
        elif bridge and bridge.owner == port_id:
            removal.adjust(bridge, {marks.KEY: None})
    return removal


def _owned(port_id: str, view: records.View) -> list[records.Record]:
    marked = ownership.marked_records(port_id, view)
    by_name = (
        view.bridge(wiring.interim_bridge_name(port_id)),
        *map(view.port, ownership.link_names(port_id)),
    )
    return marked + [
        record
        for record in by_name
        if record
        and record not in marked
        and ownership.is_ours(record, port_id, bool(marked))
    ]


def reversal(
    port_id: str, written: Sequence[records.Change], view: records.View
) -> list[records.Change]:
    """Return what takes back the part of `written` that is still in force.

    Nothing is taken back from a guest that has joined in the meantime.
    """
    net = _net_effect(written)
    made_bridge = f"bridge {wiring.interim_bridge_name(port_id)}"
    if made_bridge in net and net[made_bridge].before is None:
        guests = ownership.guest_devices(port_id, view)
        if any(guest.label not in net for guest in guests):
            return []
    changes = [c for change in net.values() for c in _reverse(change, view)]
    # A port can return only to a bridge that exists.
    returning = {
        c.after.name for c in changes if isinstance(c.after, records.Bridge)
    }
    changes = [
        change
        for change in changes
        if not isinstance(change.after, records.Port)
        or change.after.bridge in returning
        or view.bridge(change.after.bridge)
    ]
    return sorted(changes, key=lambda c: isinstance(c.record, records.Port))


def _net_effect(
    written: Sequence[records.Change],
) -> dict[str, records.Change]:
    net: dict[str, records.Change] = {}
    for change in written:
        first = net.get(change.record.label, change)
        net[change.record.label] = records.Change(first.before, change.after)
    return {k: c for k, c in net.items() if c.before or c.after}


def _reverse(
    change: records.Change, view: records.View
) -> list[records.Change]:
    found = records.current(change.record, view)
    if change.before is None:
        assert change.after is not None
        ours = found and found.owner == change.after.owner
        return [records.Change(found, None)] if ours else []
    if change.after is None:
        return [] if found else [records.Change(None, change.before)]
    restored = {
        field: old
        for field, old, new in change.settings()
        if found and getattr(found, field) == new
    }
    if not (found and restored):
        return []
    return [records.Change(found, dataclasses.replace(found, **restored))]
