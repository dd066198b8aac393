# SPDX-License-Identifier: Apache-2.0
"""What neutron's agent adds to a trunk, and we must allow for. No I/O.

The agent joins ``tbr-…`` to br-int with a patch pair for the parent port,
``tpt-…`` to ``tpi-…``, and one for each subport, ``spt-…`` to ``spi-…``. It
notes the trunk on the first other port that it finds on the bridge, and takes
the pairs down when a port with that note is deleted.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from os_vif_xenbridge.model import naming, rarp
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port

NO_NOTE: Mapping[str, None] = dict.fromkeys(
    ("bridge_name", "trunk_id", "subport_ids")
)
"""The ``external_ids`` of a port whose deletion the agent will ignore."""

_NEAR_ENDS = ("tpt-", "spt-")


def has_note(port: Port) -> bool:
    return naming.is_trunk_bridge(port.external_ids.get("bridge_name", ""))


def has_every_subport(uplink: Port | None, ends: Iterable[Port]) -> bool:
    """The agent lists the subports once it has made all of their pairs."""
    listed = uplink.external_ids.get("subport_ids") if uplink else None
    present = {end.iface_id for end in ends}
    return listed is not None and present >= {*naming.UUID.findall(listed)}


def vlan_of(far_end: Port, snapshot: OvsSnapshot) -> int:
    """Return the guest's VLAN that a pair carries. The parent's is 0."""
    near = snapshot.port(far_end.options["peer"])
    return (near and near.tag) or 0


def subports(bridge: str, snapshot: OvsSnapshot) -> list[rarp.Source]:
    ends = far_ends(bridge, snapshot) if naming.is_trunk_bridge(bridge) else []
    found = (rarp.Source(e.attached_mac, vlan_of(e, snapshot)) for e in ends)
    return [each for each in found if all(each)]


def is_parents_link(port: Port) -> bool:
    """Return True for the agent's patch with the parent's ``iface-id``."""
    return port.type == "patch" and port.name.startswith(("tpt-", "tpi-"))


def is_spare(bridge: str, leaving: set[str], snapshot: OvsSnapshot) -> bool:
    """Return True if only the agent's ports will stay on a trunk bridge."""
    return naming.is_trunk_bridge(bridge) and all(
        port.name == bridge
        or port.name in leaving
        or port.name.startswith(_NEAR_ENDS)
        for port in snapshot.ports_on(bridge)
    )


def far_ends(bridge: str, snapshot: OvsSnapshot) -> list[Port]:
    """Return the agent's ports whose peers are on this bridge."""
    return [
        far
        for near in snapshot.ports_on(bridge)
        if near.name.startswith(_NEAR_ENDS)
        and (far := snapshot.port(near.options.get("peer", "")))
        and far.options.get("peer") == near.name
        and far.bridge != bridge
    ]
