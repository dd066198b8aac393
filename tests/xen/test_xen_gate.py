# SPDX-License-Identifier: Apache-2.0
"""After dom0's reboot, an uplink has its old tag and no firewall.

Neutron's agent is played by hand. At each boot it lets all frames pass.
"""

import contextlib

import pytest

from os_vif_xenbridge.testing import commands
from tests.xen import domains, hosts

NIC = hosts.Nic(hosts.RED)
_AGENTS_FIRST_STEP = """
ovs-vsctl set-controller br-int punix:/var/run/openvswitch/br-int.agent
ovs-ofctl add-flow br-int priority=0,actions=normal
"""


@pytest.fixture
def agent(dom0):
    before = dom0.run("cat", "/etc/networks.sh")
    dom0.write("/etc/networks.sh", before + _AGENTS_FIRST_STEP)
    dom0.run("sh", "-ec", _AGENTS_FIRST_STEP)
    dom0.run("systemctl", "start", "xenbridge")
    yield
    dom0.run("systemctl", "stop", "xenbridge")
    dom0.write("/etc/networks.sh", before)
    dom0.vsctl("del-controller", "br-int")
    dom0.run("ovs-ofctl", "add-flow", "br-int", "dl_vlan=4095,actions=drop")


@pytest.fixture
def guest(dom0, agent):
    file = "/etc/xen/auto/gated.cfg"
    with (
        dom0.unplugging(NIC),
        contextlib.closing(domains.Guest(dom0, "gated")) as made,
    ):
        spec = f"mac={NIC.mac},bridge={NIC.id},script=vif-xenbridge"
        dom0.run("mkdir", "-p", "/etc/xen/auto")
        dom0.write(file, made.xl_config([spec]))
        dom0.run("systemctl", "unmask", "xendomains")
        try:
            dom0.run("xl", "create", file)
            made.await_boot([NIC])
            yield made
        finally:
            dom0.attempt("xl", "destroy", made.name)
            dom0.run("rm", "-rf", "/etc/xen/auto")
            dom0.run("systemctl", "mask", "xendomains")


def filter_port(dom0):
    flow = f"in_port={NIC.device('xbu')},actions=load:1->reg5[],normal"
    dom0.run("ovs-ofctl", "add-flow", "br-int", flow)
    commands.wait_until(
        lambda: dom0.vsctl("get", "Port", NIC.device("xbi"), "trunks") == "[]",
        "the gate to open",
        300,
    )


def frames_at_neighbour(dom0):
    counter = "/sys/class/net/eth0/statistics/rx_packets"
    return int(dom0.run("ip", "netns", "exec", "red", "cat", counter))


def test_no_frame_passes_until_the_firewall_is_back(dom0, guest):
    dom0.bind(NIC)
    filter_port(dom0)
    assert guest.ping(NIC) == 3

    dom0.reboot()
    guest.await_boot([NIC])

    before = frames_at_neighbour(dom0)
    assert dom0.vsctl("get", "Port", NIC.device("xbu"), "tag") == "201"
    assert guest.ping(NIC) == 0
    assert frames_at_neighbour(dom0) == before
    inner_end = dom0.run(
        "ovs-ofctl", "dump-ports", NIC.bridge, NIC.device("xbi")
    )
    assert "tx pkts=0," in inner_end
    assert [each["code"] for each in dom0.check()] == ["gate-shut"]
    filter_port(dom0)
    assert guest.ping(NIC) == 3
