# SPDX-License-Identifier: Apache-2.0
"""A limit or a mirror on a patch uplink turns the link into a veth."""

import time

import pytest

from os_vif_xenbridge.testing import commands, guests, ports
from tests.support import command, rates, traffic, uplinks


def test_a_limit_holds_and_neutron_notices_nothing(ovs, port, running, router):
    seen = uplinks.identity(ovs, port)
    uplinks.limit_ingress(ovs, port, rates.LIMIT)
    uplinks.await_veth(ovs, port)

    rates.assert_limited(running, router, "ingress")
    assert uplinks.identity(ovs, port) == seen
    port.unplug()
    assert port.id[:11] not in commands.run("ip", "link")


@pytest.mark.parametrize(
    "selection",
    [(), ("select_all=true",), ("select_all=true", "select_vlan=3")],
    ids=["port", "all", "vlan"],
)
def test_a_mirror_sees_both_directions(ovs, port, running, selection):
    # Between two patch links, a frame passes no real port of br-int.
    other = ports.port(2)
    other.plug()
    peer = guests.start(ovs, other, 2, "10.0.3.11").tap
    ovs.bind(other.id, 3)
    with uplinks.mirror(ovs, port, *selection) as sensor:
        uplinks.await_veth(ovs, port)
        ovs.settle()
        with (
            sensor.wire() as copy,
            running.tap.wire() as near,
            peer.wire() as far,
        ):
            assert copy.hear(near.send(far.mac)) is not None
            assert copy.hear(far.send(near.mac)) is not None


def test_other_ports_stay_patches(ovs, port, running):
    other = ports.port(2)
    other.plug()
    ovs.bind(other.id, 4)
    with uplinks.mirror(ovs, port, "select_all=true", "select_vlan=3"):
        uplinks.await_veth(ovs, port)
        other.plug()
        assert not uplinks.is_veth(ovs, other)


def test_the_watcher_survives_a_restart_of_ovsdb(ovs, port, running):
    with ovs.server.dead():
        time.sleep(1.5)
    uplinks.limit_egress(ovs, port)
    uplinks.await_veth(ovs, port)


def test_restarts_of_the_caller_and_of_the_host(
    ovs, plugin, port, running, router
):
    plugin()
    uplinks.limit_ingress(ovs, port, rates.LIMIT)
    port.plug()
    assert uplinks.is_veth(ovs, port)

    # The agent clears the limits when it starts, and a reboot the devices.
    ovs.vsctl("clear", "Port", uplinks.name(port), "qos")
    commands.run("ip", "link", "delete", uplinks.name(port))
    plugin()
    port.plug()
    ovs.bind(port.id, 3)
    assert uplinks.is_veth(ovs, port)
    traffic.await_ping(running.tap, router)


def test_the_patch_stays_if_no_veth_can_be_made(
    ovs, plugin, port, running, router, tmp_path, caplog
):
    plugin()
    commands.run("ip", "link", "add", uplinks.name(port), "type", "bridge")
    uplinks.limit_egress(ovs, port)

    port.plug()

    assert "needs a veth link" in caplog.text
    assert running.ping(router.address) == 3
    xenbridge = command.Command(tmp_path / "xenbridge.conf")
    xenbridge.configure(ovsdb_connection=ovs.connection)
    assert xenbridge.codes() == {"limit-on-patch": "error"}
    assert xenbridge.results("repair", status=1) == {port.id: "failed"}
