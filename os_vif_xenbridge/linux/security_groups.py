# SPDX-License-Identifier: Apache-2.0
"""Find what leaves a port's security groups open, or the host exposed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import dataclasses
import re

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import agent, firewall, plan, sysfs
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.snapshot import AgentFirewall, HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring

_SYSCTL = "/proc/sys/net/bridge/bridge-nf-call-{}"


def inspect(host: HostSnapshot, deadline: Deadline) -> None:
    """Add each fault to the NIC that it concerns."""
    if not host.nics:
        return
    on_host = agent.firewall_on_host(deadline)
    needs_hybrid = bool(on_host and on_host.needs_hybrid)
    bridged = []
    for nic in host.nics.values():
        if nic.wiring.kind is not Kind.OVS:
            bridged.append(nic)
            host.add_faults(nic, *_bypassing_iptables(nic.wiring))
        elif on_host and needs_hybrid:
            host.add_faults(nic, _wrong_kind(nic, on_host))
    if bridged and firewall.can_read():
        _inspect_rules(host, bridged, needs_hybrid, deadline)


def _wrong_kind(nic: Nic, on_host: AgentFirewall) -> Difference:
    wiring = nic.wiring
    return Difference(
        Code.WRONG_KIND,
        f"port {wiring.port_id}",
        f"a hybrid port, since {on_host.evidence}",
        "a plain OVS port, on which security groups do nothing",
        "detach the port from its server and attach it again, so that "
        "neutron binds it as hybrid"
        if nic.belongs_to_nova()
        else "",
    )


def _bypassing_iptables(wiring: Wiring) -> Iterator[Difference]:
    """Yield the reasons why the port's bridge bypasses iptables.

    A plug can fix that for a ``qbr…``, which is ours.
    """
    bridge = wiring.linux_bridge
    subject, wanted = f"bridge {bridge}", "its frames filtered by iptables"
    sysctls = {
        each: sysfs.read(_SYSCTL.format(each)) for each in sysfs.IPTABLES
    }
    if None in sysctls.values():
        yield Difference(
            Code.FIREWALL_OFF,
            subject,
            wanted,
            "no br_netfilter, so security groups do nothing",
            "run 'modprobe br_netfilter', and load it at boot",
        )
        return
    for name, value in sysctls.items():
        if value == sysfs.attribute(bridge, f"bridge/nf_call_{name}") == "0":
            sysctl = f"net.bridge.bridge-nf-call-{name}"
            yield Difference(
                Code.FIREWALL_OFF,
                subject,
                wanted,
                f"{sysctl} = 0, so security groups do nothing",
                f"run 'sysctl {sysctl}=1', and set that at boot"
                if wiring.kind is Kind.LINUX_BRIDGE
                else "",
            )


def _is_outside_our_rules(wiring: Wiring) -> bool:
    """Return True if a bridge lacks its group, as before release 2.0."""
    groups = {wiring.interim_bridge: plan.INTERIM_GROUP}
    if wiring.kind is Kind.HYBRID:
        groups[wiring.linux_bridge] = plan.HYBRID_GROUP
    return any(
        sysfs.attribute(bridge, "netdev_group") not in (None, str(group))
        for bridge, group in groups.items()
    )


def _inspect_rules(
    host: HostSnapshot,
    nics: Sequence[Nic],
    needs_hybrid: bool,
    deadline: Deadline,
) -> None:
    is_complete = firewall.is_complete(deadline)
    for nic in nics:
        if not is_complete or _is_outside_our_rules(nic.wiring):
            host.add_faults(nic, firewall.MISSING)
    if (rules := firewall.filter_rules(deadline)) is None:
        return
    filtered = set(re.findall(r"--physdev-in (\S+)", rules))
    has_linuxbridge_firewall = agent.LINUXBRIDGE_CHAIN in rules
    for nic in nics:
        has_rules, uplink = nic.wiring.vif_name in filtered, nic.link.uplink
        link = dataclasses.replace(nic.link, has_iptables_rules=has_rules)
        host.update(nic, link=link)
        if nic.wiring.kind is Kind.HYBRID:
            # The agent adds the rules when it wires the port.
            is_due = needs_hybrid and bool(uplink and uplink.is_wired)
        else:
            is_due = has_linuxbridge_firewall and bool(nic.devices)
        if is_due and not has_rules:
            host.add_faults(
                nic,
                Difference(
                    Code.FIREWALL_OFF,
                    f"device {nic.wiring.vif_name}",
                    "neutron's iptables rules",
                    "none, so security groups do nothing",
                    "restart neutron's agent",
                ),
            )
