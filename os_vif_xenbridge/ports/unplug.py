# SPDX-License-Identifier: Apache-2.0
"""Unplug ports for an operator. A running guest's port needs force."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.backend import InUseError, Reason, Target
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.outcomes import SKIPPED, Outcome
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.ports import batch
from os_vif_xenbridge.reconcile import notes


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
    reason = Reason.REQUESTED if force else Reason.IDLE

    def remove(port_id: str) -> Outcome:
        nic = snapshot.nics.get(port_id)
        in_use = f"in use by {nic.user}" if nic and nic.is_in_use else ""
        if in_use and not force:
            raise InUseError(in_use)
        if not dry_run:
            _remove(host, target(snapshot, port_id, reason), nic)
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
            return Outcome(port_id, SKIPPED, f"{error}: {remedy}")

    return batch.each(port_ids, step)


def target(snapshot: HostSnapshot, port_id: str, reason: Reason) -> Target:
    if nic := snapshot.nics.get(port_id):
        return Target.of(nic.wiring, reason)
    return Target(
        port_id, Kind.OVS if snapshot.has_ovs else None, None, reason
    )


def _remove(host: Host, port: Target, nic: Nic | None) -> None:
    with host.locked(port.port_id):
        # Otherwise the daemon would plug it again, as xenstore names it.
        if nic and any(device.bridge_key for device in nic.all_devices):
            key = host.settings.hypervisor_key
            notes.write(notes.Note(notes.Kind.UNPLUGGED, key, port.port_id))
        host.unplug(port)
