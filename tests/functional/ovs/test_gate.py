# SPDX-License-Identifier: Apache-2.0
"""The gate, with each step of neutron's agent taken by hand."""

from concurrent import futures
import contextlib
import subprocess
import sys

import pytest

from os_vif_xenbridge.testing import commands, guests, ports
from tests.support import agent, command, traffic, uplinks
from tests.support import daemon as daemons

TRUNK = "tbr-0a1b2c3d-4"
SUBPORT = "5ab00000-0000-4000-8000-000000000001"


@pytest.fixture(autouse=True)
def managed(ovs):
    agent.take_over(ovs)


@pytest.fixture
def xenbridge(ovs, tmp_path):
    made = command.Command(tmp_path / "xenbridge.conf")
    made.configure(ovsdb_connection=ovs.connection)
    return made


def assert_held(nic, router):
    assert not traffic.arrivals(nic.tap, router, arp=traffic.arp(nic.tap))
    assert not traffic.arrivals(router, nic.tap, arp=traffic.arp(router))


def plug_by_command(xenbridge, port, **options):
    ids = "--port", port.id, "--instance", port.instance.uuid
    return xenbridge("plug", *ids, "--mac", port.mac, **options)


def first_start(ovs, port, nic):
    port.plug()
    nic.attach(ovs, port.bridge)


def start_on_br_int(ovs, port, nic):
    nic.attach(ovs, "br-int", {"iface-id": port.id})
    port.plug()


def filtered_start(ovs, port, nic):
    first_start(ovs, port, nic)
    ovs.bind(port.id, 3)
    agent.add_open_firewall(ovs, uplinks.name(port))
    uplinks.await_gate(ovs, port, is_open=True)


def lost_uplink(ovs, port, nic):
    filtered_start(ovs, port, nic)
    ovs.vsctl("del-port", uplinks.name(port))
    ovs.ofctl("del-flows", "br-int")
    agent.let_all_pass(ovs)
    port.plug()


def new_mac(ovs, port, nic):
    filtered_start(ovs, port, nic)
    ovs.ofctl("del-flows", "br-int", f"in_port={uplinks.name(port)}")
    port.vif.address = "fa:16:3e:12:34:56"
    port.plug()


@pytest.mark.parametrize(
    "event", [first_start, start_on_br_int, lost_uplink, new_mac]
)
def test_a_guest_waits_for_both_directions(ovs, port, nic, router, event):
    event(ovs, port, nic)
    ovs.bind(port.id, 3)
    agent.add_egress_firewall(ovs, uplinks.name(port))
    assert_held(nic, router)
    agent.add_ingress_firewall(ovs, port.mac, 3)
    traffic.await_ping(nic, router)


def test_the_drop_flow_of_a_disabled_port_is_no_proof(ovs, port, nic):
    first_start(ovs, port, nic)
    drop = f"priority=2,in_port={uplinks.name(port)},actions=drop"
    ovs.ofctl("add-flow", "br-int", drop)
    ovs.bind(port.id, 3)
    port.plug()
    assert not uplinks.is_gate_open(ovs, port)


def test_a_caller_that_cannot_read_the_flows_waits_for_the_agent_to_finish(
    ovs, port, nic, router, proxy
):
    first_start(ovs, port, nic)
    ovs.bind(port.id, 3)
    assert_held(nic, router)
    agent.finish(ovs, uplinks.name(port))
    traffic.await_ping(nic, router)


def test_the_noop_firewall_needs_only_the_tag(
    ovs, port, nic, router, tmp_path
):
    config = tmp_path / "agent.ini"
    config.write_text("[ovs]\nbridge_mappings =\n")
    words = [
        "neutron-openvswitch-agent",
        "-c",
        "read x",
        f"--config-file={config}",
    ]
    with subprocess.Popen(words, executable="sh", stdin=subprocess.PIPE):
        first_start(ovs, port, nic)
        ovs.bind(port.id, 3)
        traffic.await_ping(nic, router)


@pytest.fixture
def hybrid(ovs, plugin, router):
    agent.add_chains()
    port = ports.port(7, "hybrid")
    port.plug()
    nic = guests.start(ovs, port, 7, "10.0.3.7")
    ovs.bind(port.id, 3)
    yield port, nic
    nic.destroy()
    port.unplug()


def test_a_hybrid_port_needs_its_rules_and_its_flows(ovs, hybrid, router):
    port, nic = hybrid
    agent.add_rule(port.vif.vif_name)
    assert_held(nic, router)
    agent.add_anti_spoofing(ovs, *ovs.carriers(port.id), port.mac)
    traffic.await_ping(nic, router)


def test_a_hybrid_port_without_port_security_has_no_flows(hybrid, router):
    port, nic = hybrid
    agent.add_rule(port.vif.vif_name, has_port_security=False)
    traffic.await_ping(nic, router)


def test_a_hybrid_port_that_gets_only_flows_gets_a_new_uplink(ovs, hybrid):
    port, _ = hybrid
    (qvo,) = ovs.carriers(port.id)
    agent.add_anti_spoofing(ovs, qvo, port.mac)
    ovs.vsctl("wait-until", "Port", qvo, "tag=4095")
    assert "UP" not in commands.run(
        "ip", "-o", "link", "show", f"xbi{qvo[3:]}"
    )


def test_each_of_a_trunks_vlans_waits_for_its_own_firewall(
    ovs, plugin, router
):
    port, other = (
        ports.port(7, bridge=TRUNK),
        guests.neighbour(ovs, 4, "10.0.4.1"),
    )
    agent.set_up_firewall(ovs)
    port.plug()
    nic = guests.start(ovs, port, 7, "10.0.3.7")
    parent = agent.add_trunk_pair(ovs, TRUNK, "tp", port.id, 0)
    subport = agent.add_trunk_pair(ovs, TRUNK, "sp", SUBPORT, 100)
    listing = f"external_ids:subport_ids={SUBPORT}"
    ovs.vsctl("set", "Interface", uplinks.name(port), listing)
    ovs.tag(parent, 3)
    ovs.tag(subport, 4)
    assert_held(nic, router)

    agent.add_open_firewall(ovs, parent)
    traffic.await_ping(nic, router)
    tagged = traffic.arp(nic.tap, vlan=100)
    assert not traffic.arrivals(nic.tap, other, tagged=tagged)

    agent.add_open_firewall(ovs, subport)
    uplinks.await_gate(ovs, port, is_open=True)
    assert traffic.delivery(nic.tap, other, tagged) == 0


# Nobody shuts a gate that nobody will open.


def test_a_command_leaves_an_idle_port_open_and_check_sees_the_leak(
    ovs, xenbridge, router
):
    port = ports.port()
    plug_by_command(xenbridge, port)
    nic = guests.start(ovs, port, 1, "10.0.3.10")
    ovs.bind(port.id, 3)
    agent.set_up_firewall(ovs)
    traffic.await_ping(nic, router)
    assert xenbridge.codes() == {"firewall-off": "error"}
    assert xenbridge.cause(port.id).startswith("gate: ")


def test_a_program_that_plugs_and_ends_leaves_the_gate_open(ovs, tmp_path):
    program = f"""
from os_vif_xenbridge.testing import loading, ports
kept = loading.loaded_plugin(ovsdb_connection={ovs.connection!r})
kept.__enter__()
ports.port().plug()
"""
    commands.run(sys.executable, "-c", program)
    assert uplinks.is_gate_open(ovs, ports.port())


def test_a_command_waits_for_a_running_guests_proof(ovs, xenbridge, router):
    port = ports.port()
    nic = guests.XenNic(1, port.mac, "10.0.3.10")
    nic.attach(ovs, "br-int", {"iface-id": port.id})
    with futures.ThreadPoolExecutor() as pool:
        plugging = pool.submit(plug_by_command, xenbridge, port)
        ovs.vsctl("wait-until", "Interface", uplinks.name(port), "ofport>0")
        # The end of the round that found the device, and then the next round.
        ovs.tag(nic.tap.name, 3)
        ovs.bind(port.id, 3)
        assert_held(nic, router)
        agent.add_open_firewall(ovs, uplinks.name(port))
        plugging.result()
    traffic.await_ping(nic, router)


def test_with_no_proof_it_refuses_and_leaves_the_guest_to_the_agent(
    ovs, xenbridge, router
):
    xenbridge.configure(ovsdb_connection=ovs.connection, timeout=4)
    port = ports.port()
    nic = guests.XenNic(1, port.mac, "10.0.3.10")
    nic.attach(ovs, "br-int", {"iface-id": port.id})
    ovs.tag(nic.tap.name, 3)
    refusal = plug_by_command(xenbridge, port, status=3).stderr
    assert f"agent has not wired {uplinks.name(port)}" in refusal
    assert (ovs.bridges(), len(ovs.carriers(port.id))) == (["br-int"], 2)
    assert_held(nic, router)


@contextlib.contextmanager
def guest_under_daemon(ovs, xenbridge):
    port = ports.port()
    plug_by_command(xenbridge, port)
    ovs.bind(port.id, 3)
    agent.set_up_firewall(ovs)
    with daemons.Daemon(xenbridge) as daemon:
        assert not uplinks.is_gate_open(ovs, port)
        yield port, guests.start(ovs, port, 1, "10.0.3.10"), daemon


def test_the_daemon_holds_reports_and_connects_a_guest(ovs, xenbridge, router):
    with guest_under_daemon(ovs, xenbridge) as (port, nic, daemon):
        assert_held(nic, router)
        daemon.await_codes({"gate-shut": "error"})
        assert "no firewall" in xenbridge.cause(port.id)
        agent.add_open_firewall(ovs, uplinks.name(port))
        traffic.await_ping(nic, router)
        daemon.await_codes({})
    assert nic.ping(router.address) == 3


def test_it_shuts_the_gates_while_vswitchd_is_dead(ovs, xenbridge, router):
    with guest_under_daemon(ovs, xenbridge) as (port, nic, _):
        agent.add_open_firewall(ovs, uplinks.name(port))
        traffic.await_ping(nic, router)
        with ovs.vswitchd.dead():
            uplinks.await_gate(ovs, port, is_open=False)
        ovs.await_vswitchd()
        agent.let_all_pass(ovs)
        assert_held(nic, router)
        agent.add_open_firewall(ovs, uplinks.name(port))
        traffic.await_ping(nic, router)
