# SPDX-License-Identifier: Apache-2.0
"""Move stand-in guests between two hosts, with the OVS agent and with OVN."""

import contextlib
import json
import os
import pathlib
import re
import signal
import threading

import pytest

from os_vif_xenbridge.testing import commands
from tests.neutron import tenants
from tests.neutron.migration import checks, guests
from tests.neutron.migration.checks import migrate
from tests.support import traffic

soak = pytest.mark.soak
IS_OVN = os.environ.get("XENBRIDGE_ML2") == "ovn"
soak_under_ovn = soak if IS_OVN else lambda test: test
DOCS = pathlib.Path(__file__).parents[3] / "docs"
ROLES = [pytest.param("admin", marks=soak), "service"]
MOVED = "migrated", "it runs on xen2"


@pytest.mark.parametrize(
    ("role", "toolstack"),
    [
        ("service", "virsh"),
        pytest.param("admin", "xl", marks=soak),
        pytest.param("service", "xl", marks=soak),
        pytest.param("admin", "virsh", marks=soak),
    ],
)
def test_a_move(net, boot, source, target, api, role, toolstack):
    api.role = role
    # No shell would get through this name.
    guest = boot(toolstack=toolstack, name="-a b;$(c'")
    is_early = role == "service"
    with (
        guests.neighbour(net, target) as near,
        checks.undisturbed(guest, net.peer),
        source.held_at("copying") as await_copy,
        target.held_at("running") as await_arrival,
        checks.migrating(source, guest) as command,
    ):
        await_copy()
        with guests.connection(guest, near) as exchange:
            exchange()
        assert not traffic.breaches(guest.device, guest.port, near)
        source.release("copying")
        await_arrival()
        assert checks.in_neutron(guest.port)["host"] == "xen1"
        assert checks.is_wired(target, guest.port) == is_early
        target.release("running")
        assert command.rows() == {guest.name: MOVED}
        traffic.await_ping(near, guest)
        assert not traffic.breaches(guest.device, guest.port, near)
    checks.assert_at_rest(guest, target, source, net.peer)
    assert source.notes() == []


def test_the_commands_of_the_manual(make_network, source, target):
    def run(page, containing):
        blocks = (DOCS / page).read_text().split("```")[1::2]
        (block,) = (each for each in blocks if containing in each)
        source.run("sh", "-ec", block.partition("\n")[2], timeout=300)

    net = make_network(name="tenant")
    group = tenants.security_group("web")
    file = source.root / "etc/xen/web1.cfg"
    file.write_text('name = "web1"\n')
    run("xen.md", "xenbridge attach")
    (made,) = tenants.call("GET", f"ports?name=web1&network_id={net.id}")
    assert made["security_groups"] == [group]
    line = re.search(r'vif = \["(.*)"\]', file.read_text())[1]
    guest = guests.Guest([tenants.as_nova_sees(made)], "web1")
    guest.config["nics"] = [dict(pair.split("=") for pair in line.split(","))]
    with contextlib.closing(guest):
        guest.start(source)
        traffic.await_ping(guest.device, net.peer)
        assert (
            source.xenbridge.by_port("list")[made["id"]]["state"] == "active"
        )

        run("migration.md", "--dry-run")
        assert (source.domains(), list(target.domains())) == ({}, ["web1"])
        traffic.await_ping(guest.device, net.peer)
        target.run("xl", "destroy", guest.name)
    tenants.call("DELETE", f"ports/{made['id']}")


@pytest.mark.parametrize(
    "toolstack", ["xl", pytest.param("virsh", marks=soak)]
)
def test_a_plain_migration_ends_well(net, boot, source, target, toolstack):
    guest = boot(toolstack=toolstack)
    with (
        guests.neighbour(net, source) as near,
        checks.undisturbed(guest, net.peer),
    ):
        assert not guest.migrate_plainly(source, target)
        checks.assert_at_rest(guest, target, source, net.peer, patience=90)
        traffic.await_ping(near, guest)


if IS_OVN:

    def test_a_recompute_on_the_target_lets_nothing_out(
        net, boot, source, target, api
    ):
        """Ovn-controller then drops an arriving port's port security."""
        api.role, guest = "service", boot()
        with (
            guests.stock_arrival(net, source, target) as await_stock_leak,
            checks.undisturbed(guest, net.peer),
            source.held_at("copying") as await_stage,
            checks.migrating(source, guest) as command,
        ):
            await_stage()
            (control,) = target.root.glob("ovn-controller.*.ctl")
            commands.run("ovs-appctl", "-t", control, "inc-engine/recompute")
            commands.wait_until(
                lambda: (
                    f"arp_sha={guest.port.mac}"
                    not in target.ovs.ofctl("dump-flows", "br-int")
                ),
                "OVN to drop the flows",
            )
            await_stock_leak()
            api.is_cut = True
            source.release("copying")
            command.rows(status=1)
            target.daemon.await_log("has no port security")
            api.is_cut = False
            checks.assert_at_rest(guest, target, source, net.peer, patience=90)

    def test_a_port_ends_active_if_the_target_claims_it_first(
        net, boot, source, target, api
    ):
        api.role, guest = "service", boot()
        with source.agent.frozen():
            assert migrate(source, guest.name, "xen2") == {guest.name: MOVED}
        checks.assert_at_rest(guest, target, source, net.peer)

else:

    def test_the_sources_agent_restarts_during_the_copy(
        net, boot, source, target, api
    ):
        api.role, guest = "service", boot()
        with (
            checks.undisturbed(guest, net.peer),
            source.held_at("copying") as await_stage,
            checks.migrating(source, guest) as command,
        ):
            await_stage()
            source.agent.kill()
            source.agent.log.unlink()
            source.agent.start()
            source.daemon.await_log(f"Shut the gate of port {guest.port.id}")
            # It deletes the old flows when it next has a port to wire.
            other = guests.bound_port(net, source, security_groups=[])
            with guests.stock_device(source, other):
                source.agent.await_log("Cleaning stale br-phys flows")
            source.release("copying")
            assert command.rows() == {guest.name: MOVED}

    def test_a_guest_arrives_while_the_agent_is_stuck(
        net, boot, source, target
    ):
        guest = boot()
        with contextlib.ExitStack() as stack:
            stack.enter_context(checks.undisturbed(guest, net.peer))
            with target.agent.frozen():
                stock = guests.stock_arrival(net, source, target)
                await_stock_leak = stack.enter_context(stock)
                source.run("xl", "migrate", guest.name, "xen2")
                target.daemon.await_log(f"gate of port {guest.port.id} should")
            await_stock_leak()
            checks.assert_at_rest(guest, target, source, net.peer, patience=90)


@soak_under_ovn
def test_a_cancel_that_races_the_activation(net, boot, source, target, api):
    """The source's daemon ends a share of which no host has a note."""
    api.role, guest = "service", boot()
    path = f"ports/{guest.port.id}"
    for method, where, body in (
        ("POST", "/bindings", {"binding": {"host": "xen2"}}),
        ("PUT", "", {"port": {"binding:profile": {"migrating_to": "xen2"}}}),
    ):
        tenants.call(method, path + where, body, token="service")

    def activate_first(method):
        if method == "DELETE":
            tenants.call(
                "PUT", f"{path}/bindings/xen2/activate", None, "service"
            )

    api.before_write = activate_first
    source.daemon.kill()
    source.run("rm", "-r", "/run/xenbridge")
    source.daemon.start()
    source.daemon.await_log(f"{guest.port.id}: no longer shared")
    assert checks.in_neutron(guest.port)["host"] == "xen2"


@soak_under_ovn
def test_another_segment_of_a_routed_network(source, api):
    """The port's address is of a segment that neither host has."""
    network = tenants.create("networks", "network")["id"]
    segment = tenants.create(
        *("segments", "segment"),
        network_id=network,
        network_type="vlan",
        physical_network="unmapped",
        segmentation_id=7,
    )["id"]
    subnet = {"ip_version": 4, "cidr": "192.0.2.0/24", "enable_dhcp": False}
    subnet = tenants.create(
        "subnets", "subnet", network_id=network, segment_id=segment, **subnet
    )["id"]
    port = tenants.create(
        "ports", "port", network_id=network, fixed_ips=[{"subnet_id": subnet}]
    )
    nic = {"port_id": port["id"], "mac": port["mac_address"]}
    request = {"format": 1, "verb": "receive", "uuid": port["id"]}
    request = json.dumps({**request, "name": "web", "nics": [nic]})
    reply = source.run(
        "sh", "-c", 'echo "$0" | xenbridge migrate-receive', request
    )
    assert "physical network unmapped" in json.loads(reply)["error"]
    assert api.writes == []


@soak_under_ovn
def test_the_profile_moves_too_and_a_lost_ovsdb_hides_no_move(
    net, boot, source, target, api
):
    api.role, guest = "service", boot()
    profile = {"port": {"binding:profile": {"kept": 1}}}
    tenants.call("PUT", f"ports/{guest.port.id}", profile, token="service")
    with (
        source.held_at("committed") as await_stage,
        checks.migrating(source, guest) as command,
    ):
        await_stage()
        with source.ovs.server.frozen():
            source.release("committed")
            result, why = command.rows(status=1)[guest.name]
    assert (result, why[:20]) == ("failed", "it has left for xen2")
    assert migrate(source, "--all", "xen2") == {guest.name: MOVED}
    assert checks.in_neutron(guest.port)["profile"] == {"kept": 1}


@soak_under_ovn
def test_a_guest_reboots_while_neutron_is_silent(net, boot, source, api):
    guest = boot()
    with api.silent():
        # The daemon now asks whether the guest has moved.
        source.run("xl", "destroy", guest.name)
        assert api.is_asked.wait(60)
        guest.start(source)
        traffic.await_ping(net.peer, guest)


@soak_under_ovn
def test_a_host_is_emptied(net, make_network, boot, source, target, api):
    other = make_network()
    double = boot([guests.bound_port(n, source) for n in (net, other)])
    paused = boot()
    source.run("xl", "pause", paused.name)

    before = tenants.call("GET", f"ports/{double.port.id}")
    rehearsal = migrate(source, "--all", "--dry-run", "xen2", status=1)
    result, steps = rehearsal[double.name]
    assert result == "would-migrate"
    assert all(port.id in steps for port in double.ports)
    assert (api.writes, checks.leftovers(target, double.port)) == ([], [])

    assert tenants.call("GET", f"ports/{double.port.id}") == before

    target.set_free_memory(255)
    result, why = migrate(source, double.name, "xen2", status=1)[double.name]
    assert (result, "255 MiB free" in why) == ("skipped", True)
    target.set_free_memory(8192)

    hosts = "xen9", "xen1", "xen2"
    done = source.xenbridge("migrate", "--all", *hosts, "-f", "json", status=1)
    rows = checks.by_guest(done.stdout)
    assert rows[double.name] == MOVED
    assert rows[paused.name] == rehearsal[paused.name]
    assert rows[paused.name][0] == "skipped"
    assert "it is paused" in rows[paused.name][1]
    assert "guest 2 of 2" in done.stderr
    checks.assert_at_rest(double, target, source, net.peer)


@soak_under_ovn
def test_what_is_checked_first(neutron, net, boot, source, target, api):
    guest = boot()

    def refusal(host="xen2"):
        result, why = migrate(source, guest.name, host, status=1)[guest.name]
        assert result == "skipped"
        return why

    assert "xen9: ssh: Could not resolve" in refusal("xen9")
    with target.without("etc/xen/scripts/vif-xenbridge"):
        assert "xen2: the hotplug script is not ready" in refusal()
    with target.without("run/xenbridge/daemon.sock"):
        assert "xen2: the daemon is not ready" in refusal()
    with target.without("etc/openstack/clouds.yaml"):
        assert "xen2: no credentials for neutron" in refusal()
    with target.without_agent():
        assert "neutron's agent on xen2 is dead" in refusal()
    assert api.writes == []
    checks.assert_at_rest(guest, source, target, net.peer)


@soak_under_ovn
def test_a_trunk(neutron, net, make_network, boot, source, target):
    other = make_network()
    port, subport = net.unbound_port(), other.unbound_port()
    segment = {"segmentation_type": "vlan", "segmentation_id": 100}
    sub_ports = [{"port_id": subport.id, **segment}]
    tenants.create("trunks", "trunk", port_id=port.id, sub_ports=sub_ports)
    source.xenbridge("plug", "--from-neutron", "--port", port.id)
    guest = boot([port])

    with traffic.rarps_at(other.peer) as heard:
        assert migrate(source, guest.name, "xen2") == {guest.name: MOVED}
        assert traffic.announced(heard) == subport.mac
    checks.assert_at_rest(guest, target, source, net.peer)
    tenants.await_status("ACTIVE", subport)
    assert checks.in_neutron(subport)["host"] == "xen2"
    traffic.assert_tagged_link(
        target.ovs, guest.device, subport, other.peer, 100
    )


# After each failure the guest runs on one host, with its network.


@pytest.fixture
def assert_ends_on(neutron, net, source, target, api):
    def check(home, guest, patience=90):
        other = target if home is source else source
        # OVN's driver sets a port DOWN when migrating_to is taken back.
        is_undone = home is source and api.role == "service"
        may_be_down = is_undone and not neutron.has_agent
        checks.assert_at_rest(
            guest, home, other, net.peer, patience, may_be_down
        )

    return check


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("stage", "toolstack"),
    [
        ("copying", "virsh"),
        pytest.param("suspending", "xl", marks=soak),
        pytest.param("committing", "xl", marks=soak),
        pytest.param("committed", "virsh", marks=soak),
    ],
)
def test_the_move_outlives_the_command(
    net, boot, source, target, stage, toolstack
):
    guest = boot(toolstack=toolstack)
    guest.autostart(source)
    with (
        source.held_at(stage) as await_stage,
        checks.migrating(source, guest) as command,
    ):
        await_stage()
        command.kill()
    checks.assert_at_rest(guest, target, source, net.peer, patience=90)
    assert target.autostart_entries()
    target.run("xl", "destroy", guest.name)
    assert migrate(source, "--all", "xen2")[guest.name][0] == "absent"


@soak_under_ovn
@pytest.mark.parametrize(
    ("role", "writes"),
    [
        ("service", 2),
        *(pytest.param("service", n, marks=soak) for n in (1, 3, 4, 5)),
        pytest.param("admin", 1, marks=soak),
    ],
)
def test_both_ends_are_killed_after_a_change_in_neutron(
    net, boot, source, target, api, assert_ends_on, role, writes
):
    """The daemons end the move, and a second run does what is left."""
    guest, killed = boot(), threading.Event()
    api.role = role

    def after_write():
        if len(api.writes) == writes:
            kill(*source.processes("migrate"))
            kill(*target.processes("migrate-receive", "os_vif_xenbridge.cli"))
            killed.set()

    api.after_write = after_write
    with checks.migrating(source, guest):
        assert killed.wait(120)
    has_moved = guest.name in target.domains()
    assert has_moved == (role == "admin" or writes > 2)
    assert_ends_on(target if has_moved else source, guest)

    assert migrate(source, guest.name, "xen2")[guest.name][0] == "migrated"
    checks.assert_at_rest(guest, target, source, net.peer)
    assert source.notes() == []


@soak_under_ovn
def test_a_second_run_resumes_a_guest_that_libvirt_left_paused(
    net, boot, source, target
):
    guest = boot(toolstack="virsh")
    with (
        source.held_at("committed") as await_stage,
        checks.migrating(source, guest) as command,
    ):
        await_stage()
        command.kill()
        kill(*target.processes("migrate-receive", "os_vif_xenbridge.cli"))
    assert migrate(source, "--all", "xen2")[guest.name][0] == "migrated"
    checks.assert_at_rest(guest, target, source, net.peer)


@pytest.mark.parametrize("role", ROLES)
def test_the_target_cannot_start_the_guest(
    net, boot, source, target, api, assert_ends_on, role
):
    api.role, guest = role, boot()
    with target.failing_at("restored"), checks.undisturbed(guest, net.peer):
        result, why = migrate(source, guest.name, "xen2", status=1)[guest.name]
    assert (result, why[:18]) == ("failed", "it still runs here")
    assert "a failure at restored" in why
    assert_ends_on(source, guest)


@soak_under_ovn
@pytest.mark.parametrize("role", ROLES)
def test_the_target_is_lost(
    net, boot, source, target, api, assert_ends_on, role
):
    api.role, guest = role, boot()
    with (
        source.held_at("copying") as await_stage,
        checks.migrating(source, guest) as command,
    ):
        await_stage()
        with target.lost():
            source.release("copying")
            result, why = command.rows(status=1)[guest.name]
            assert (result, why[:18]) == ("failed", "it still runs here")
            found = checks.in_neutron(guest.port)
            assert (found["profile"], found["bindings"]) == ({}, ["xen1"])
            traffic.await_ping(net.peer, guest)
    assert_ends_on(source, guest, patience=180)


@soak_under_ovn
@pytest.mark.parametrize("role", ROLES)
def test_neutron_is_lost_during_the_copy(net, boot, source, target, api, role):
    api.role, guest = role, boot()
    with (
        source.held_at("copying") as await_stage,
        checks.migrating(source, guest) as command,
    ):
        await_stage()
        api.is_cut = True
        source.release("copying")
        result, why = command.rows(status=1)[guest.name]
    # A guest whose port is not wired yet stays where it is.
    is_wired = role == "service"
    home, other = (target, source) if is_wired else (source, target)
    assert result == "failed"
    assert ("it has left" if is_wired else "it still runs here") in why
    assert (list(home.domains()), other.domains()) == ([guest.name], {})
    traffic.await_ping(net.peer, guest)
    assert not traffic.breaches(guest.device, guest.port, net.peer)

    api.is_cut = False
    checks.assert_at_rest(guest, home, other, net.peer, patience=90)


@soak_under_ovn
def test_without_neutron_no_guest_leaves(net, boot, source, target, api):
    guest, api.is_cut = boot(), True
    result, why = migrate(source, guest.name, "xen2", status=1)[guest.name]
    assert (result, why[:8]) == ("skipped", "neutron:")
    plain = source.attempt("xl", "migrate", guest.name, "xen2")
    assert "the guest stays where it has a network" in plain.stderr
    checks.assert_at_rest(guest, source, target, net.peer)


@soak_under_ovn
def test_an_undecided_handshake_is_left_alone(net, boot, source, target):
    guest = boot()
    with source.failing_at("committing"):
        result, why = migrate(source, guest.name, "xen2", status=1)[guest.name]
    assert (result, "compare 'xl list' on both hosts" in why) == (
        "failed",
        True,
    )
    assert list(source.domains()) == [f"{guest.name}--migratedaway"]
    assert checks.in_neutron(guest.port)["host"] == "xen1"
    assert checks.is_wired(source, guest.port)
