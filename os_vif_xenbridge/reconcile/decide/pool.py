# SPDX-License-Identifier: Apache-2.0
"""The rule that keeps a port with its VM in a XAPI pool."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from os_vif_xenbridge.backend import Reason
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.pool import PoolGuest
from os_vif_xenbridge.neutron import bindings
from os_vif_xenbridge.neutron.view import Answer
from os_vif_xenbridge.reconcile import wanted
from os_vif_xenbridge.reconcile.actions import Action, Take, Unplug, Unshare
from os_vif_xenbridge.reconcile.decide import moves, waits
from os_vif_xenbridge.reconcile.facts import Facts


def follow_vm(facts: Facts, findings: Sequence[Difference]) -> Action | None:
    """Keep a port with its pool's VM, through a host's reboot and a move."""
    if not (facts.settings.is_pool_without_nova and facts.has_credentials):
        return None
    answer, guest, nic = facts.current_answer, facts.pool_guest, facts.nic
    if answer is None:
        has_left = nic and facts.notes.used and not nic.is_in_use
        is_due = (
            facts.may_follow_its_vm or has_left or (nic and not facts.answer)
        )
        return waits.for_neutron(facts, moves.NO_ANSWER) if is_due else None
    if not (answer.port and answer.has_live_agent):
        return None
    if nic is None:
        return _plug_for_vm(facts, answer, guest) if guest else None
    if guest and facts.is_bound_to_other_member:
        if guest.is_here and nic.xapi.runs_here:
            return Take(facts.port_id)
        if guest.is_elsewhere and facts.notes.used and moves.has_left(answer):
            return Unplug(nic.wiring, Reason.MOVED, summary=moves.UNPLUGGED)
    is_young = facts.unchanged_for < moves.SECONDS_OF_ASKING_AFTER_A_GUEST
    if is_young and facts.notes.used and not nic.is_in_use:
        return waits.for_neutron(facts, "its VM may have moved", at_least=1)
    return None


def _plug_for_vm(
    facts: Facts, answer: Answer, guest: PoolGuest
) -> Action | None:
    port = answer.bound_here
    if port is None or guest.is_elsewhere:
        return None
    # The agent does not wire a new uplink for a port that is leaving.
    if bindings.destination(port):
        return Unshare(port.id)
    request = wanted.request_for_vm(port, guest, answer.mtu)
    plug = wanted.choose(request, None, port, facts.firewall, facts.settings)
    # As a repair, it also puts a running guest's devices back.
    return dataclasses.replace(
        plug, repairs=(), opens_later=True, summary="plugged again"
    )
