# SPDX-License-Identifier: Apache-2.0
"""The race between a move and neutron's OVS agent. No I/O.

The agent works in rounds. It finds a port's device by its ``iface-id``, and
later in the round tags it by name, wherever it is by then. On an interim
bridge that tag cuts the guest off.
"""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge.model.wiring import DEAD_VLAN, Wiring
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port, RowChange

MAX_ROUND_SECONDS = 10
"""How long to wait if the agent is stopped, or the port is disabled."""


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
