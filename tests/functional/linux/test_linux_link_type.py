# SPDX-License-Identifier: Apache-2.0
"""Changing link_type on a host that has ports plugged."""

import pytest

from os_vif_xenbridge.testing import ports
from tests.functional.linux import rig

OVS_TYPES = {"patch": "patch", "veth": ""}


@pytest.mark.parametrize(
    ("old", "new"), [("patch", "veth"), ("veth", "patch")]
)
def test_a_plugged_port_keeps_its_link(ovs, plugin, quiet, old, new):
    it = rig.Tenant(ovs, 1, "ovs", ports.port(1))
    uplink = rig.name("xbu", it.port)
    plugin(link_type=old)
    it.port.plug()
    it.wire_up()
    nic = it.boot()
    before = ovs.configuration()

    plugin(link_type=new)
    it.port.plug()
    assert ovs.configuration() == before
    assert ovs.row("Interface", uplink)["type"] == OVS_TYPES[old]
    assert nic.ping(rig.PEER) == 3

    nic.destroy(ovs)
    it.port.unplug()
    assert rig.own_links(it.port) == {}
    it.port.plug()
    assert ovs.row("Interface", uplink)["type"] == OVS_TYPES[new]
    ovs.bind(it.port.id, 1)
    assert it.boot(domid=2).ping(rig.PEER) == 3
