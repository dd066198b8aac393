# SPDX-License-Identifier: Apache-2.0
"""Put together the steps of each of a guest's NICs."""

from __future__ import annotations

from collections.abc import Iterator
import dataclasses

from os_vif_xenbridge.health.why import paths, steps
from os_vif_xenbridge.health.why.neutron import Comparison
from os_vif_xenbridge.health.why.steps import BROKEN, UNKNOWN, Path, Step
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import HostSnapshot, Stray
from os_vif_xenbridge.neutron.client import Neutron
from os_vif_xenbridge.ports import lookup
from os_vif_xenbridge.reconcile.findings import host as host_findings

_INSIDE = UNKNOWN, "its own addresses, routes and firewall cannot be seen"


def explain(
    host: Host, snapshot: HostSnapshot, guest: str, neutron: Neutron | None
) -> list[Step]:
    if guest in snapshot.unbridged:
        return [
            Step(None, "device", BROKEN, str(host_findings.unbridged(guest)))
        ]
    chosen = lookup.nics(snapshot, guest)
    strays = [each for each in chosen if isinstance(each, Stray)]
    # Only the chosen NICs are worth ovs-vswitchd's time.
    part = dataclasses.replace(
        snapshot,
        nics={p: nic for p, nic in snapshot.nics.items() if p in chosen},
        strays=strays,
    )
    host.inspect(part)
    part.nics = snapshot.nics | part.nics
    strayed = {stray.port_id for stray in strays}
    return [
        step
        for nic in chosen
        if isinstance(nic, Stray)
        or nic not in strayed
        or (nic in part.nics and part.nics[nic].devices)
        for step in _steps(host, part, nic, neutron)
    ]


def _steps(
    host: Host,
    snapshot: HostSnapshot,
    chosen: str | Stray,
    neutron: Neutron | None,
) -> Iterator[Step]:
    path: Path
    kind = None
    if isinstance(chosen, Stray):
        port_id, mac = chosen.port_id, chosen.mac
        path = paths.stray_path(host, snapshot, chosen, bool(neutron))
    elif unreadable := snapshot.unreadable.get(chosen):
        port_id, mac = chosen, ""
        path = {"wiring": lambda: (UNKNOWN, str(unreadable))}
    else:
        port_id, mac = chosen, snapshot.nics[chosen].wiring.mac
        kind = snapshot.nics[chosen].wiring.kind
        path = paths.nic_path(
            host, snapshot, snapshot.nics[chosen], bool(neutron)
        )
    if neutron:
        # What neutron has is a cause of much else, and its status an effect.
        theirs = Comparison(neutron, port_id, mac, kind)
        path = {"neutron": theirs.binding, **path, "status": theirs.status}
    return steps.follow(port_id, {"guest": lambda: _INSIDE, **path})
