# SPDX-License-Identifier: Apache-2.0
"""Running guests, while the services around them restart."""

import contextlib

import pytest

from tests.neutron import tenants
from tests.support import traffic


@pytest.fixture
def running(net, plugin):
    """A port and its guest's NIC for each link type."""
    ports = []
    for link_type in ("veth", "patch"):
        plugin(link_type=link_type)
        ports.append(net.port())
        ports[-1].plug()
    net.await_active(*ports)
    return [(port, net.start_guest(port)) for port in ports]


@contextlib.contextmanager
def no_ping_lost(net, running):
    with contextlib.ExitStack() as stack:
        streams = [
            stack.enter_context(traffic.PingStream(nic.tap, net.peer))
            for _, nic in running
        ]
        yield
        net.await_agent()
    assert [stream.lost for stream in streams] == [0, 0]
    assert [port.status for port, _ in running] == ["ACTIVE", "ACTIVE"]


def test_an_agent_restart_loses_no_ping(neutron, net, running):
    with no_ping_lost(net, running):
        neutron.restart_agent()


def test_plugging_again_loses_no_ping(net, ovs, plugin, running, quiet):
    with no_ping_lost(net, running):
        before = ovs.reconfigurations()
        for _ in range(5):
            plugin()  # As when nova-compute restarts.
            for port, _ in running:
                port.plug()
        assert ovs.reconfigurations() == before


def test_a_plug_or_a_repair_restores_what_ovs_cleanup_removes(
    neutron, net, ovs, running, xenbridge
):
    spare = net.port()
    guests = [*running, (spare, net.boot(spare))]
    ports = [port for port, _ in guests]
    neutron.run("neutron-ovs-cleanup")
    assert not any(ovs.carriers(port.id) for port in ports)
    tenants.await_status("DOWN", net.peer_port, *ports)
    net.attach_peer()

    for port, _ in running:
        port.plug()
        net.await_active(port)
    xenbridge("repair")
    net.await_active(spare)

    for port, nic in guests:
        traffic.await_ping_on_each_device(nic, net.peer)
        assert traffic.breaches(nic.tap, port, net.peer) == {}


def test_a_new_uplink_lets_nothing_in_before_its_firewall(net):
    port, nic = net.boot_and_lose_uplink()
    assert net.leaked_during_a_plug(port, nic) == 0
