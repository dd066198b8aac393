# SPDX-License-Identifier: Apache-2.0
"""A host that rules the plug out is told why, and left as it was."""

import pytest

from os_vif_xenbridge.exceptions import ConflictError
from os_vif_xenbridge.testing import commands, ports


def test_a_missing_integration_bridge(ovs, plugin, fails, unchanged):
    port = ports.port(bridge="br-absent")
    with unchanged(), fails(ConflictError, "bridge br-absent.*missing"):
        port.plug()
    ovs.add_bridge("br-absent")
    port.plug()
    assert ovs.ports("br-absent") == ovs.carriers(port.id)


def test_the_integration_bridge_gains_a_port_and_nothing_else(ovs, port):
    """Bug 1632372."""
    before = ovs.row("Bridge", "br-int")
    port.plug()
    assert ovs.row("Bridge", "br-int") | {"ports": 0} == before | {"ports": 0}
    assert ovs.row("Bridge", port.bridge)["datapath_type"] == "netdev"


@pytest.mark.parametrize("bridge", ["br-int", "tbr-1"])
def test_a_conflicting_datapath(ovs, plugin, fails, unchanged, bridge):
    with unchanged(), fails(ConflictError, "br-int.*system, but has netdev"):
        ports.port(bridge=bridge, datapath_type="system").plug()
    port = ports.port(bridge=bridge, datapath_type="netdev")
    port.plug()
    assert port.bridge in ovs.bridges()


def test_two_port_ids_that_begin_alike(ovs, port, fails, unchanged):
    """Bugs 1637993 and 1470637."""
    twin = ports.port(2, port_id=port.id[:13] + ports.port(2).id[13:])
    port.plug()
    with unchanged(), fails(ConflictError, f"held by port {port.id}"):
        twin.plug()
    port.unplug()
    twin.plug()
    assert len(ovs.carriers(twin.id)) == 1


@pytest.mark.parametrize(
    "make",
    [
        "link add {} type bridge",
        "link add {} type veth",
        "tuntap add {} mode tap",
    ],
)
def test_a_foreign_device_has_the_name(ovs, port, fails, unchanged, make):
    commands.run("ip", *make.format(port.bridge).split())
    with unchanged(), fails(ConflictError, f"device {port.bridge}.*not ours"):
        port.plug()
    commands.run("ip", "link", "delete", port.bridge)
    port.plug()
    assert port.bridge in ovs.bridges()


@pytest.mark.parametrize(
    "make",
    [
        "add-br xbr{0} -- set Bridge xbr{0} datapath_type=netdev",
        "add-port br-int xbr{0}",
        "add-port br-int xbu{0}",
    ],
)
def test_a_foreign_row_has_the_name(ovs, port, fails, unchanged, make):
    ovs.vsctl(*make.format(port.id[:11]).split())
    with unchanged(), fails(ConflictError, f"xb.{port.id[:11]}.*not ours"):
        port.plug()


def test_an_interim_bridge_is_no_integration_bridge(port, fails, unchanged):
    port.plug()
    with (
        unchanged(),
        fails(ConflictError, f"interim bridge of port {port.id}"),
    ):
        ports.port(2, bridge=port.bridge).plug()


def test_the_marks_of_a_later_release(ovs, port, fails, unchanged):
    port.plug()
    mark = f'external_ids:xenbridge="xenbridge/2 port={port.id}"'
    ovs.vsctl("set", "Bridge", port.bridge, mark)
    for call in (port.plug, port.unplug):
        with unchanged(), fails(ConflictError, "xenbridge/2.*upgrade"):
            call()
