# SPDX-License-Identifier: Apache-2.0
"""Bugs 2069543, 1869244 and 2087944: a trunk has a bridge of its own."""

import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.support import agent

pytestmark = pytest.mark.usefixtures("quiet")

TRUNK = "tbr-0123abcd-e"


@pytest.fixture
def trunk(plugin):
    return ports.port(bridge=TRUNK)


def add_subport(ovs, name, guest_vlan, host_vlan, kind="sp"):
    """Join the trunk's bridge to br-int, as neutron's agent does."""
    agent.add_patch_pair(
        ovs,
        (TRUNK, f"{kind}t-{name}", f"tag={guest_vlan}"),
        ("br-int", f"{kind}i-{name}", f"tag={host_vlan}"),
    )


def wire_parent(ovs, trunk):
    add_subport(ovs, "p", guest_vlan=0, host_vlan=4, kind="tp")
    for end in ("tpt-p", "tpi-p"):
        ovs.vsctl("set", "Interface", end, f"external_ids:iface-id={trunk.id}")


def test_the_bridge_comes_and_goes_with_the_uplink(
    ovs, proxy, trunk, unchanged
):
    with unchanged():
        trunk.plug()
        assert proxy.transactions == 1
        (uplink,) = ovs.ports(TRUNK)
        assert not uplink.startswith(("tp", "sp"))
        assert ovs.row("Port", uplink)["tag"] == []
        ids = ovs.row("Interface", uplink)["external_ids"]
        assert (ids["iface-id"], ids["bridge_name"]) == (trunk.id, TRUNK)
        assert ovs.row("Bridge", TRUNK)["datapath_type"] == "netdev"
        trunk.unplug()
        assert proxy.transactions == 2


def test_tagged_frames_cross_intact(ovs, trunk, router):
    trunk.plug()
    add_subport(ovs, "a", guest_vlan=100, host_vlan=3)
    device = guests.Device("vif1.0", trunk.mac)
    device.attach(ovs, trunk.bridge)
    with device.wire() as guest, router.wire() as network:
        assert network.hear(guest.send(vlan=100)) == 0
        assert guest.hear(network.send()) == 100
        assert network.misses(guest.send(vlan=3))


def test_a_bridge_that_another_made_goes_with_neutrons_ports(ovs, trunk):
    ovs.add_bridge(TRUNK)
    trunk.plug()
    add_subport(ovs, "a", guest_vlan=100, host_vlan=3)
    trunk.unplug()
    assert (ovs.bridges(), ovs.ports("br-int")) == (["br-int"], [])


def test_neutrons_link_for_the_parent_is_no_conflict(ovs, trunk, unchanged):
    trunk.plug()
    wire_parent(ovs, trunk)
    with unchanged():
        trunk.plug()


def test_a_bridge_that_is_still_in_use_stays_unmarked(ovs, trunk):
    trunk.plug()
    guests.Device("vif9.0", ports.port(9).mac).attach(ovs, TRUNK)
    trunk.unplug()
    assert ovs.ports(TRUNK) == ["vif9.0"]
    assert ovs.row("Bridge", TRUNK)["external_ids"] == {}


def test_a_port_becomes_a_trunk_and_back(ovs, port, trunk, running, router):
    trunk.plug()
    (uplink,) = ovs.ports(TRUNK)
    assert ovs.row("Port", uplink)["tag"] == []
    wire_parent(ovs, trunk)
    port.plug()
    assert ovs.bridges() == ["br-int", port.bridge]
    assert ovs.row("Port", uplink)["tag"] == 4095
    ovs.bind(port.id, 3)
    assert running.ping(router.address) == 3
