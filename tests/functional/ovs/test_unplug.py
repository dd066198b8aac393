# SPDX-License-Identifier: Apache-2.0
"""Bugs 1308544, 1736727, 1831771 and 2151837: unplug leaves nothing."""

from os_vif.objects import vif
import pytest

from os_vif_xenbridge.testing import commands, ports

pytestmark = pytest.mark.usefixtures("quiet")


def test_it_is_one_transaction_and_may_be_repeated(
    ovs, proxy, port, nic, unchanged
):
    with unchanged():
        port.unplug()
        assert proxy.transactions == 0
        port.plug()
        nic.attach(ovs, port.bridge)
        port.unplug()
        port.unplug()
    assert proxy.transactions == 2


def test_it_finishes_whatever_is_left(ovs, port, unchanged):
    for damage in (
        "del-br xbr{0}",
        "del-port xbu{0}",
        "del-port xbi{0}",
        "clear Bridge xbr{0} external_ids",
        "clear Interface xbu{0} external_ids",
        "set Bridge xbr{0} external_ids:xenbridge=scribble",
    ):
        with unchanged():
            port.plug()
            ovs.vsctl(*damage.format(port.id[:11]).split())
            port.unplug()


def test_it_needs_only_the_port_id(port, unchanged):
    for kind in (vif.VIFOpenVSwitch, vif.VIFBridge):
        with unchanged():
            port.plug()
            told = kind(id=port.id.upper(), plugin="xenbridge")
            ports.Port(told, port.instance).unplug()


def test_it_spares_a_foreign_bridge_of_that_name(ovs, port, unchanged):
    ovs.add_bridge(port.bridge)
    with unchanged():
        port.unplug()


def test_it_spares_a_port_whose_id_begins_alike(port, running, router):
    ports.port(2, port_id=port.id[:13] + ports.port(2).id[13:]).unplug()
    assert running.ping(router.address) == 3


def test_a_created_port_has_a_qos_row_that_goes_with_it(
    ovs, plugin, unchanged
):
    """Bug 2017868."""
    port = ports.port(create_port=True)
    name = port.vif.vif_name
    commands.run("ip", "tuntap", "add", name, "mode", "tap")
    with unchanged():
        port.plug()
        (qos,) = ovs.rows("QoS")
        assert qos["type"] == "linux-noop"
        assert ovs.row("Port", name)["qos"] == qos["_uuid"]
        assert ovs.vsctl("port-to-br", name) == port.bridge
        ovs.vsctl("clear", "Port", name, "qos")
        port.plug()
        assert ovs.row("Port", name)["qos"] == []
        ovs.vsctl("set", "Port", name, f"qos={qos['_uuid']}")
        port.unplug()
