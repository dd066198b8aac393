# SPDX-License-Identifier: Apache-2.0
"""Compare one plugged port with its mark, without a `host.Host`.

It has the back ends' own planners judge, but imports none of the libraries
that a change needs: they take longer to load than a guest's start may wait.
"""

from __future__ import annotations

import subprocess

from os_vif_xenbridge import marks, stock_ovs
from os_vif_xenbridge.linux import snapshot as linux
from os_vif_xenbridge.linux.privsep import sysfs
from os_vif_xenbridge.ovs.db import dump
from os_vif_xenbridge.ovs.plan import ownership, plug
from os_vif_xenbridge.ovs.snapshot import FrozenSnapshot
from os_vif_xenbridge.snapshot import GuestDevice, Nic
from os_vif_xenbridge.wiring import Kind


def whole_nic(port_id: str) -> Nic | None:
    """Return the port's NIC, if it is sure that a plug would do nothing."""
    wiring, rows = linux.recorded(port_id), None
    if wiring is None or wiring.needs_ovs:
        try:
            rows = dump.read(stock_ovs.connection())
        except (OSError, subprocess.SubprocessError):
            return None
        wiring = marks.decode_if_whole(ownership.recorded(port_id, rows) or "")
    if wiring is None or (wiring.needs_netlink and linux.examine(wiring)[1]):
        return None
    nic = Nic(wiring)
    if rows is not None:
        _look_in_ovs(nic, rows)
    linux.describe(nic)
    return None if nic.differences else nic


def _look_in_ovs(nic: Nic, rows: FrozenSnapshot) -> None:
    wiring = nic.wiring
    ifindexes = {
        name: index
        for name in plug.devices_we_make(wiring)
        if (index := sysfs.ifindex(name))
    }
    context = plug.Context(
        ifindexes, local_port_is_blocked=False, under_xapi=False, now=0
    )
    nic.differences = plug.plan(wiring, context, rows).differences
    if wiring.kind is Kind.OVS:
        guests = ownership.guest_devices(wiring.port_id, rows)
        nic.devices = [GuestDevice(row.name, row.mtu) for row in guests]
