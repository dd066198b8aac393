# SPDX-License-Identifier: Apache-2.0
"""Unplug by whatever an operator calls a port."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge import exceptions, naming
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.ops import batch, inventory
from os_vif_xenbridge.ops.batch import Outcome
from os_vif_xenbridge.snapshot import HostSnapshot
from os_vif_xenbridge.wiring import Kind


def ports_called(snapshot: HostSnapshot, names: Sequence[str]) -> list[str]:
    return [_port_called(snapshot, name) for name in names]


def ports_of(snapshot: HostSnapshot, instance_id: str) -> list[str]:
    instance_id = instance_id.lower()
    port_ids = [
        port_id
        for port_id, nic in snapshot.nics.items()
        if nic.wiring.instance_id == instance_id
    ]
    if not port_ids and (
        instance_id in snapshot.nics or not is_whole_id(instance_id)
    ):
        raise exceptions.UsageError(
            f"{instance_id!r} is not an instance's UUID"
        )
    return port_ids


def is_whole_id(name: str) -> bool:
    return bool(naming.UUID.fullmatch(name.lower()))


def unplug(
    host: Host, snapshot: HostSnapshot, port_ids: Sequence[str], dry_run: bool
) -> list[Outcome]:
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

    return batch.each(port_ids, step)


def remove(
    host: Host, snapshot: HostSnapshot, port_id: str, is_orphan: bool = False
) -> None:
    kind = Kind.OVS if snapshot.has_ovs else Kind.LINUX_BRIDGE
    instance_id = None
    if nic := snapshot.nics.get(port_id):
        kind, instance_id = nic.wiring.kind, nic.wiring.instance_id
    host.unplug(port_id, kind, instance_id, is_orphan=is_orphan)


def _port_called(snapshot: HostSnapshot, name: str) -> str:
    if not is_whole_id(name):
        return inventory.find(snapshot, name)
    name = name.lower()
    if name not in snapshot.port_ids and (
        port_ids := ports_of(snapshot, name)
    ):
        raise exceptions.UsageError(
            f"{name} is an instance, with ports {', '.join(port_ids)}: name "
            "those, or give --instance"
        )
    # It need not be plugged, so that an unplug can be repeated.
    return name
