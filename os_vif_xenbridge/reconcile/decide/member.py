# SPDX-License-Identifier: Apache-2.0
"""The rules that give a pool member the ports that are placed on it."""

from __future__ import annotations

from collections.abc import Sequence

from os_vif_xenbridge.backend import Reason
from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.model.wiring import DEAD_VLAN
from os_vif_xenbridge.reconcile.actions import Action, Detour, Plug, Unplug
from os_vif_xenbridge.reconcile.decide import moves
from os_vif_xenbridge.reconcile.facts import Facts


def place(facts: Facts, findings: Sequence[Difference]) -> Action | None:
    if facts.placement is None:
        return None
    wanted, nic = facts.placement.wiring, facts.nic
    if nic and (
        wanted is None or wanted.instance_id != nic.wiring.instance_id
    ):
        return Unplug(nic.wiring, Reason.REQUESTED)
    if wanted and (nic is None or nic.wiring != wanted):
        return Plug(wanted, opens_later=True, seeks_devices=False)
    return None


def detour(facts: Facts, findings: Sequence[Difference]) -> Action | None:
    """Let this member's VMs reach a VM that is wired on two members.

    After an unplug the detour stays, until the agent has dropped the port.
    """
    nic, placement = facts.nic, facts.placement
    if not (nic and placement and placement.wiring):
        return None
    if not nic.wiring.has_port_security:
        is_on = facts.detour_age < Detour.SECONDS
        return Detour(nic.wiring, is_wanted=False) if is_on else None
    if nic.vlan in (None, DEAD_VLAN):
        return None
    return moves.keep_up(facts, Detour(nic.wiring, is_wanted=True))
