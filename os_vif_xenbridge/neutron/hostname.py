# SPDX-License-Identifier: Apache-2.0
"""Find this host among neutron's agents. No I/O.

The OVS agent often has the short name, and OVN the full one. Neutron binds a
port only under the name that a live agent has, in that agent's spelling.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
import re
from typing import NamedTuple

from os_vif_xenbridge import exceptions

_L2_AGENTS = ("Open vSwitch agent", "Linux bridge agent", "OVN Controller")


class Agent(NamedTuple):
    type: str
    is_alive: bool
    host: str = ""
    physnets: frozenset[str] = frozenset()
    """The physical networks that it has a mapping for."""

    @property
    def name(self) -> str:
        is_ovn = self.type.startswith("OVN")
        return "ovn-controller" if is_ovn else f"the {self.type}"

    @property
    def wires_ports(self) -> bool:
        return self.type.startswith(_L2_AGENTS)


def without_comment(option: str) -> str:
    """Oslo.config leaves a comment at the end of a line in the value."""
    return re.split(r"[\s#;]", option.strip())[0].strip("\"'")


def is_same_host(one: str, other: str) -> bool:
    """Return True if the names differ only in case, or one lacks a domain."""
    shorter, longer = sorted((_canonical(one), _canonical(other)), key=len)
    is_address = longer.replace(".", "").isdecimal()
    return shorter == longer or (
        not is_address and shorter == longer.partition(".")[0]
    )


def own_agents(names: Sequence[str], agents: Iterable[Agent]) -> list[Agent]:
    """Return the agents that wire this host's ports. They have one name.

    A live agent wins over a dead one, and then an exact name over another.
    """
    fitting = [
        agent
        for agent in agents
        if agent.wires_ports
        and any(is_same_host(agent.host, n) for n in names)
    ]
    hosts = {a.host for a in fitting if a.is_alive} or {
        a.host for a in fitting
    }
    hosts = next(({name} for name in names if name in hosts), hosts)
    if len(hosts) > 1:
        raise exceptions.UsageError(
            f"neutron has agents on {' and '.join(sorted(hosts))}: set host "
            "in [DEFAULT] to the name that is this host's"
        )
    return [agent for agent in fitting if agent.host in hosts]


def _canonical(name: str) -> str:
    return name.lower().removesuffix(".")
