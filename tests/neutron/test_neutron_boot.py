# SPDX-License-Identifier: Apache-2.0
"""Two devices, one port (neutron bug 1268955): the fault and its absence."""

import pytest

from tests.neutron import deployment, tenants
from tests.support import traffic


def test_without_the_plugin_one_device_has_no_network(net):
    nic = net.start_without_plugin(net.port())

    _, missed = net.wired_and_missed(nic)
    nic.use(missed)
    assert nic.ping(net.peer.address) == 0


def test_without_the_plugin_the_port_goes_down_as_the_tap_leaves(net, ovs):
    port = net.port()
    nic = net.start_without_plugin(port)

    ovs.vsctl("del-port", nic.tap.name)
    nic.load_pv_drivers()
    net.await_agent()

    assert nic.vif.name in ovs.ports("br-int")
    assert port.status == "DOWN"


@pytest.mark.parametrize(
    "rounds", [1, pytest.param(5, marks=pytest.mark.soak)]
)
def test_boots_go_active_and_stay_so_as_the_tap_leaves(
    net, ovs, quiet, rounds
):
    ports = [net.port() for _ in range(10)]
    for _ in range(rounds):
        for port in ports:
            port.plug()
        # Nova starts a guest only once its port is active; xl does not wait.
        nics = [net.start_guest(port, xl=True) for port in ports[:5]]
        net.await_active(*ports)
        nics += [net.start_guest(port) for port in ports[5:]]

        for nic in nics:
            traffic.await_ping(nic, net.peer)
            nic.load_pv_drivers()
        # XAPI removes the tap's row at once, and xl when the domain ends.
        for nic in nics[5:]:
            ovs.vsctl("del-port", nic.tap.name)
        net.await_agent()

        assert [port.status for port in ports] == ["ACTIVE"] * 10
        for port, nic in zip(ports, nics, strict=True):
            traffic.await_ping(nic, net.peer)
            nic.destroy(ovs)
            port.unplug()
        tenants.await_status("DOWN", *ports)
    assert ovs.bridges() == deployment.BRIDGES


@pytest.mark.parametrize(
    "link_type", ["patch", pytest.param("veth", marks=pytest.mark.soak)]
)
def test_neutron_does_not_notice_a_guest_reboot(net, ovs, plugin, link_type):
    plugin(link_type=link_type)
    port = net.port()
    net.boot(port).destroy(ovs)
    net.await_agent()

    assert port.status == "ACTIVE"
    traffic.await_ping_on_each_device(net.start_guest(port), net.peer)
