# SPDX-License-Identifier: Apache-2.0
"""The races between a running guest and neutron's OVS agent. No I/O.

The agent works in rounds. It finds a port's device by its ``iface-id``, and
later in the round tags it by name, wherever it is by then. On an interim
bridge that tag cuts the guest off.

It also tags a new uplink before it installs the firewall. Between the two,
every frame passes.
"""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge.model.wiring import DEAD_VLAN, Kind, Wiring
from os_vif_xenbridge.ovs.plan import facts
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port, RowChange


def filters_on_uplink(wiring: Wiring, snapshot: OvsSnapshot) -> bool:
    """Return True if the agent's firewall is in the uplink's flows."""
    bridge = snapshot.bridge(wiring.integration_bridge)
    is_plain = wiring.kind is Kind.OVS and not wiring.is_trunk
    return bool(is_plain and bridge and bridge.controller)


def renews_uplink(wiring: Wiring, changes: Sequence[RowChange]) -> bool:
    return any(
        change.record.name == wiring.uplink
        and not (change.before and change.after)
        for change in changes
    )


def exposes_guest(
    wiring: Wiring, planned: Sequence[RowChange], snapshot: OvsSnapshot
) -> bool:
    """Return True if a plan puts a running guest behind a new uplink."""
    moves_a_device = any(
        isinstance(change.before, Port)
        and isinstance(change.after, Port)
        and change.before.is_live
        and change.before.bridge != change.after.bridge
        for change in planned
    )
    return renews_uplink(wiring, planned) and (
        moves_a_device or bool(facts.live_devices(wiring, snapshot))
    )


def lost_a_device(wiring: Wiring, written: Sequence[RowChange]) -> bool:
    return any(
        isinstance(change.before, Port)
        and isinstance(change.after, Port)
        and change.before.iface_id == wiring.iface_id
        and change.after.iface_id is None
        for change in written
    )


def is_done_with_devices(wiring: Wiring, snapshot: OvsSnapshot) -> bool:
    """Return True if the agent can no longer tag a moved device.

    It tags the uplink only in a round that began after the move.
    """
    bridge = snapshot.bridge(wiring.integration_bridge)
    uplink = snapshot.port(wiring.uplink)
    if not (bridge and bridge.controller and uplink):
        return True
    return uplink.tag not in (None, DEAD_VLAN)
