# SPDX-License-Identifier: Apache-2.0
"""Compare one plugged port with its mark, without a `host.Host`.

It has the back ends' own planners judge, but imports none of the libraries
that a change needs: they take longer to load than a guest's start may wait.
"""

from __future__ import annotations

import subprocess

from os_vif_xenbridge.conf import stock_ovs
from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import agent, firewall, sysfs
from os_vif_xenbridge.linux import snapshot as linux
from os_vif_xenbridge.model import marks
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.ovs.ovsdb import dump
from os_vif_xenbridge.ovs.plan import facts, ownership, plug
from os_vif_xenbridge.ovs.snapshot import FrozenSnapshot


def whole_nic(port_id: str, deadline: Deadline) -> Nic | None:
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
    host = HostSnapshot(nics={port_id: nic})
    if rows is not None:
        _look_in_ovs(nic, rows)
        host.ovs_ports = {row.name for row in rows.ports()}
    linux.KernelSnapshot.take().describe(host, deadline)
    is_whole = not (nic.differences or nic.stale or nic.unbridged)
    return nic if is_whole and _is_filtered(wiring.kind, deadline) else None


def _is_filtered(kind: Kind, deadline: Deadline) -> bool:
    if kind is not Kind.OVS:
        return firewall.is_complete(deadline)
    on_host = agent.firewall_on_host(deadline)
    return not (on_host and on_host.needs_hybrid)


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
    facts.describe(nic, rows)
