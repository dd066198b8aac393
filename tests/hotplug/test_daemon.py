# SPDX-License-Identifier: Apache-2.0
"""The daemon serves the script, and repairs the host without neutron."""

from concurrent import futures
import contextlib
import os
import pathlib
import re
import socket
import stat
import time

import pytest

from os_vif_xenbridge import host
from os_vif_xenbridge.testing import commands, loading, ports
from tests.hotplug import toolstack
from tests.hotplug.networks import PORT
from tests.support import daemon as daemons
from tests.support import traffic, uplinks

SOCKET = "/run/xenbridge/daemon.sock"
SCRIPT = pathlib.Path("/etc/xen/scripts/vif-xenbridge")


@pytest.fixture
def daemon(ovs_net, xenbridge):
    with daemons.Daemon(xenbridge) as running:
        yield running


@pytest.fixture(params=["daemon", "no daemon"])
def either_way(request, xl, xenbridge):
    with contextlib.ExitStack() as stack:
        if request.param == "daemon":
            stack.enter_context(daemons.Daemon(xenbridge))
        yield


def use_python(text):
    """Have the script run this shell code in place of Python."""
    python = pathlib.Path("/run/python")
    python.write_text(f"#!/bin/sh\n{text}\n")
    python.chmod(0o755)
    script = re.sub("(?m)^python=.*", f"python={python}", SCRIPT.read_text())
    SCRIPT.write_text(script)


def test_without_a_daemon_the_script_does_the_work(xl, net):
    domain = xl.start(net.key, PORT.mac)
    net.wire()
    net.assert_reaches(domain)
    assert "Plugged port" in toolstack.LOG.read_text()


@pytest.mark.parametrize("net", ["patch", "linuxbridge"], indirect=True)
def test_of_two_guests_at_once_exactly_one_starts(xl, net, either_way):
    with futures.ThreadPoolExecutor() as pool:
        for _ in range(3):
            rivals = [xl.create(net.key, PORT.mac, name=n) for n in "ab"]
            starts = [pool.submit(each.call, "online") for each in rivals]
            (error,) = filter(None, (start.exception() for start in starts))
            assert "of instance" in str(error)
            for each in rivals:
                each.destroy()


def test_a_full_log_disk(xl, ovs_net, either_way):
    commands.run("mount", "--no-mtab", "-o", "remount,size=4k", "/var/log")
    toolstack.LOG.write_bytes(b"." * 4096)

    domain = xl.start(ovs_net.key, PORT.mac)
    with pytest.raises(toolstack.StartError, match=r"of instance .* \(web\)"):
        xl.start(ovs_net.key, PORT.mac, name="twin")

    ovs_net.wire()
    ovs_net.assert_reaches(domain)
    assert toolstack.LOG.stat().st_size == 4096


def test_a_pause_of_ovsdb_after_the_port_is_added(xl, ovs, ovs_net, daemon):
    xl.start(ovs_net.key, PORT.mac).destroy()
    ovs_net.wire()
    domain = xl.create(ovs_net.key, PORT.mac)
    with futures.ThreadPoolExecutor() as pool:
        with ovs.vswitchd.frozen():
            start = pool.submit(domain.start)
            commands.wait_until(
                lambda: "vif2.0" in ovs.ports(PORT.bridge), "the row"
            )
            with ovs.server.frozen():
                time.sleep(4)
        start.result()
    ovs_net.assert_reaches(domain)


def test_a_python_that_is_killed_is_named(xl):
    use_python("printf 'ovs xb'; kill -KILL $$")
    with pytest.raises(
        toolstack.StartError, match="killed by signal 9"
    ) as got:
        xl.start(PORT.id, PORT.mac)
    assert "ovs xb" not in str(got.value)


def test_the_script_does_the_work_if_the_daemon_dies(xl, ovs, ovs_net, daemon):
    domain = xl.create(ovs_net.key, PORT.mac)
    with futures.ThreadPoolExecutor() as pool:
        with ovs.vswitchd.frozen():
            start = pool.submit(domain.start)
            commands.wait_until(lambda: PORT.bridge in ovs.bridges(), "a plug")
            daemon.kill()
        start.result()
    ovs_net.wire()
    ovs_net.assert_reaches(domain)


def test_and_if_the_daemon_is_stuck(xl, ovs_net, daemon):
    domain = xl.create(ovs_net.key, PORT.mac)
    with daemon.frozen():
        domain.call("online")
    domain.call("add")
    ovs_net.wire()
    ovs_net.assert_reaches(domain)


def ask(request):
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(30)
        client.connect(SOCKET)
        client.sendall(request)
        with client.makefile("rb") as reply:
            return reply.readline().decode()


def test_its_socket_and_its_life(daemon, xenbridge):
    directory = os.stat(os.path.dirname(SOCKET))
    assert (directory.st_uid, stat.S_IMODE(directory.st_mode)) == (0, 0o700)
    assert "over the limit of 512 bytes" in ask(b"x" * 600)
    for request in (
        b"\n",
        b"\xff\n",
        b"../../tool 5\n",
        b"backend/vif/1/0 nan a a\n",
    ):
        assert ask(request).startswith(".1the request is not")
    assert ask(b"backend/vif/9/0 5 a a\n").startswith(".1xenstore has no")
    assert ask(b"") == "."

    assert "another daemon" in xenbridge("daemon", status=1).stderr
    assert "daemon ok" in xenbridge("status", "-f", "value").stdout
    daemon.await_message("WATCHDOG=1")
    assert daemon.stop() == 0
    assert "daemon warning" in xenbridge("status", "-f", "value").stdout


def test_plug_prints_our_script_while_it_is_installed(ovs, xenbridge):
    plug = "plug", "--port", PORT.id, "--mac", PORT.mac, "--print", "xl"
    assert "script=vif-xenbridge" in xenbridge(*plug).stdout
    xenbridge("install", "--remove")
    assert "script=vif-openvswitch" in xenbridge(*plug).stdout


def test_it_repairs_a_running_guests_port(xl, net, xenbridge):
    with daemons.Daemon(xenbridge) as daemon:
        domain = xl.start(net.key, PORT.mac)
        net.wire()
        if net.kind in ("patch", "veth"):
            net.ovs.vsctl("del-br", PORT.bridge)
        else:
            commands.run("ip", "link", "delete", PORT.bridge)
        daemon.await_log("repaired")
        net.assert_reaches(domain)
    # The script had nothing to plug.
    assert "Plugged" not in toolstack.LOG.read_text()


def test_it_gives_the_mtu_that_xens_script_leaves_out(xl, ovs_net, daemon):
    xl.start(ovs_net.key, PORT.mac).destroy()
    ovs_net.wire()
    domain = xl.start(PORT.bridge, PORT.mac, script="vif-openvswitch")
    ovs_net.assert_reaches(domain)


def test_it_makes_a_limit_hold(xl, ovs, ovs_net, daemon):
    domain = xl.start(ovs_net.key, PORT.mac)
    ovs_net.wire()
    uplinks.limit_egress(ovs, PORT)
    uplinks.await_veth(ovs, PORT)
    ovs_net.assert_reaches(domain)
    daemon.await_codes({})


def test_it_leaves_alone_what_others_are_doing(xl, ovs, ovs_net, daemon):
    idle, disabled = ports.port(2), ports.port(3)
    domain = xl.start(ovs_net.key, PORT.mac)
    xl.start(idle.id, idle.mac, name="idle").destroy()
    xl.start(f"{disabled.id}:linux/brq-test", disabled.mac, name="disabled")
    ovs_net.wire()
    operator = host.Host(loading.settings(ovsdb_connection=ovs.connection))

    ovs.vsctl("del-port", uplinks.name(idle))
    commands.run("ip", "link", "set", disabled.vif.vif_name, "down")
    with operator.locked(PORT.id):
        ovs.vsctl("del-port", f"xbi{PORT.id[:11]}")
        time.sleep(7)
        assert domain.nic.ping(ovs_net.router.address) == 0

    traffic.await_ping(domain.nic.tap, ovs_net.router)
    daemon.await_codes({"missing": "warning", "down": "error"})


def test_it_reports_a_stopped_open_vswitch_once(xl, ovs, daemon, xenbridge):
    daemon.await_codes({})
    with ovs.server.dead():
        assert "is not running" in xenbridge.error("check", status=3)
        daemon.await_pass()
        assert daemon.metric("check_success") == {}
    commands.wait_until(lambda: daemon.metric("check_success"), "a check")
    assert daemon.log.read_text().count("Cannot check the host") == 1
