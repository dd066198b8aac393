# SPDX-License-Identifier: Apache-2.0
"""A plug cures a running guest that was started without the plugin."""

import pytest

from tests.neutron import tenants
from tests.support import traffic


def assert_cured(net, ovs, port, nic):
    net.await_agent()
    assert port.status == "ACTIVE"
    assert {d.name for d in nic.devices} <= set(ovs.ports(port.bridge))
    traffic.await_ping_on_each_device(nic, net.peer)
    for device in nic.devices:
        assert traffic.breaches(device, port, net.peer) == {}


@pytest.mark.parametrize(
    "link_type", ["patch", pytest.param("veth", marks=pytest.mark.soak)]
)
def test_a_guest_on_the_missed_device_gets_its_network(
    net, ovs, plugin, link_type
):
    plugin(link_type=link_type)
    port = net.port()
    nic = net.start_without_plugin(port)
    _, missed = net.wired_and_missed(nic)
    nic.use(missed)
    assert nic.ping(net.peer.address) == 0

    port.plug()

    traffic.await_ping(nic, net.peer)
    assert_cured(net, ovs, port, nic)


def test_an_adopted_guest_gets_its_network_back_and_may_lose_its_tap(
    net, ovs, xenbridge
):
    port = net.port()
    nic = net.start_without_plugin(port)
    wired, _ = net.wired_and_missed(nic)
    nic.use(wired)

    xenbridge("adopt")

    traffic.await_ping(wired, net.peer)
    ovs.vsctl("del-port", nic.tap.name)
    nic.load_pv_drivers()
    assert_cured(net, ovs, port, nic)


def test_a_port_that_went_down_with_the_tap_comes_up(net, ovs):
    port = net.port()
    nic = net.start_without_plugin(port)
    ovs.vsctl("del-port", nic.tap.name)
    nic.load_pv_drivers()
    tenants.await_status("DOWN", port)

    port.plug()

    assert_cured(net, ovs, port, nic)


def test_an_undo_says_that_the_gate_is_gone(net, xenbridge):
    port = net.port()
    net.boot(port)
    (row,) = xenbridge.json("adopt", "--undo", port.id)
    assert "neutron's alone" in row["detail"]
