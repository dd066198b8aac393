# SPDX-License-Identifier: Apache-2.0
"""Read a port's facts. Only a port that needs a slow fact pays for it."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from os_vif_xenbridge.backend import Part
from os_vif_xenbridge.conf.settings import Settings
from os_vif_xenbridge.host import Host
from os_vif_xenbridge.model.snapshot import HostSnapshot
from os_vif_xenbridge.model.wiring import Wiring
from os_vif_xenbridge.neutron.view import Answer, View
from os_vif_xenbridge.reconcile import notes, wanted
from os_vif_xenbridge.reconcile.facts import Domain, Facts, Role
from os_vif_xenbridge.reconcile.start import Start
from os_vif_xenbridge.xen import domains


def from_snapshot(
    port_id: str,
    role: Role,
    settings: Settings,
    snapshot: HostSnapshot,
    view: View,
) -> Facts:
    answer = view.answers.get(port_id)
    return Facts(
        port_id=port_id,
        role=role,
        settings=settings,
        nic=snapshot.nics.get(port_id),
        unreadable=snapshot.unreadable.get(port_id),
        lost=snapshot.lost.get(port_id, ()),
        is_vswitchd_down=bool(snapshot.vswitchd_fault),
        notes=notes.of_port(port_id, settings.hypervisor_key),
        is_neutron_down=view.failure is not None,
        answer=answer,
        answer_age=0 if answer else math.inf,
    )


def has_slow_facts(facts: Facts) -> bool:
    return bool(facts.notes.moving_guest or facts.lost)


def slow_facts(host: Host, facts: Facts) -> Facts:
    """Add what only ovs-vswitchd or the toolstack can tell."""
    if facts.role is Role.PLUGIN or not has_slow_facts(facts):
        return facts
    uuid = facts.notes.moving_guest
    found: dict[str, Any] = {}
    if facts.notes.has_mover and facts.role is not Role.MOVER:
        uuid = None
    if uuid:
        found["domain"] = _domain(uuid)
    is_arriving = bool(uuid and facts.notes.arrival)
    if is_arriving or facts.lost:
        found["firewall"] = host.agent_firewall()
    return dataclasses.replace(facts, **found)


def with_proof(host: Host, facts: Facts) -> Facts:
    if (nic := facts.nic) is None:
        return facts
    wiring = _as_it_moves(nic.wiring, facts.notes, facts.answer)
    if facts.placement and facts.placement.wiring == wiring:
        # Unlike the mark, it tells whether the port is on two members.
        wiring = facts.placement.wiring
    nic = dataclasses.replace(nic, wiring=wiring, proof=host.proof(wiring))
    return dataclasses.replace(facts, nic=nic)


def _as_it_moves(
    wiring: Wiring, noted: notes.PortNotes, answer: Answer | None
) -> Wiring:
    """A port that is on two hosts can lose its firewall on either."""
    if not noted.moving_guest:
        return wiring
    port = answer.port if answer else None
    is_secured = port is None or port.has_port_security
    return dataclasses.replace(wiring, has_port_security=is_secured)


def for_start(host: Host, start: Start, role: Role, view: View) -> Facts:
    """Call it under the port's lock, so that a second guest sees this one."""
    port_id, settings = start.key.port_id, host.settings
    needs_ovs = wanted.needs_ovs(start.request(None), start.bound)
    found = host.recorded(port_id, needs_ovs)
    noted = notes.of_port(port_id, settings.hypervisor_key)
    if found and start.is_incoming:
        found = _as_it_moves(found, noted, view.answers.get(port_id))
    request = start.request(found)
    nic = host.read_nic(
        found or wanted.from_scratch(request, settings),
        without=() if found or needs_ovs else [Part.OVS],
    )
    return Facts(
        port_id=port_id,
        role=role,
        settings=settings,
        nic=nic if found else None,
        firewall=wanted.firewall_for(host, request, found, start.bound),
        notes=noted,
        is_neutron_down=view.failure is not None,
        start=start,
        users=[*nic.all_devices, *nic.others.elsewhere],
    )


def _domain(uuid: str) -> Domain:
    if (domain := domains.find(uuid)) is None:
        return Domain.ABSENT
    if domain.is_running:
        return Domain.RUNNING
    return Domain.PAUSED if domain.is_paused else Domain.HELD
