# SPDX-License-Identifier: Apache-2.0
"""A sensor hears all of a mirror, whatever VLAN the traffic is on."""

import pytest

from os_vif_xenbridge.ovs.plan import plug
from os_vif_xenbridge.testing import guests, ports

ONE, OTHER = "02:00:00:00:0a:01", "02:00:00:00:0a:02"


@pytest.fixture
def sensor(ovs, plugin):
    """Return what starts a guest whose uplink is a mirror's output."""

    def start():
        port = ports.port()
        port.plug()
        uplink = f"xbu{port.id[:11]}"
        ovs.vsctl(
            *("clear", "Port", uplink, "tag", "vlan_mode", "trunks"),
            *("--", "--id=@p", "get", "Port", uplink),
            *(
                "--",
                "--id=@m",
                "create",
                "Mirror",
                "name=m",
                "select-all=true",
            ),
            *("output-port=@p", "--", "set", "Bridge", "br-int", "mirrors=@m"),
        )
        return port, guests.start(ovs, port, 1)

    return start


def heard_of_a_conversation(ovs, nic, vlan):
    """Return how many of three frames between two other machines arrive."""
    ends = [
        guests.Device(f"end{n}", mac) for n, mac in enumerate((ONE, OTHER))
    ]
    for end in ends:
        end.attach(ovs, "br-int")
    heard = 0
    with (
        ends[0].wire() as one,
        ends[1].wire() as other,
        nic.vif.wire() as wire,
    ):
        for sender, receiver in ((one, other), (other, one), (one, other)):
            ovs.settle()
            token = sender.send(receiver.mac, vlan=vlan)
            heard += wire.hear(token, timeout=2) == (vlan or 0)
    return heard


@pytest.mark.parametrize("vlan", [None, 1, 100, 4094])
def test_a_sensor_hears_both_sides(ovs, sensor, vlan):
    _, nic = sensor()
    assert heard_of_a_conversation(ovs, nic, vlan) == 3


def test_on_a_large_host_only_a_sensor_gets_every_vlan(
    ovs, sensor, monkeypatch
):
    monkeypatch.setattr(plug, "_MAX_BRIDGES_FOR_ALL_VLANS", 1)
    port, nic = sensor()
    ordinary = ports.port(9)
    for each in (port, ordinary):
        each.plug()
    assert ovs.row("Bridge", ordinary.bridge)["flood_vlans"] == 0
    assert heard_of_a_conversation(ovs, nic, 100) == 3
