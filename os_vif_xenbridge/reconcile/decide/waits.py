# SPDX-License-Identifier: Apache-2.0
"""How long to wait for what sends no event.

A pause grows with the time for which nothing has changed, so it needs no
counter.
"""

from __future__ import annotations

from os_vif_xenbridge.reconcile.actions import Wait
from os_vif_xenbridge.reconcile.facts import Facts

_MAX_PAUSE = 30.0


def again(facts: Facts, obstacle: str, at_least: float = 0.1) -> Wait:
    return Wait(
        min(max(facts.unchanged_for / 8, at_least), _MAX_PAUSE), obstacle
    )


def for_neutron(facts: Facts, obstacle: str, at_least: float = 0.25) -> Wait:
    """Ask neutron now if its answer is old, and otherwise when it will be."""
    pause = min(max(facts.unchanged_for / 2, at_least), _MAX_PAUSE)
    if facts.current_answer and facts.answer_age < pause:
        return Wait(pause - facts.answer_age, obstacle)
    return Wait(pause, obstacle, asks_neutron=True)
