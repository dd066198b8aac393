# SPDX-License-Identifier: Apache-2.0
"""A trunk's parent port, whose uplink is on neutron's ``tbr-…`` bridge."""

import pytest

from os_vif_xenbridge.testing import commands
from tests.neutron import deployment, tenants
from tests.support import traffic

VLAN = 100


class Trunk:
    def __init__(self, ovs, net, subport_net):
        self.ovs, self.net, self.subport_net = ovs, net, subport_net
        parent = net.unbound_port()
        self.subport = subport_net.unbound_port()
        subport = {"port_id": self.subport.id, "segmentation_id": VLAN}
        tenants.create(
            "trunks",
            "trunk",
            port_id=parent.id,
            sub_ports=[{"segmentation_type": "vlan", **subport}],
        )
        self.parent = net.bind(parent)

    def assert_carries_both_networks(self, nic):
        self.net.await_active(self.parent)
        self.subport_net.await_active(self.subport)
        traffic.await_ping_on_each_device(nic, self.net.peer)
        subport, peer = self.subport, self.subport_net.peer
        for device in nic.devices:
            traffic.assert_tagged_link(self.ovs, device, subport, peer, VLAN)

    def neutrons_ports(self):
        """Return the trunk's ``tpi-…`` and ``spi-…`` that are on br-int."""
        names = {f"tpi-{self.parent.id[:11]}", f"spi-{self.subport.id[:11]}"}
        return names & set(self.ovs.ports("br-int"))

    def assert_unplug_leaves_nothing(self):
        assert len(self.neutrons_ports()) == 2
        self.parent.unplug()
        self.assert_gone()

    def await_no_neutrons_ports(self):
        commands.wait_until(
            lambda: not self.neutrons_ports(), "tpi- and spi- to go", 60
        )

    def assert_gone(self):
        self.await_no_neutrons_ports()
        assert self.ovs.bridges() == deployment.BRIDGES
        tenants.await_status("DOWN", self.parent)


@pytest.fixture
def trunk(ovs, net, make_network):
    return Trunk(ovs, net, make_network())


@pytest.mark.parametrize(
    "link_type", ["patch", pytest.param("veth", marks=pytest.mark.soak)]
)
def test_a_subport_works_and_unplug_leaves_nothing(
    net, plugin, trunk, link_type, quiet
):
    plugin(link_type=link_type)
    nic = net.boot(trunk.parent)

    trunk.assert_carries_both_networks(nic)
    trunk.assert_unplug_leaves_nothing()


def test_plugging_a_trunk_again_changes_nothing(
    net, ovs, plugin, trunk, xenbridge
):
    nic = net.boot(trunk.parent)
    trunk.assert_carries_both_networks(nic)
    before = ovs.configuration()

    plugin()
    trunk.parent.plug()

    assert ovs.configuration() == before
    assert xenbridge.codes() == {}


def test_a_trunk_survives_a_hard_reboot(neutron, net, ovs, trunk):
    nic = net.boot(trunk.parent)
    trunk.assert_carries_both_networks(nic)

    nic.destroy(ovs)
    # The hard case: the agent learns of both in one round.
    with neutron.agent.frozen():
        trunk.parent.unplug()
        trunk.parent.plug()
    nic = net.start_guest(trunk.parent)
    net.await_agent()

    trunk.assert_carries_both_networks(nic)
    trunk.assert_unplug_leaves_nothing()


def test_a_new_trunk_bridge_lets_nothing_in_before_its_firewall(
    net, ovs, trunk
):
    parent = trunk.parent
    nic = net.boot(parent)
    trunk.subport_net.await_active(trunk.subport)
    ovs.vsctl("del-br", parent.vif.network.bridge)
    trunk.await_no_neutrons_ports()
    tenants.await_status("DOWN", parent, trunk.subport)

    assert net.leaked_during_a_plug(parent, nic) == 0
    trunk.assert_carries_both_networks(nic)


def test_an_unplug_needs_no_agent_to_leave_nothing(neutron, net, trunk):
    trunk.assert_carries_both_networks(net.boot(trunk.parent))

    with neutron.agent.frozen():
        trunk.parent.unplug()
        assert trunk.neutrons_ports() == set()

    trunk.assert_gone()


def test_the_agent_repairs_a_trunk_after_ovs_cleanup(neutron, net, trunk):
    nic = net.boot(trunk.parent)
    trunk.assert_carries_both_networks(nic)

    # The uplink is out of its reach, but neutron's own patch ports are not.
    with neutron.agent_stopped():
        neutron.run("neutron-ovs-cleanup")
        assert trunk.neutrons_ports() == set()
        net.attach_peer()
        trunk.subport_net.attach_peer()
        trunk.parent.plug()
    net.await_agent()

    trunk.assert_carries_both_networks(nic)


def test_a_plug_cures_a_guest_on_a_trunk(net, ovs, trunk):
    ovs.add_bridge(trunk.parent.vif.network.bridge)
    nic = net.start_without_plugin(trunk.parent)
    trunk.subport_net.await_active(trunk.subport)

    trunk.parent.plug()
    trunk.assert_carries_both_networks(nic)

    # Neutron had noted the trunk on one of the devices that now go.
    nic.destroy(ovs)
    net.await_agent()
    trunk.assert_carries_both_networks(net.start_guest(trunk.parent))
    trunk.assert_unplug_leaves_nothing()
