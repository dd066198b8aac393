# SPDX-License-Identifier: Apache-2.0
"""What XAPI adds to a snapshot of the host."""

import dataclasses

import pytest

from os_vif_xenbridge.model.differences import Code
from os_vif_xenbridge.model.snapshot import Layout, Stray
from os_vif_xenbridge.testing import ports


@pytest.fixture
def vacant(here, running):
    """A plugged port that has no VM."""
    port = ports.port(2)
    here.plug(port)
    return port


def test_guests(here, there, port, vacant):
    for member in (here, there):
        nics = member.snapshot(port, vacant).nics.values()
        assert [dataclasses.astuple(n.xapi) for n in nics] == [
            (True, True, member is here),
            (False, False, False),
        ]


def test_networks(xapi, here, port, vacant):
    xapi.add_network("outsiders")
    other_config = xapi.networks[xapi.network_of(vacant)]["other_config"]
    for stored, made_by in (("1234", 1235), ("garbled", 0)):
        other_config["xenbridge-since"] = stored
        found = here.host.with_unused_networks(here.snapshot())
        assert found.unused_networks == {vacant.id: made_by}


def test_an_older_drivers_vifs(xapi, here, there, vm, port):
    network = xapi.add_network("br-int")
    xapi.add_vif(vm, network, 2, port.mac, {"nicira-iface-id": port.id})
    xapi.add_vif(vm, network, 3)
    clone = xapi.clone(vm, "copy")
    xapi.start(vm, here.ref)
    xapi.start(clone, here.ref)

    def identified_by(member):
        strays = [
            Stray(layout=Layout.DIRECT, devices=[name], bridge="br-int")
            for name in ("vif1.2", "vif1.3", "vif2.2")
        ]
        return [
            (s.devices, s.port_ids, s.instance_id, s.instance_name, s.mac)
            for s in member.snapshot(strays=strays).strays
            if s.port_id
        ]

    instance = port.instance
    assert identified_by(here) == [
        (["vif1.2"], {port.id}, instance.uuid, instance.name, port.mac)
    ]
    assert identified_by(there) == []


def test_comparing_many_ports_agrees_with_comparing_each(
    xapi, here, running, port, vacant
):
    xapi.unplug_vif(*xapi.vifs)
    asked = [port, vacant, ports.port(3, vm=1)]
    with xapi.unchanged():
        found = [n.differences for n in here.snapshot(*asked).nics.values()]
    assert found == [here.differences(each) for each in asked]
    assert [[d.code for d in each] for each in found] == [
        [Code.DETACHED],
        [],
        [Code.MISSING, Code.MISSING],
    ]


def test_more_ports_than_one_query_takes(xapi, here):
    many = [ports.port(number) for number in range(60)]
    for port in many:
        here.boot(xapi.add_instance(port), port)
    nics = here.snapshot(*many).nics.values()
    assert [(n.xapi.runs_here, n.differences) for n in nics] == [
        (True, [])
    ] * 60
