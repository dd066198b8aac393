# SPDX-License-Identifier: Apache-2.0
"""Neutron's filters on the uplink hold for both devices behind it."""

import pytest

from tests.neutron import tenants
from tests.support import traffic


@pytest.mark.parametrize(
    "link_type", ["patch", pytest.param("veth", marks=pytest.mark.soak)]
)
def test_security_groups_and_anti_spoofing_hold(net, plugin, link_type):
    plugin(link_type=link_type)
    port = net.port()
    nic = net.boot(port)

    for device in nic.devices:
        assert traffic.breaches(device, port, net.peer) == {}


def test_every_probe_passes_without_port_security(net):
    port = net.open_port()
    nic = net.boot(port)

    for device in nic.devices:
        assert len(traffic.breaches(device, port, net.peer)) == 5


def test_an_allowed_address_pair_lets_only_that_address_out(net):
    port = net.port()
    nic = net.boot(port)

    port.update(allowed_address_pairs=[{"ip_address": traffic.FORGED_ADDRESS}])
    net.await_agent()

    for device in nic.devices:
        assert traffic.breaches(device, port, net.peer).keys() == {
            "udp_from_other_ip",
            "arp_from_other_ip",
        }


def test_a_plug_does_not_reopen_a_port_that_is_administratively_down(net):
    port = net.port()
    nic = net.boot(port)
    port.update(admin_state_up=False)
    tenants.await_status("DOWN", port)

    port.plug()
    net.await_agent()

    for device in nic.devices:
        nic.use(device)
        assert nic.ping(net.peer.address) == 0
    port.update(admin_state_up=True)
    traffic.await_ping_on_each_device(nic, net.peer)


def test_nothing_passes_before_the_agent_binds(neutron, ovs, net):
    port, second_port, open_port = net.port(), net.port(), net.port()
    net.await_active()
    peer, vlan = net.peer, net.local_vlan(net.peer.name)
    remote = net.remote_peer()

    def leaks(sender, receiver, addresses):
        return traffic.arrivals(
            sender,
            receiver,
            untagged=traffic.arp(addresses),
            tenant_vlan=traffic.arp(addresses, vlan=vlan),
            dead_vlan=traffic.arp(addresses, vlan=4095),
        )

    with neutron.agent_stopped():
        port.plug()
        second_port.plug()
        nic, second = map(net.start_guest, (port, second_port))
        exposed = net.nic(open_port)
        exposed.tap.attach(ovs, "br-int")

        # This is what a port does that nobody has isolated.
        traffic.delivery(exposed.tap, peer, traffic.arp(open_port, vlan))
        traffic.delivery(peer, exposed.tap, traffic.arp(peer))
        for device in nic.devices:
            assert leaks(device, peer, port) == {}
            assert leaks(device, second.tap, port) == {}
            assert leaks(peer, device, peer) == {}
            assert leaks(remote, device, remote) == {}

    net.await_active(port)
    traffic.await_ping_on_each_device(nic, peer)
    traffic.await_ping_on_each_device(nic, remote)
