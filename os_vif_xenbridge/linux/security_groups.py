# SPDX-License-Identifier: Apache-2.0
"""Find what leaves a port's security groups open, or the host exposed."""

from __future__ import annotations

from collections.abc import Iterator

from os_vif_xenbridge.deadline import Deadline
from os_vif_xenbridge.linux import firewall, plan, sysfs
from os_vif_xenbridge.model.differences import Code, Difference
from os_vif_xenbridge.model.proof import AgentFirewall
from os_vif_xenbridge.model.snapshot import HostSnapshot, Nic
from os_vif_xenbridge.model.wiring import Kind, Wiring

_SYSCTL = "/proc/sys/net/bridge/bridge-nf-call-{}"


def inspect(
    host: HostSnapshot, on_host: AgentFirewall | None, deadline: Deadline
) -> None:
    """Add each fault to the NIC that it concerns."""
    bridged = []
    for nic in host.nics.values():
        if nic.wiring.kind is not Kind.OVS:
            bridged.append(nic)
            host.add_faults(nic, *_bypassing_iptables(nic.wiring))
        elif on_host and on_host.needs_hybrid:
            host.add_faults(nic, _wrong_kind(nic, on_host))
    if bridged and firewall.can_read():
        is_complete = firewall.is_complete(deadline)
        for nic in bridged:
            if not is_complete or _is_outside_our_rules(nic.wiring):
                host.add_faults(nic, firewall.MISSING)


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
