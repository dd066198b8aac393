# SPDX-License-Identifier: Apache-2.0
"""A guest never runs twice, and never forgets how to start."""

import contextlib
import shlex

import pytest

from os_vif_xenbridge.testing import commands
from tests.neutron import tenants
from tests.neutron.migration import checks, guests
from tests.neutron.migration.checks import migrate
from tests.support import traffic


def remedy(refusal):
    """Return the arguments of the command that a refusal names."""
    line = refusal.rpartition("run: xenbridge ")[2].splitlines()[0]
    return shlex.split(line)


def results(host, *words, status=0):
    return [r["result"] for r in host.xenbridge.json(*words, status=status)]


@pytest.mark.parametrize("toolstack", ["xl", "virsh"])
def test_no_second_copy_after_a_plain_migration(
    net, boot, source, target, api, toolstack
):
    guest = boot(toolstack=toolstack)
    guest.autostart(source)
    with source.daemon.frozen():
        assert not guest.migrate_plainly(source, target)
        api.is_cut = True
        refusal = source.reboot()
    assert remedy(refusal) == ["take-over", guest.name]
    assert source.domains() == {}

    api.is_cut = False
    checks.assert_at_rest(guest, target, source, net.peer, patience=90)
    assert "is bound to xen2, which runs it" in guest.try_to_start(source)
    assert results(source, *remedy(refusal), status=1) == ["skipped"]

    assert not guest.migrate_plainly(target, source)
    api.is_cut = True
    assert source.reboot() == ""
    api.is_cut = False
    checks.assert_at_rest(guest, source, target, net.peer, patience=90)


def test_a_drain_carries_the_file_and_the_autostart(
    net, boot, source, target, api
):
    api.role, guest = "service", boot()
    # On another file system.
    source.run("sh", "-ec", "mkdir -p /run/auto; ln -s /run/auto /etc/xen")
    guest.autostart(source)
    file = f"etc/xen/{guest.name}.cfg"
    (source.root / file).chmod(0o600)
    (target.root / file).write_text("name = 'another'")

    result, detail = migrate(source, "--all", "xen2")[guest.name]
    copy = target.root / f"etc/xen/{guest.name}-2.cfg"
    assert (result, copy.name in detail) == ("migrated", True)
    assert (target.root / file).read_text() == "name = 'another'"
    assert copy.read_text() == (source.root / file).read_text()
    assert copy.stat().st_mode & 0o777 == 0o600
    assert "runs it" in source.attempt("xl", "create", f"/{file}").stderr
    assert target.reboot() == ""
    checks.assert_at_rest(guest, target, source, net.peer, patience=90)
    source.run("rm", "-r", "/run/auto")


def test_a_guest_on_a_plain_bridge(net, source, target):
    guest = guests.Guest([net.unbound_port()])
    guest.config["nics"][0].update(bridge="plain", script="vif-bridge")
    with contextlib.ExitStack() as stack:
        stack.callback(guest.close)
        for host in source, target:
            host.run("ip", "link", "add", "plain", "type", "bridge")
            stack.callback(host.run, "ip", "link", "delete", "plain")
        guest.autostart(source)
        assert not guest.try_to_start(source)

        assert migrate(source, guest.name, "xen2")[guest.name][0] == "migrated"
        assert remedy(source.reboot()) == ["take-over", guest.name]
        assert target.reboot() == ""

        target.run("xl", "destroy", guest.name)
        assert results(source, "take-over", guest.name) == ["allowed"]
        assert not guest.try_to_start(source)
        source.run("xl", "destroy", guest.name)


def test_a_cluster_manager_moves_a_stopped_guest(net, boot, source, target):
    guest = boot()
    source.run("xl", "destroy", guest.name)
    assert not guest.try_to_start(target)
    checks.assert_at_rest(guest, target, source, net.peer, patience=90)

    target.run("xl", "crash", guest.name)
    with target.lost():
        refusal = guest.try_to_start(source)
        assert "is bound to xen2, which does not answer" in refusal
        assert checks.in_neutron(guest.port)["host"] == "xen2"
        assert results(source, *remedy(refusal)) == ["taken"]
        assert not guest.try_to_start(source)
    checks.assert_at_rest(guest, source, target, net.peer, patience=90)


def test_a_port_follows_a_start_when_neutron_is_back(
    net, boot, source, target, api
):
    guest, api.is_cut = boot(), True
    source.run("xl", "destroy", guest.name)
    assert not guest.try_to_start(target)
    api.is_cut = False
    checks.assert_at_rest(guest, target, source, net.peer, patience=90)


def test_a_dead_hosts_guest_starts_only_on_purpose(net, boot, source, target):
    guest = boot()
    source.run("xl", "crash", guest.name)
    with source.without_agent(), source.lost():
        guest.autostart(target)
        assert "which is dead" in target.reboot()
        target.run("rm", "-r", "/etc/xen/auto")
        assert not guest.try_to_start(target)
        traffic.await_ping(net.peer, guest)


def test_one_nic_is_given_to_another_host(net, boot, source, target, api):
    guest = boot([guests.bound_port(net, source) for _ in range(2)])
    guest.autostart(source)
    given = guest.ports[1]
    given.update(**{"binding:host_id": "xen2"})
    assert source.reboot() == ""
    traffic.await_ping(net.peer, guest)
    assert api.writes == []


def test_only_its_own_guests_move_takes_a_port(net, boot, source, target, api):
    guest, foreign = boot(toolstack="virsh"), guests.bound_port(net, source)
    instance = "11111111-2222-4333-8444-555555555555"
    guest.port.update(device_id=instance)
    assert f"instance {instance}" in guest.migrate_plainly(source, target)
    guest.port.update(device_id="")
    api.role = "reader"
    assert "cannot bind port" in guest.migrate_plainly(source, target)
    result, why = migrate(source, guest.name, "xen2", status=1)[guest.name]
    assert (result, "cannot bind port" in why) == ("skipped", True)
    assert (api.writes, target.domains()) == ([], {})

    api.role = "admin"
    assert not guest.migrate_plainly(source, target, "--suspend")
    commands.wait_until(
        lambda: checks.in_neutron(guest.port)["host"] == "xen2", "its port", 60
    )
    target.run("xl", "unpause", guest.name)
    checks.assert_at_rest(guest, target, source, net.peer, patience=90)

    nic = {**guest.config["nics"][0], "mac": foreign.mac, "bridge": foreign.id}
    target.run("xl", "network-attach", guest.name, *map("=".join, nic.items()))
    target.daemon.await_log(f"{foreign.id} should be bound to xen2")
    assert checks.in_neutron(foreign)["host"] == "xen1"


def test_what_release_2_has_left(net, boot, source, target):
    guest = boot()
    gone = guests.Guest([guests.bound_port(net, target)])
    with contextlib.closing(gone):
        for each in guest, gone:
            each.autostart(source)
        source.run("mv", "/etc/xen/auto", "/etc/xen/auto.migrated")
        source.run("mkdir", "/etc/xen/auto")
        guest.port.update(device_owner="xenbridge:to=xen2:compute:xen")

        assert results(source, "install").count("restored") == 2
        assert not (source.root / "etc/xen/auto.migrated").exists()
        with source.without("etc/openstack/clouds.yaml"):
            assert remedy(source.reboot()) == ["take-over", gone.name]
    source.daemon.kill()
    source.daemon.start()
    checks.assert_at_rest(guest, source, target, net.peer, patience=90)
    tenants.call("DELETE", f"ports/{gone.port.id}")
