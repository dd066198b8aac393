# SPDX-License-Identifier: Apache-2.0
"""The races between a running guest and neutron's OVS agent. No I/O.

The agent works in rounds. It finds a port's device by its ``iface-id``, and
later in the round tags it by name, wherever it is by then. On an interim
bridge that tag cuts the guest off.

It also tags a new port before it installs the firewall. Between the two, every
frame passes.
"""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge.model.wiring import DEAD_VLAN, Wiring
from os_vif_xenbridge.ovs.plan import facts, trunks
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port, RowChange


def would_wire_again(wiring: Wiring, snapshot: OvsSnapshot) -> bool:
    """Return True if the agent would give a new uplink a new firewall."""
    # A trunk's firewall is on the agent's own ports, which outlive an uplink.
    return facts.has_agent(wiring, snapshot) and not (
        wiring.is_trunk
        and trunks.far_ends(wiring.integration_bridge, snapshot)
    )


def ports_to_filter(
    wiring: Wiring, snapshot: OvsSnapshot
) -> list[Port] | None:
    """Return the ports that get the NIC's firewall, or None before its tag.

    There are none under OVN, which opens and filters a port in one step.
    """
    if (uplink := snapshot.port(wiring.uplink)) is None:
        return None
    if uplink.is_bound_by_ovn:
        return []
    ports = [uplink]
    if wiring.is_trunk:
        far_ends = trunks.far_ends(wiring.integration_bridge, snapshot)
        ports = far_ends if trunks.has_every_subport(uplink) else []
    return ports if ports and all(map(_is_tagged, ports)) else None


def renews_uplink(wiring: Wiring, changes: Sequence[RowChange]) -> bool:
    return any(
        change.record.name == wiring.uplink
        and not (change.before and change.after)
        for change in changes
    )


def has_guest(
    wiring: Wiring, planned: Sequence[RowChange], snapshot: OvsSnapshot
) -> bool:
    """Return True if a running guest is, or will be, on the interim bridge."""
    moves_a_device = any(
        isinstance(change.before, Port)
        and isinstance(change.after, Port)
        and change.before.is_live
        and change.before.bridge != change.after.bridge
        for change in planned
    )
    return moves_a_device or bool(facts.live_devices(wiring, snapshot))


def lost_a_device(wiring: Wiring, written: Sequence[RowChange]) -> bool:
    return any(
        isinstance(change.before, Port)
        and isinstance(change.after, Port)
        and change.before.iface_id == wiring.iface_id
        and change.after.iface_id is None
        for change in written
    )


def _is_tagged(port: Port) -> bool:
    return port.tag not in (None, DEAD_VLAN)
