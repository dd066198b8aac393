# SPDX-License-Identifier: Apache-2.0
"""Decide from evidence whether neutron filters a port. No I/O.

Neutron's OVS agent first tags a port, and later gives it a firewall. Between
the two every frame passes, and after a reboot the old tag is there at once. So
a guest's frames wait at its gate. docs/gate.md lists the proofs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
import dataclasses
import enum
from typing import NamedTuple

from os_vif_xenbridge.model.wiring import OPEN, SHUT, Gate, Kind, Wiring


class Manager(str, enum.Enum):
    """The program that wires the ports of an integration bridge."""

    AGENT = "neutron's agent"
    OVN = "ovn-controller"


class Driver(enum.IntEnum):
    """How security groups are enforced. In doubt, the highest counts."""

    NOOP = enum.auto()
    FLOWS = enum.auto()
    IPTABLES = enum.auto()


class AgentFirewall(NamedTuple):
    driver: Driver
    evidence: str

    @property
    def needs_hybrid(self) -> bool:
        return self.driver is Driver.IPTABLES


class Flows(enum.Enum):
    """What the integration bridge does with one port's frames."""

    LOST = enum.auto()
    """It has no flow for them, or ovs-vswitchd is not running."""
    NO_FILTER = enum.auto()
    ANTI_SPOOFING = enum.auto()
    """The agent's last step for a port, unless its firewall is in flows."""
    FIREWALL = enum.auto()
    OLD_FIREWALL = enum.auto()
    """It still works, but the agent may be about to delete it."""
    NO_ANSWER = enum.auto()


@dataclasses.dataclass(frozen=True)
class FilteredPort:
    """A port that neutron should filter: the uplink, or one of a trunk's."""

    name: str
    bridge: str
    mac: str
    tag: int | None
    is_wired: bool
    vlan: int = 0
    """The guest's VLAN that it carries."""
    flows: Flows | None = None
    """None if this process has no way to read them."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SwitchEvidence:
    """What Open vSwitch shows of a port."""

    manager: Manager | None
    gate: Gate = OPEN
    has_guest: bool = False
    ports: Sequence[FilteredPort] = ()
    is_complete: bool = True
    """No more of a trunk's ports are expected."""
    agent_has_finished: bool = False
    """It has removed `ovs.plan.gate.PENDING` from the uplink."""
    has_firewall_tables: bool = False
    has_detour: bool = False


class KernelEvidence(NamedTuple):
    """What the host's processes, files and iptables show of an agent."""

    firewall: AgentFirewall | None = None
    rules: Mapping[str, bool] = {}
    """The devices that it has rules for. False if they accept everything."""


@dataclasses.dataclass(frozen=True)
class Proof:
    """What a port's gate should be, and why."""

    gate: Gate = OPEN
    lack: str = ""
    """What is missing. Empty if the port is filtered, or never will be."""
    is_wired: bool = True
    would_leak: bool = False
    """It is known that an open gate would let unfiltered frames pass."""
    needs_new_uplink: bool = False
    is_on_uplink: bool = False
    """It holds only for as long as the port keeps its uplink."""
    is_expiring: bool = False
    """The port is still filtered, by flows that may be about to go."""
    has_detour: bool = False
    """Known only for a moving port. Its loss is a change, which renews it."""


class _Lack(NamedTuple):
    text: str
    is_known: bool = True
    needs_new_uplink: bool = False


_Kernel = Callable[[], KernelEvidence]


def of_linux_bridge_port(wiring: Wiring, kernel: KernelEvidence) -> Proof:
    has_firewall = (
        kernel.firewall and kernel.firewall.driver is not Driver.NOOP
    )
    if has_firewall and wiring.vif_name not in kernel.rules:
        return Proof(SHUT, _no_rules(wiring), would_leak=True)
    return Proof()


def of_ovs_port(
    wiring: Wiring, switch: SwitchEvidence, kernel: _Kernel
) -> Proof:
    """:param kernel: is called only if the flows do not settle it."""
    if switch.manager is None:
        return Proof()
    lacks = {
        port: _lack_of(port, wiring, switch, kernel) for port in switch.ports
    }
    # A trunk's firewall is on the agent's own ports, which outlive an uplink.
    is_on_uplink = not wiring.is_trunk
    missing = [*filter(None, lacks.values())]
    if not (switch.ports and switch.is_complete):
        missing.append(_Lack(_not_wired(switch.manager, wiring.uplink)))
    if not missing:
        return Proof(is_on_uplink=is_on_uplink, has_detour=switch.has_detour)
    is_wired = any(port.is_wired for port in switch.ports)
    passing = (port.vlan for port, lack in lacks.items() if lack is None)
    gate = Gate(tuple(sorted(passing)))
    text, is_known, needs_new_uplink = missing[0]
    would_leak = any(
        lack
        and lack.is_known
        and port.flows not in (None, Flows.LOST, Flows.OLD_FIREWALL)
        for port, lack in lacks.items()
    )
    is_blind = all(port.flows is None for port in switch.ports)
    # An idle gate costs nothing when shut, if we can see when to open it.
    if not is_known and (switch.has_guest or is_blind):
        gate = switch.gate
    return Proof(
        *(gate, text, is_wired, would_leak, needs_new_uplink, is_on_uplink),
        is_expiring=any(p.flows is Flows.OLD_FIREWALL for p in switch.ports),
        has_detour=switch.has_detour,
    )


def _lack_of(
    port: FilteredPort, wiring: Wiring, switch: SwitchEvidence, kernel: _Kernel
) -> _Lack | None:
    assert switch.manager
    if not port.is_wired:
        return _Lack(_not_wired(switch.manager, port.name))
    if port.flows is Flows.FIREWALL:
        return None
    if port.flows is Flows.OLD_FIREWALL:
        return _Lack(f"neutron's agent has restarted, and skips {port.name}")
    if port.flows is Flows.NO_ANSWER:
        return _Lack("ovs-vswitchd does not answer", is_known=False)
    if port.flows is Flows.LOST:
        return _Lack(f"{port.bridge} has no flows for {port.name}")
    if switch.manager is Manager.OVN:
        is_open = port.flows is Flows.NO_FILTER
        text = f"ovn-controller has no port security for {port.name}"
        return _Lack(text) if is_open else None
    if port.flows is None and wiring.kind is Kind.OVS:
        # A trunk's ports are the agent's own, so only their tags can be seen.
        is_done = switch.agent_has_finished or wiring.is_trunk
        return None if is_done else _Lack(_no_firewall(port), is_known=False)
    return _lack_without_flows(port, wiring, switch, kernel())


def _lack_without_flows(
    port: FilteredPort,
    wiring: Wiring,
    switch: SwitchEvidence,
    kernel: KernelEvidence,
) -> _Lack | None:
    """Judge a wired port that the openvswitch firewall does not have."""
    driver = kernel.firewall.driver if kernel.firewall else None
    if driver is Driver.NOOP:
        return None
    if driver is None and switch.has_firewall_tables:
        driver = Driver.FLOWS
    if driver is Driver.IPTABLES or (
        not driver and wiring.kind is Kind.HYBRID
    ):
        return _lack_under_iptables(port, wiring, kernel)
    if port.flows is Flows.ANTI_SPOOFING:
        return None
    if driver:
        return _Lack(_no_firewall(port))
    # It may be the noop firewall, which writes nothing without port security.
    # The agent's word counts only if it came after the gate was shut.
    if wiring.is_trunk or (switch.agent_has_finished and switch.gate == SHUT):
        return None
    return _Lack(_no_firewall(port), is_known=False)


def _lack_under_iptables(
    port: FilteredPort, wiring: Wiring, kernel: KernelEvidence
) -> _Lack | None:
    has_port_security = kernel.rules.get(wiring.vif_name)
    has_last_step = port.flows is Flows.ANTI_SPOOFING
    if has_port_security is False:
        return None
    if wiring.kind is Kind.OVS:
        return _Lack("iptables cannot filter a plain OVS port")
    if has_port_security is None:
        # The agent gives no rules to a port that it has once refused.
        return _Lack(_no_rules(wiring), needs_new_uplink=has_last_step)
    if has_last_step or port.flows is None:
        return None
    return _Lack(f"neutron's agent has no anti-spoofing for {port.name}")


def _not_wired(manager: Manager, port: str) -> str:
    return f"{manager.value} has not wired {port}"


def _no_firewall(port: FilteredPort) -> str:
    return f"neutron's agent has given {port.name} no firewall"


def _no_rules(wiring: Wiring) -> str:
    return f"neutron's agent has no iptables rules for {wiring.vif_name}"
