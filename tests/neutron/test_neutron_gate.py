# SPDX-License-Identifier: Apache-2.0
"""No forbidden frame passes, where some do pass a stock port beside ours."""

import contextlib

import pytest

from tests.hotplug import toolstack
from tests.neutron import gate, tenants
from tests.support import command, traffic, uplinks
from tests.support import daemon as daemons


@pytest.fixture
def xl(ovs):
    with gate.dom0(ovs) as made:
        yield made
        # pytest shows this if the test has failed.
        print(toolstack.LOG.read_text() if toolstack.LOG.exists() else "")


@pytest.fixture
def xenbridge(xl):
    """The command with no configuration of its own."""
    return command.Command(None)


@pytest.fixture
def daemon(xenbridge):
    with daemons.Daemon(xenbridge) as running:
        yield running


@pytest.fixture
def pair(ovs, net, xl):
    with contextlib.closing(gate.Pair(ovs, net, xl)) as made:
        yield made
    print("Forbidden frames, ours and stock:", made.counts)


def assert_only_stock_leaks(pair):
    ours, stock = pair.counts
    assert ours == 0 < stock


def test_a_reboot_with_and_without_rabbitmq(neutron, pair, xenbridge):
    pair.boot()
    pair.power_off()
    with contextlib.ExitStack() as stack:
        pair.create()
        stack.enter_context(daemon := daemons.Daemon(xenbridge)).kill()
        with pair.sending(), neutron.rebooted():
            daemon.start()
            pair.start()
            with neutron.agent_without_broker():
                pair.await_stock_leak()
                assert xenbridge.codes()["gate-shut"] == "error"
                daemon.await_log("Finding gate-shut")
                assert "no firewall" in xenbridge.cause(pair.port.id)
    assert_only_stock_leaks(pair)


def test_a_first_start_without_the_daemon(pair):
    pair.create()
    with pair.sending():
        pair.start()
    assert_only_stock_leaks(pair)


def test_a_start_and_a_repair_while_the_agent_is_down(
    neutron, ovs, pair, daemon
):
    pair.create()
    with pair.sending():
        with neutron.agent.frozen():
            pair.start()
            daemon.await_log("Finding gate-shut")
        pair.our_frames.await_network()
        with neutron.agent.frozen():
            ovs.vsctl("del-port", uplinks.name(pair.port))
            daemon.await_log("repaired")
            assert not uplinks.is_gate_open(ovs, pair.port)
    assert_only_stock_leaks(pair)


def test_a_restart_of_vswitchd(ovs, pair, daemon):
    pair.boot()
    with pair.sending():
        with ovs.vswitchd.dead():
            pass
        pair.await_stock_leak(0)
    assert_only_stock_leaks(pair)


def test_an_open_gate_needs_no_daemon_and_no_agent(neutron, net, pair, daemon):
    pair.boot()
    with pair.sending():
        with traffic.PingStream(pair.domain.nic.tap, net.peer) as stream:
            neutron.restart_agent()
            daemon.await_pass()
            daemon.kill()
        assert stream.lost == 0
    assert pair.counts == (0, 0)
    with neutron.agent.frozen():
        pair.close()
        pair.create()
        assert pair.domain.start().nic.ping(net.peer.address) == 3


def test_a_start_on_a_deleted_port_and_on_an_unbound_one(net, xl, daemon):
    port = net.unbound_port()
    domain = xl.create(port.id, port.mac, domid=801)
    domain.nic.tap.use(port.address)
    traffic.await_ping(domain.start().nic, net.peer)
    bound = tenants.call("GET", f"ports/{port.id}")
    assert bound["device_owner"] == "compute:xen"
    domain.destroy()

    tenants.call("DELETE", f"ports/{port.id}")
    net.await_agent()
    for domid, port_id in enumerate((port.id, port.id[:-4] + "0000"), 802):
        domain = xl.create(port_id, port.mac, domid=domid)
        with pytest.raises(toolstack.StartError, match="neutron has no port"):
            domain.start()
        domain.destroy()
    port.unplug()
