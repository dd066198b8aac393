# SPDX-License-Identifier: Apache-2.0
"""Which rows belong to a port, and which are its guest's. No I/O."""

from __future__ import annotations

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.ovs.snapshot import OvsSnapshot, Port, Record


def marked_records(port_id: str, snapshot: OvsSnapshot) -> list[Record]:
    """Return the rows with the port's mark. Raise for a later format."""
    found = snapshot.owned_by(port_id)
    for record in found:
        marks.require_known_format(record.mark)
    return found


def recorded(port_id: str, snapshot: OvsSnapshot) -> str | None:
    """Return one of the port's marks. Prefer the interim bridge's."""
    found = marked_records(port_id, snapshot)
    bridge = naming.interim_bridge_name(port_id)
    found.sort(key=lambda record: record.name != bridge)
    return found[0].mark if found else None


def mark_behind(device: str, snapshot: OvsSnapshot) -> str | None:
    """Return the mark of the interim bridge on which a device has a row."""
    row = snapshot.port(device)
    bridge = snapshot.bridge(row.bridge) if row else None
    return bridge.mark if bridge and bridge.name.startswith("xbr") else None


def is_ours(record: Record, port_id: str, has_marks: bool) -> bool:
    """Return True if a row with one of our ``xb…`` names is this port's.

    A row that has lost its mark counts, if another row still has the mark.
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


def with_ineffective_limit_or_mirror(snapshot: OvsSnapshot) -> list[str]:
    """Return the ports that need a plug before a limit or a mirror works."""
    owners = {
        row.owner
        for row in snapshot.limited_or_mirrored()
        if row.owner
        and row.name == naming.device_name("xbu", row.owner)
        and (row.needs_device or row.hides_from_mirror)
    }
    return sorted(owners)
