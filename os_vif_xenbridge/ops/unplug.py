# SPDX-License-Identifier: Apache-2.0
"""Unplug by whatever an operator calls a port."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge import naming
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.ops import batch, inventory
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.snapshot import HostSnapshot
from os_vif_xenbridge.wiring import Kind


def unplug(
    host: Host, snapshot: HostSnapshot, names: Sequence[str], dry_run: bool
) -> list[Outcome]:
    """Unplug the named ports, or else all."""

    def step(port_id: str) -> Outcome:
        if not dry_run:
            remove(host, snapshot, port_id)
        if port_id not in snapshot.port_ids:
            return Outcome(port_id, "absent")
        nic = snapshot.nics.get(port_id)
        cut_off = ", ".join(nic.device_names) if nic else ""
        return Outcome(
            port_id,
            "would-unplug" if dry_run else "unplugged",
            f"in use by {cut_off}" if cut_off else "",
        )

    # Any whole id is accepted, so that an unplug can be repeated.
    named = [
        name.lower()
        if naming.UUID.fullmatch(name.lower())
        else inventory.find(snapshot, name)
        for name in names
    ]
    return batch.each(named or snapshot.port_ids, step)


def remove(host: Host, snapshot: HostSnapshot, port_id: str) -> None:
    if nic := snapshot.nics.get(port_id):
        host.unplug(port_id, nic.wiring.kind, nic.wiring.instance_id)
    else:
        kind = Kind.OVS if snapshot.has_ovs else Kind.LINUX_BRIDGE
        host.unplug(port_id, kind)
