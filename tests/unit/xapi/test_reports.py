# SPDX-License-Identifier: Apache-2.0
"""What the operator's command asks of the pool."""

import pytest

from os_vif_xenbridge.testing import ports
from os_vif_xenbridge.xapi import reports


@pytest.fixture
def vacant(here, running):
    """A plugged port that has no VM."""
    port = ports.port(2)
    here.plug(port)
    return port


def test_guests(xapi, here, there, running, port, vacant, deadline):
    nics = [here.nic(port), here.nic(vacant)]
    uuid, name = xapi.vms[running]["uuid"], port.instance.name
    for member in (here, there):
        assert member.pool.guests(nics, deadline) == {
            port.id: reports.Guest(
                uuid, name, "Running", member is there, True
            )
        }


def test_networks(xapi, here, port, vacant, deadline):
    xapi.add_network("strangers")
    assert set(here.pool.marks(deadline)) == {port.bridge, vacant.bridge}
    other_config = xapi.networks[xapi.network_of(vacant)]["other_config"]
    for stored, since in (("1234", 1234), ("garbled", None)):
        other_config["xenbridge-since"] = stored
        assert here.pool.unused_networks(deadline) == {vacant.id: since}


def test_an_older_drivers_vifs(xapi, here, there, vm, port, deadline):
    network = xapi.add_network("br-int")
    xapi.add_vif(vm, network, 2, port.mac, {"nicira-iface-id": port.id})
    xapi.add_vif(vm, network, 3)
    xapi.start(vm, here.ref)
    xapi.start(xapi.clone(vm, "copy"), here.ref)
    instance = port.instance
    assert here.pool.port_vifs(deadline) == [
        reports.PortVIF(
            *(port.id, instance.uuid, instance.name, port.mac),
            *("br-int", 1500, "vif1.2"),
        )
    ]
    assert there.pool.port_vifs(deadline) == []


def test_comparing_many_ports_agrees_with_comparing_each(
    xapi, here, running, port, vacant, deadline
):
    xapi.unplug_vif(*xapi.vifs)
    asked = [port, vacant, ports.port(3, vm=1)]
    with xapi.unchanged():
        found = here.pool.compare([here.nic(p) for p in asked], deadline)
    assert found == {p.id: here.differences(p) for p in asked}
    assert [[d.found for d in found[p.id]] for p in asked] == [
        ["it detached"],
        [],
        ["none", "none"],
    ]
