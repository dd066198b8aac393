# SPDX-License-Identifier: Apache-2.0
"""The daemon keeps a running guest's port in line with neutron.

These run with the OVS agent and with OVN. With -rP they print what the guest
lost of one ping every 10 ms.
"""

import contextlib
import time

import pytest

from os_vif_xenbridge.testing import commands
from tests.neutron import tenants
from tests.support import daemon as daemons
from tests.support import rates, traffic, uplinks

UNBOUND = {"binding:host_id": None}
HERE = {"binding:host_id": "dom0"}


@pytest.fixture
def daemon(xenbridge, ovs):
    xenbridge.configure(
        "[DEFAULT]\nhost = dom0\n",
        ovsdb_connection=ovs.connection,
        neutron_poll_interval=2,
    )
    with daemons.Daemon(xenbridge) as running:
        yield running


@pytest.fixture
def boot(xenbridge):
    """Plug with the command, so that no plugin watches the port."""

    def boot(net):
        port = net.port()
        xenbridge("plug", "--from-neutron", "--port", port.id)
        nic = net.start_guest(port)
        net.await_active(port)
        traffic.await_ping(nic.tap, net.peer)
        return port, nic

    return boot


@pytest.fixture(params=["daemon", "plugin"])
def watched(request, net, boot):
    if request.param == "daemon":
        request.getfixturevalue("daemon")
        return boot(net)
    port = net.port()
    return port, net.boot(port)


@contextlib.contextmanager
def measuring_loss(nic, net):
    with traffic.PingStream(nic.tap, net.peer) as stream:
        yield stream
    print(f"LOSS {stream.lost} pings; silence {stream.longest_silence:.2f} s")


def revision(port):
    return tenants.call("GET", f"ports/{port.id}")["revision_number"]


def test_a_bandwidth_limit_holds(neutron, ovs, net, watched):
    port, nic = watched
    policy = tenants.bandwidth_limit(rates.LIMIT, "ingress")
    rates.await_full_speed(nic.tap, net.peer, "ingress")
    seen = uplinks.identity(ovs, port)

    with measuring_loss(nic, net):
        updated = port.update(qos_policy_id=policy)
        started = time.monotonic()
        # OVN uses a meter, which works on a patch port.
        if neutron.has_agent:
            uplinks.await_veth(ovs, port)
            print(f"VETH after {time.monotonic() - started:.1f} s")

    commands.wait_until(
        lambda: (
            rates.megabits_per_second(nic.tap, net.peer, "ingress")
            < 2 * rates.LIMIT
        ),
        "the limit to hold",
    )
    rates.assert_limited(nic, net.peer, "ingress")
    assert uplinks.identity(ovs, port) == seen
    assert revision(port) == updated["revision_number"]


def test_a_mirror_sees_the_frames(ovs, net, watched):
    port, nic = watched
    before = revision(port)
    with contextlib.ExitStack() as stack:
        with measuring_loss(nic, net):
            sensor = stack.enter_context(uplinks.mirror(ovs, port))
            uplinks.await_veth(ovs, port)
            # Under OVN it is a veth already, and must leave the dead VLAN.
            ovs.vsctl("wait-until", "Port", uplinks.name(port), "tag!=4095")
        ovs.settle()
        traffic.delivery(nic.tap, sensor, traffic.udp(port, net.peer))
        traffic.delivery(net.peer, sensor, traffic.udp(net.peer, port))
    assert not traffic.breaches(nic.tap, port, net.peer)
    assert (revision(port), port.status) == (before, "ACTIVE")


def test_a_new_mtu(make_network, boot, daemon, xenbridge):
    net = make_network(mtu=1400)
    port, nic = boot(net)
    xenbridge("repair", port.id)  # As the script would, set the devices' MTU.
    assert nic.ping(net.peer.address, size=1472) == 0

    with measuring_loss(nic, net):
        tenants.call("PUT", f"networks/{net.id}", {"network": {"mtu": 1500}})
        daemon.await_log("neutron's MTU, 1500")

    commands.wait_until(
        lambda: nic.ping(net.peer.address, size=1472) == 3, "large echoes"
    )


def test_a_new_mac_address(net, boot, daemon):
    port, nic = boot(net)
    mac = "fa:16:3e:12:34:56"
    with measuring_loss(nic, net):
        # Neutron changes the address only of an unbound port.
        port.update(**UNBOUND)
        port.update(mac_address=mac)
        port.update(**HERE)
        daemon.await_log(f"neutron's MAC address, {mac}")
        nic.tap.guest.run("ip", "link", "set", "eth0", "address", mac)
        net.peer.guest.run("ip", "neigh", "flush", "all")

    port.vif.address = mac
    assert not traffic.breaches(nic.tap, port, net.peer)
    daemon.await_log(f"give the NIC mac={mac}")
    assert daemon.codes() == {"wrong-mac": "error"}


def test_the_port_becomes_a_trunks_parent(
    neutron, ovs, make_network, boot, daemon
):
    net, other = make_network(), make_network()
    (port, nic), subport = boot(net), other.unbound_port()
    segment = {"segmentation_type": "vlan", "segmentation_id": 100}
    with measuring_loss(nic, net):
        # The OVS driver makes a trunk only of an unbound port.
        if neutron.has_agent:
            port.update(**UNBOUND)
        sub_ports = [{"port_id": subport.id, **segment}]
        tenants.create("trunks", "trunk", port_id=port.id, sub_ports=sub_ports)
        port.update(**HERE)
        other.await_active(subport)

    commands.wait_until(
        lambda: traffic.arrivals(
            nic.tap, other.peer, udp=traffic.udp(subport, other.peer, vlan=100)
        ),
        "a frame of the subport",
    )
    traffic.assert_tagged_link(ovs, nic.tap, subport, other.peer, 100)
    daemon.await_codes({})


def test_a_disabled_moved_and_deleted_port(ovs, net, boot, daemon, xenbridge):
    port, nic = boot(net)
    seen = ovs.ports(port.bridge), ovs.carriers(port.id)

    port.update(admin_state_up=False)
    commands.wait_until(
        lambda: daemon.metric("nics") == {("disabled",): 1}, "disabled", 60
    )
    commands.wait_until(lambda: not nic.ping(net.peer.address), "silence")
    assert xenbridge.codes("--from-neutron") == daemon.codes() == {}
    (row,) = xenbridge.json("list", "--from-neutron")
    assert row["state"] == "disabled"
    port.update(admin_state_up=True)
    traffic.await_ping(nic.tap, net.peer)

    port.update(**{"binding:host_id": "elsewhere"})
    daemon.await_log("but is bound to elsewhere")
    assert daemon.codes()["not-bound-here"] == "error"

    tenants.call("DELETE", f"ports/{port.id}")
    daemon.await_log("should be in neutron, but is deleted")
    assert daemon.codes()["port-deleted"] == "error"
    assert (ovs.ports(port.bridge), ovs.carriers(port.id)) == seen


def test_a_dead_agent(neutron, net, boot, daemon):
    boot(net)
    with neutron.agent_dead():
        commands.wait_until(
            lambda: daemon.codes().get("agent-down") == "error",
            "a finding",
            90,
        )
    commands.wait_until(
        lambda: "agent-down" not in daemon.codes(), "no finding", 90
    )
