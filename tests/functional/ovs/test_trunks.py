# SPDX-License-Identifier: Apache-2.0
"""Bugs 2069543, 1869244 and 2087944: a trunk has a bridge of its own."""

import pytest

from os_vif_xenbridge.testing import guests, ports

pytestmark = pytest.mark.usefixtures("quiet")

TRUNK = "tbr-0123abcd-e"


@pytest.fixture
def trunk(plugin):
    return ports.port(bridge=TRUNK)


def add_subport(ovs, name, guest_vlan, host_vlan):
    """Join the trunk's bridge to br-int, as neutron's agent does."""
    for bridge, end, peer, tag in (
        (TRUNK, f"spt-{name}", f"spi-{name}", guest_vlan),
        ("br-int", f"spi-{name}", f"spt-{name}", host_vlan),
    ):
        ovs.vsctl(
            *("add-port", bridge, end, f"tag={tag}", "--", "set"),
            *("Interface", end, "type=patch", f"options:peer={peer}"),
        )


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
    assert ovs.bridges() == ["br-int"]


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
    port.plug()
    assert ovs.bridges() == ["br-int", port.bridge]
    assert ovs.row("Port", uplink)["tag"] == 4095
    ovs.bind(port.id, 3)
    assert running.ping(router.address) == 3
