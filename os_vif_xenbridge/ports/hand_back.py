# SPDX-License-Identifier: Apache-2.0
"""Undo an adoption: put a guest's devices back on the integration bridge."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge.backend import Reason, Target
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.outcomes import SKIPPED, Outcome
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic, Stray
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.ports import batch


def hand_back(
    host: Host,
    snapshot: HostSnapshot,
    chosen: Sequence[str | Stray],
    dry_run: bool,
) -> list[Outcome]:
    def step(port_id: str) -> Outcome:
        if port_id in snapshot.unreadable:
            raise snapshot.unreadable[port_id].as_error()
        nic = snapshot.nics[port_id]
        if obstacle := _obstacle(nic, snapshot.has_xapi):
            return Outcome(port_id, SKIPPED, obstacle)
        wiring = nic.wiring
        place = (
            f"{', '.join(nic.device_names)} on {wiring.integration_bridge}; "
            "the port is then neutron's alone, which opens it a moment before "
            "it filters it"
        )
        if dry_run:
            return Outcome(port_id, "would-undo", place)
        host.unplug(Target.of(wiring, Reason.HANDED_BACK))
        return Outcome(port_id, "undone", place)

    port_ids = [each for each in chosen if isinstance(each, str)]
    return batch.each(port_ids, step) + [
        Outcome(each.port_id, "unchanged", str(each))
        for each in chosen
        if isinstance(each, Stray)
    ]


def _obstacle(nic: Nic, has_xapi: bool) -> str:
    wiring = nic.wiring
    if wiring.kind is not Kind.OVS or wiring.makes_tap:
        return "adopt never makes such a wiring: stop the guest, and unplug it"
    if has_xapi:
        return "XAPI's VIF has moved too: stop the guest, and unplug the port"
    if wiring.is_trunk:
        return (
            "neutron would take the trunk down with the uplink: stop the "
            "guest, and unplug the port"
        )
    if not nic.devices:
        return "no guest is running on it: run 'xenbridge unplug'"
    return ""
