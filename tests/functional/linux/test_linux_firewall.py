# SPDX-License-Identifier: Apache-2.0
"""Neutron's iptables firewall, which knows a port only as tap<id>."""

import pytest

from os_vif_xenbridge.testing import commands
from tests.functional.linux import rig

# As docs/linux-bridge.md gives it.
INTERIM_RULE = "-A FORWARD -i xbr+ -m physdev --physdev-is-bridged -j ACCEPT"


def iptables(words):
    commands.run("iptables", *words.split())


def add_agents_rules(tap):
    """Send the port's frames through its group's chain, then accept them."""
    iptables("-N group")
    iptables("-N sg-chain")
    for side in ("in", "out"):
        match = f"-m physdev --physdev-{side} {tap} --physdev-is-bridged"
        iptables(f"-A FORWARD {match} -j sg-chain")
        iptables(f"-A sg-chain {match} -j group")
    iptables("-A sg-chain -j ACCEPT")


@pytest.fixture(params=["hybrid", "linuxbridge"])
def nic(request, tenant):
    rig.sysctl("bridge/bridge-nf-call-iptables").write_text("1")
    it = tenant(request.param)
    it.port.plug()
    it.wire_up()
    add_agents_rules(it.port.vif.vif_name)
    yield it.boot()
    for words in ("-P FORWARD ACCEPT", "-F", "-X"):
        iptables(words)


def echoes_on_each_device(nic):
    counts = []
    for device in nic.devices:
        nic.use(device)
        counts.append(nic.ping(rig.PEER))
    return counts


def test_security_group_holds_for_both_devices_under_a_drop_policy(nic):
    assert echoes_on_each_device(nic) == [3, 3]

    # The agent's rules say nothing of the interim bridge.
    iptables("-P FORWARD DROP")
    assert nic.ping(rig.PEER) == 0
    iptables(INTERIM_RULE)
    assert echoes_on_each_device(nic) == [3, 3]

    iptables("-A group -p icmp -j DROP")
    assert echoes_on_each_device(nic) == [0, 0]
