# SPDX-License-Identifier: Apache-2.0
"""From a port's facts to its findings and its next action. No I/O.

Each rule looks at one concern, and returns an action or None. The rules act on
the present state, so a missed event or a restart loses nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from os_vif_xenbridge.model.differences import Difference
from os_vif_xenbridge.reconcile.actions import Action, Wait
from os_vif_xenbridge.reconcile.decide import member, moves, starts, upkeep
from os_vif_xenbridge.reconcile.facts import Facts, Role
from os_vif_xenbridge.reconcile.findings import port

_Rule = Callable[[Facts, Sequence[Difference]], Action | None]

_RULES: dict[Role, Sequence[_Rule]] = {
    Role.DAEMON: (
        upkeep.gate,
        upkeep.announce,
        moves.detour,
        upkeep.restore,
        moves.arrival,
        moves.departure,
        moves.unchecked_start,
        moves.old_share,
        moves.release,
        upkeep.link_type,
        upkeep.repair,
        upkeep.refresh_answer,
        upkeep.keep_notes,
    ),
    Role.PLUGIN: (upkeep.gate, upkeep.announce, upkeep.link_type),
    Role.MEMBER: (member.detour, member.place, upkeep.gate, upkeep.repair),
    Role.SCRIPT: (),
    Role.OPERATOR: (upkeep.restore, upkeep.repair_on_request),
    Role.MOVER: (upkeep.gate, moves.arrival),
}


class Verdict(NamedTuple):
    facts: Facts
    findings: Sequence[Difference]
    action: Action | None


def decide(facts: Facts) -> Verdict:
    """The first rule with work to do wins. Otherwise the shortest wait."""
    if facts.start:
        return Verdict(facts, (), starts.attach(facts, facts.start))
    findings, waits = port.findings(facts), []
    for rule in () if facts.unreadable else _RULES[facts.role]:
        action = rule(facts, findings)
        if isinstance(action, Wait):
            waits.append(action)
        elif action:
            return Verdict(facts, findings, action)
    return Verdict(facts, findings, _shortest(waits) if waits else None)


def _shortest(waits: Sequence[Wait]) -> Wait:
    return Wait(
        min(wait.seconds for wait in waits),
        waits[0].obstacle,
        any(wait.asks_neutron for wait in waits),
    )
