# SPDX-License-Identifier: Apache-2.0
"""Unplug ports for an operator. A running guest's port needs force."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import InUseError, Target
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.ops import batch
from os_vif_xenbridge.ops.batch import Outcome


def ports_of(snapshot: HostSnapshot, instance_id: str) -> list[str]:
    instance_id = instance_id.lower()
    port_ids = [
        port_id
        for port_id, nic in snapshot.nics.items()
        if nic.wiring.instance_id == instance_id
    ]
    if not port_ids and (
        instance_id in snapshot.nics or not naming.UUID.fullmatch(instance_id)
    ):
        raise exceptions.UsageError(
            f"{instance_id!r} is not an instance's UUID"
        )
    return port_ids


def unplug(
    host: Host,
    snapshot: HostSnapshot,
    port_ids: Sequence[str],
    *,
    force: bool,
    dry_run: bool,
) -> list[Outcome]:
    def remove(port_id: str) -> Outcome:
        nic = snapshot.nics.get(port_id)
        in_use = f"in use by {nic.user}" if nic and nic.is_in_use else ""
        if in_use and not force:
            raise InUseError(in_use)
        if not dry_run:
            act = host.unplug if force else host.unplug_unused
            act(target(snapshot, port_id))
        if port_id not in snapshot.port_ids:
            return Outcome(port_id, "absent")
        return Outcome(
            port_id, "would-unplug" if dry_run else "unplugged", in_use
        )

    def step(port_id: str) -> Outcome:
        try:
            return remove(port_id)
        except InUseError as error:
            remedy = "stop the guest, or give --force"
            return Outcome(port_id, batch.SKIPPED, f"{error}: {remedy}")

    return batch.each(port_ids, step)


def target(snapshot: HostSnapshot, port_id: str) -> Target:
    if nic := snapshot.nics.get(port_id):
        return Target(port_id, nic.wiring.kind, nic.wiring.instance_id)
    return Target(port_id, Kind.OVS if snapshot.has_ovs else Kind.LINUX_BRIDGE)
