# SPDX-License-Identifier: Apache-2.0
"""The daemon under load, and when its host fails it."""

import fcntl
import os
import pathlib
import resource
import signal
import subprocess
import time

import pytest

from os_vif_xenbridge.testing import commands, ports
from tests.hotplug import networks, toolstack
from tests.hotplug.networks import PORT
from tests.support import daemon as daemons
from tests.support import uplinks


@pytest.fixture
def daemon(ovs_net, xenbridge):
    with daemons.Daemon(xenbridge) as running:
        yield running


@pytest.fixture
def many_descriptors():
    """Each bridge takes ovs-vswitchd several."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def test_150_guests_start_at_once(many_descriptors, xl, ovs, daemon):
    nics = [ports.port(number) for number in range(1, 151)]
    domains = xl.create_many((port.id, port.mac) for port in nics)

    assert toolstack.start_together(domains) == []

    links = {row["name"]: row["ofport"] for row in ovs.rows("Interface")}
    assert all(links[f"vif{each.domid}.0"] > 0 for each in domains)
    assert {port.bridge for port in nics} < {*ovs.bridges()}


def test_work_is_done_once_there_are_descriptors(xl, ovs, ovs_net, daemon):
    domain = xl.start(ovs_net.key, PORT.mac)
    ovs_net.wire()
    with daemon.without_descriptors():
        ovs.vsctl("del-br", PORT.bridge)
        daemon.await_log("Too many open files")
        time.sleep(3)
    daemon.await_log("repaired")
    ovs_net.assert_reaches(domain)
    daemon.await_codes({})


def test_a_guest_starts_though_nobody_reads_the_log(xl, ovs_net, xenbridge):
    reading, writing = os.pipe()
    os.write(writing, b"." * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
    with subprocess.Popen(
        [*xenbridge.argv, "daemon"], stderr=writing
    ) as daemon:
        try:
            socket = pathlib.Path("/run/xenbridge/daemon.sock")
            commands.wait_until(socket.exists, "the daemon", 60)
            domain = xl.start(ovs_net.key, PORT.mac)
        finally:
            daemon.terminate()
    os.close(reading)
    os.close(writing)
    assert daemon.returncode == 0
    # The script did not have to do the work itself.
    assert "Plugged" not in toolstack.LOG.read_text()
    ovs_net.wire()
    ovs_net.assert_reaches(domain)


def test_it_reloads_its_options(xl, ovs, daemon):
    os.kill(daemon.pid, signal.SIGHUP)
    daemon.await_log("Reloaded")

    networks.configure("link_type = rope")
    daemon.await_log("Keeping the old options")
    xl.start(PORT.id, PORT.mac)
    assert ovs.row("Interface", uplinks.name(PORT))["type"] == "patch"

    networks.configure("link_type = veth")
    commands.wait_until(
        lambda: daemon.log.read_text().count("Reloaded") == 2, "a reload"
    )
    second = ports.port(2)
    xl.start(second.id, second.mac, name="second")
    assert ovs.row("Interface", uplinks.name(second))["type"] != "patch"
    assert "Plugged" not in toolstack.LOG.read_text()


def delete_the_database(ovs, router):
    with ovs.vswitchd.dead(), ovs.server.dead():
        (ovs.directory / "conf.db").unlink()
        commands.run("ovsdb-tool", "create", ovs.directory / "conf.db")
    ovs.vsctl("init")
    # As neutron's agent would.
    ovs.add_integration_bridge()
    ovs.vsctl("add-port", "br-int", router.name, "tag=3")


@pytest.mark.parametrize("who", ["daemon", "repair"])
def test_a_deleted_database(request, xl, ovs, ovs_net, xenbridge, who):
    domain = xl.start(ovs_net.key, PORT.mac)
    if who == "daemon":
        daemon = request.getfixturevalue("daemon")
        daemon.await_pass()

    delete_the_database(ovs, ovs_net.router)

    if who == "daemon":
        daemon.await_log("repaired")
    else:
        assert xenbridge.results("repair") == {PORT.id: "repaired"}
    ovs_net.wire()
    ovs_net.assert_reaches(domain)
    assert xenbridge.codes() == {}


def test_it_does_not_undo_a_forced_unplug(xl, ovs, ovs_net, daemon, xenbridge):
    xl.start(ovs_net.key, PORT.mac)
    xenbridge("unplug", "--force", PORT.id)
    daemon.await_log("unplugged by force")
    assert PORT.bridge not in ovs.bridges()


def test_status_sees_a_daemon_that_does_nothing(daemon, xenbridge):
    with daemon.frozen():
        printed = xenbridge("status", "-f", "value").stdout
    assert "daemon warning it is stuck" in printed
