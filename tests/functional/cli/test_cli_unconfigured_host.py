# SPDX-License-Identifier: Apache-2.0
"""The command on a host where nothing has been configured."""

import os
import pathlib

import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.support import command, etc

PORT = ports.port(1)
PLUG = ("plug", "--port", PORT.id, "--mac", PORT.mac, "--hotplug")


@pytest.fixture
def xenbridge(network):
    with etc.private_copy():
        pathlib.Path("/etc/openvswitch/conf.db").unlink(missing_ok=True)
        yield command.Command(None)


def write(path, text):
    pathlib.Path(path).parent.mkdir(exist_ok=True)
    pathlib.Path(path).write_text(text)


def parts(xenbridge, status=0):
    return {r["part"]: r for r in xenbridge.json("status", status=status)}


def test_the_stock_socket_is_found(xenbridge, ovs, router):
    os.symlink(ovs.directory, "/run/openvswitch")
    assert parts(xenbridge)["ovsdb"]["detail"].endswith("openvswitch/db.sock")
    assert "'xenbridge install' has not" in xenbridge(*PLUG).stderr
    nic = guests.start(ovs, PORT, 1, "10.0.3.10")
    ovs.bind(PORT.id, 3)
    assert nic.ping(router.address) == 3


def test_nova_is_not_ok_by_a_socket_that_it_does_not_use(xenbridge, ovs):
    os.symlink(ovs.directory, "/run/openvswitch")
    write(
        "/etc/nova/nova.conf", "[DEFAULT]\ncompute_driver=xenbridge.XenDriver"
    )
    assert "127.0.0.1:6640" in parts(xenbridge, status=1)["nova"]["detail"]
    ovs.server.appctl("ovsdb-server/add-remote", "ptcp:6640:127.0.0.1")
    assert parts(xenbridge)["nova"]["state"] == "ok"


def test_a_stopped_open_vswitch_is_never_healthy(xenbridge):
    write("/etc/openvswitch/conf.db", '{"name":"br-int"}')
    write("/etc/xenbridge/xenbridge.conf", "[os_vif_xenbridge]\ntimeout=1")
    assert "is not running" in parts(xenbridge, status=1)["ovsdb"]["detail"]
    assert "db.sock" in xenbridge.error("check", status=3)


def test_a_linux_bridge_host_may_have_switched_it_off(xenbridge):
    write("/etc/openvswitch/conf.db", "{}")
    assert parts(xenbridge, status=1)["ovsdb"]["state"] == "failed"
    xenbridge(*PLUG, "--linux-bridge", "brq-test")
    assert parts(xenbridge)["ovsdb"]["state"] == "warning"
    assert xenbridge.json("check") == []


def test_our_file_is_read_after_novas(xenbridge, ovs):
    write(
        "/etc/nova/nova.conf",
        "[DEFAULT]\ncompute_driver = xenbridge.XenDriver\n[os_vif_xenbridge]\n"
        f"ovsdb_connection = {ovs.connection}\nnetwork_device_mtu = 1400",
    )
    assert parts(xenbridge)["ovsdb"]["detail"] == ovs.connection
    write(
        "/etc/xenbridge/xenbridge.conf",
        "[os_vif_xenbridge]\nnetwork_device_mtu = 1450",
    )
    assert ":1450," in xenbridge(*PLUG, "--print", "xl").stdout
    assert parts(xenbridge)["nova"]["state"] == "ok"


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ((), "give --mac"),
        (("--mac", PORT.mac), "give --instance"),
        (("--mac", PORT.mac, "--hotplug", "--wait"), "needs --from-neutron"),
    ],
)
def test_what_a_plug_lacks_is_named(xenbridge, more, cause):
    assert cause in xenbridge.error("plug", "--port", PORT.id, *more, status=2)
