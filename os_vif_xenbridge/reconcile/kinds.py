# SPDX-License-Identifier: Apache-2.0
"""Take the kind of a port from evidence.

With neutron's iptables_hybrid firewall, a plain OVS port works, and has no
security groups. So the kind is never left to a default. No I/O.
"""

from __future__ import annotations

from typing import NamedTuple

from os_vif_xenbridge.model import naming
from os_vif_xenbridge.model.proof import AgentFirewall, Driver
from os_vif_xenbridge.model.wiring import Kind
from os_vif_xenbridge.neutron.client import NeutronPort


class Evidence(NamedTuple):
    kind: Kind
    source: str
    """Completes "since …"."""
    linux_bridge: str | None
    bridge: str | None = None
    """Only neutron names the integration bridge."""


def evidence(
    port_id: str, bound: NeutronPort | None, firewall: AgentFirewall | None
) -> Evidence | None:
    """Return the best evidence for the port's kind, or None.

    :param bound: the port, if neutron has it bound to this host.
    """
    binding = binding_evidence(bound) if bound else None
    if binding and binding.kind is not Kind.OVS:
        return binding
    # A binding can be older than a change of the agent's firewall.
    if firewall and firewall.needs_hybrid:
        qbr = naming.device_name("qbr", port_id.lower())
        bridge = binding.bridge if binding else None
        return Evidence(Kind.HYBRID, firewall.evidence, qbr, bridge)
    if firewall and firewall.driver is Driver.FLOWS and not binding:
        return Evidence(Kind.OVS, firewall.evidence, None)
    return binding


def binding_evidence(port: NeutronPort) -> Evidence:
    bridge, linux_bridge = port.bridges
    kind = Kind.with_bridges(bridge, linux_bridge)
    return Evidence(kind, "neutron has bound it so", linux_bridge, bridge)
