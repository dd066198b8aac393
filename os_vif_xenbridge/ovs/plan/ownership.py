# SPDX-License-Identifier: Apache-2.0
"""Which rows belong to a port, and which are its guest's. No I/O."""

from __future__ import annotations

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port, Record


def marked_records(port_id: str, snapshot: OvsSnapshot) -> list[Record]:
    """Return what bears the port's mark, if this release can read it."""
    found = snapshot.owned_by(port_id)
    for record in found:
        marks.require_known_format(record.mark)
    return found


def recorded(port_id: str, snapshot: OvsSnapshot) -> str | None:
    """Return one of the port's marks, the interim bridge's for choice."""
    found = marked_records(port_id, snapshot)
    bridge = naming.interim_bridge_name(port_id)
    found.sort(key=lambda record: record.name != bridge)
    return found[0].mark if found else None


def is_ours(record: Record, port_id: str, has_marks: bool) -> bool:
    """Say whether a row under one of our ``xb…`` names is this port's.

    One that has lost its mark still is, while another row has kept it.
    """
    return record.owner == port_id or (record.owner is None and has_marks)


def guest_devices(port_id: str, snapshot: OvsSnapshot) -> list[Port]:
    """Return what is on the interim bridge besides our own ports."""
    bridge = naming.interim_bridge_name(port_id)
    own = (bridge, *link_names(port_id))
    return [port for port in snapshot.ports_on(bridge) if port.name not in own]


def link_names(port_id: str) -> tuple[str, str]:
    return naming.device_name("xbi", port_id), naming.device_name(
        "xbu", port_id
    )
