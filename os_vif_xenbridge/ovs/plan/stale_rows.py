# SPDX-License-Identifier: Apache-2.0
"""Rows that have outlived their devices, as after a power cut. No I/O.

Open vSwitch knows a device only by its name, and Xen and libvirt use names
again. Such a row would put the next guest with that name on this network.
"""

from __future__ import annotations

from collections.abc import Iterable
import re

from os_vif_xenbridge.model import marks, naming
from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.wiring import Create, Wiring
from os_vif_xenbridge.ovs.plan import claims, ownership, trunks
from os_vif_xenbridge.ovs.plan.changes import Plan
from os_vif_xenbridge.ovs.snapshot import Bridge, OvsSnapshot, Port, RowChange
from os_vif_xenbridge.xen import names as xen_names

_LIBVIRTS_NAME = re.compile(r"vnet\d+")
# The second is the kernel's answer for a device that is on a Linux bridge.
_NO_DEVICE = ("No such device", "Device or resource busy")


def is_dead(row: Port, rows: Iterable[Port], wiring: Wiring) -> bool:
    """Return True if the row's NIC has no device, and expects none.

    :param rows: all of the port's guest devices.
    """
    if wiring.create is not Create.NOTHING and row.name == wiring.vif_name:
        return False
    is_reused = (
        claims.is_xen_device(row)
        or _LIBVIRTS_NAME.fullmatch(row.name)
        or row.name == naming.guest_device_name(wiring.port_id)
    )
    # A dead tap beside a live vif is normal, and Xen removes it when the
    # domain ends.
    nic = xen_names.nic_key(row.name)
    return bool(is_reused) and all(
        _has_no_device(each)
        for each in rows
        if xen_names.nic_key(each.name) == nic
    )


def remove_dead(row: Port, plan: Plan) -> None:
    plan.remove(row, "a row with no device", harmless=True)


def remove_taken(row: Port, plan: Plan) -> None:
    found = f"on {row.bridge}, where it holds another guest's device"
    plan.remove(row, found, code=Code.STALE_ROW)


def is_removal_of_taken(change: RowChange) -> bool:
    """Return True if the change removed a stale row. No undo restores it."""
    row = change.before
    return (
        change.after is None
        and isinstance(row, Port)
        and row.is_live
        and claims.is_xen_device(row)
    )


def among(names: Iterable[str], snapshot: OvsSnapshot) -> Plan:
    """Remove those of these rows that have no device."""
    plan = Plan()
    for row in filter(None, map(snapshot.port, names)):
        if _has_no_device(row):
            remove_dead(row, plan)
    return plan


def sweep(snapshot: OvsSnapshot) -> Plan:
    """Remove the dead rows of every interim bridge."""
    plan = Plan()
    for bridge in snapshot.records():
        if not (isinstance(bridge, Bridge) and bridge.owner):
            continue
        is_interim = bridge.name == naming.device_name("xbr", bridge.owner)
        if not is_interim or marks.later_format(bridge.mark):
            continue
        if wiring := marks.decode_if_whole(bridge.mark):
            rows = ownership.guest_devices(wiring.port_id, snapshot)
            for row in rows:
                if is_dead(row, rows, wiring) and not trunks.has_note(row):
                    remove_dead(row, plan)
    return plan


def _has_no_device(row: Port) -> bool:
    return row.ofport == -1 and any(
        error in (row.error or "") for error in _NO_DEVICE
    )


def release_names(names: Iterable[str], snapshot: OvsSnapshot) -> Plan:
    """Remove the rows that have the names of a device that is new."""
    plan = Plan()
    for row in filter(None, map(snapshot.port, names)):
        if row.type in ("", "system") and not row.owner:
            remove_taken(row, plan)
    return plan
