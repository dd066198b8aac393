# SPDX-License-Identifier: Apache-2.0
"""The iptables firewall, for which neutron asks for a hybrid plug."""

import pytest

from os_vif_xenbridge.testing import ports
from tests.neutron import tenants
from tests.support import traffic


@pytest.fixture
def agent_options():
    return "[securitygroup]\nfirewall_driver = iptables_hybrid"


def test_the_qvo_is_bound_and_iptables_filters_both_devices(net, ovs, quiet):
    port = net.port()
    nic = net.boot(port)

    qvo = f"qvo{port.id[:11]}"
    assert ovs.carriers(port.id) == [qvo]
    assert net.local_vlan(qvo) == net.local_vlan(net.peer.name)
    traffic.await_ping_on_each_device(nic, net.peer)
    for device in nic.devices:
        assert traffic.breaches(device, port, net.peer) == {}

    nic.load_pv_drivers()
    with traffic.PingStream(nic.vif, net.peer) as stream:
        port.plug()
        net.await_agent()
    assert (stream.lost, port.status) == (0, "ACTIVE")

    port.unplug()
    tenants.await_status("DOWN", port)
    assert qvo not in ovs.ports("br-int")


def test_a_plug_from_neutron_is_hybrid_and_why_follows_it(net, xenbridge):
    port = net.unbound_port()
    plug = ("plug", "--from-neutron", "--port", port.id, "--wait", "--hotplug")
    printed = xenbridge(*plug, "--print", "xl").stdout
    assert f":ovs/br-int:linux/qbr{port.id[:11]}," in printed
    nic = net.nic(port)
    nic.enslave(port.bridge)
    traffic.await_ping(nic, net.peer)

    steps = xenbridge.why(port.id, "--from-neutron", status=0)
    assert steps["firewall"][0] == "ok"
    assert steps["integration-bridge"][0] == "ok"


def test_a_plug_without_credentials_is_hybrid_too(net, xenbridge):
    port = net.port()
    plug = "plug", "--port", port.id, "--mac", port.mac, "--hotplug"
    refusal = xenbridge.error(*plug, "--bridge", "br-int", status=1)
    assert "firewall_driver = iptables_hybrid" in refusal

    assert ":linux/qbr" in xenbridge(*plug, "--print", "xl").stdout

    nic = net.start_guest(port)
    # With no daemon, the command has left the gate open.
    net.await_active(port)
    traffic.await_ping(nic, net.peer)
    assert traffic.breaches(nic.tap, port, net.peer) == {}


def test_a_port_that_the_agent_once_refused_gets_its_rules(net):
    port = net.port()
    port.update(**{"binding:host_id": "elsewhere"})
    port.plug()
    nic = net.start_guest(port)
    with traffic.Forbidden(nic.tap, port, net.peer) as frames:
        net.await_agent()
        port.update(**{"binding:host_id": "dom0"})
        frames.await_network()
    assert frames.passed == 0


def test_a_port_without_port_security_opens(net):
    traffic.await_ping(net.boot(net.open_port()), net.peer)


def test_a_new_qvo_lets_nothing_in_before_its_rules(net):
    port, nic = net.boot_and_lose_uplink()
    assert net.leaked_during_a_plug(port, nic) == 0


@pytest.mark.parametrize(
    "cure",
    [
        "repair",
        pytest.param("plug --from-neutron --port", marks=pytest.mark.soak),
    ],
)
def test_a_plain_port_is_an_error_that_one_command_converts(
    net, ovs, xenbridge, cure
):
    port = net.port()
    plain = ports.port(port_id=port.id)
    plain.vif.address = port.mac
    plain.plug()
    nic = net.nic(port)
    nic.attach(ovs, port.bridge)
    net.await_active(port)
    assert nic.ping(net.peer.address) == 0
    assert xenbridge.codes() == {"wrong-kind": "error", "gate-shut": "error"}
    assert "as hybrid" in xenbridge.cause(port.id, "--from-neutron")

    xenbridge(*cure.split(), port.id)

    net.await_agent()
    traffic.await_ping_on_each_device(nic, net.peer)
    for device in nic.devices:
        assert traffic.breaches(device, port, net.peer) == {}
    assert (port.status, xenbridge.codes()) == ("ACTIVE", {})
