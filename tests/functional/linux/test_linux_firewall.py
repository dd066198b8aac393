# SPDX-License-Identifier: Apache-2.0
"""Neutron's iptables firewall, which knows a port only as tap<id>."""

import select
import socket

import pytest

from os_vif_xenbridge.testing import commands
from tests.functional.linux import rig

# As docs/linux-bridge.md gives them.
OPERATORS_RULES = [
    "-A FORWARD -i xbr+ -m physdev --physdev-is-bridged -j ACCEPT",
    "-t raw -A PREROUTING -i xbr+ -j CT --notrack",
    "-I INPUT -i xbr+ -j DROP",
]


def iptables(words):
    commands.run("iptables", *words.split())


def bridged(side, device):
    return f"-m physdev --physdev-is-bridged --physdev-{side} {device}"


def add_agents_rules(tap):
    """Send the port's frames through its group's chain, then accept them."""
    iptables("-N group")
    iptables("-N sg-chain")
    for side in ("in", "out"):
        iptables(f"-A FORWARD {bridged(side, tap)} -j sg-chain")
        iptables(f"-A sg-chain {bridged(side, tap)} -j group")
    iptables("-A sg-chain -j ACCEPT")
    iptables("-A group -m conntrack --ctstate INVALID,UNTRACKED -j DROP")


def add_operators_rules(nic):
    for words in OPERATORS_RULES:
        iptables(words)


def add_hotplug_scripts_rules(nic):
    """Accept each device's frames, as Xen's vif-bridge does."""
    for device in nic.devices:
        for side in ("in", "out"):
            iptables(f"-I FORWARD {bridged(side, device.name)} -j ACCEPT")


@pytest.fixture(autouse=True)
def netfilter(shared_ovs):
    rig.sysctl("bridge/bridge-nf-call-iptables").write_text("1")
    yield
    for words in ("-P FORWARD ACCEPT", "-F", "-X", "-t raw -F"):
        iptables(words)


@pytest.fixture(params=["hybrid", "linuxbridge"])
def nic(request, tenant):
    it = tenant(request.param)
    it.port.plug()
    it.wire_up()
    add_agents_rules(it.port.vif.vif_name)
    return it.boot()


def echoes_on_each_device(nic):
    counts = []
    for device in nic.devices:
        nic.use(device)
        counts.append(nic.ping(rig.PEER))
    return counts


@pytest.mark.parametrize(
    "open_interim_bridge", [add_hotplug_scripts_rules, add_operators_rules]
)
def test_security_group_holds_for_both_devices_under_a_drop_policy(
    nic, open_interim_bridge
):
    assert echoes_on_each_device(nic) == [3, 3]

    # The agent's rules say nothing of the interim bridge.
    iptables("-P FORWARD DROP")
    assert nic.ping(rig.PEER) == 0
    open_interim_bridge(nic)
    assert echoes_on_each_device(nic) == [3, 3]

    iptables("-A group -p icmp -j DROP")
    assert echoes_on_each_device(nic) == [0, 0]


def udp_socket(device):
    opened = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    opened.setsockopt(
        socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode()
    )
    return opened


def test_operators_rules_stop_a_broadcast_that_rp_filter_lets_in(tenant):
    it = tenant("linuxbridge")
    it.port.plug()
    nic = it.boot()
    # This device has no address yet, so it sends from 0.0.0.0.
    with nic.vif.guest.entered():
        guest = udp_socket("eth0")
    with guest, udp_socket(it.port.bridge) as service:
        service.bind(("0.0.0.0", 7777))
        service.settimeout(30)
        guest.sendto(b"first", ("255.255.255.255", 7777))
        assert service.recv(9) == b"first"

        add_operators_rules(nic)
        guest.sendto(b"second", ("255.255.255.255", 7777))
        assert select.select([service], [], [], 0.3)[0] == []
