# SPDX-License-Identifier: Apache-2.0
"""What OVN enforces on the uplink holds for both devices behind it."""

import pytest

from tests.support import rates, traffic

VLAN = 100


def test_acls_and_port_security_hold(ovn, peer, link_type):
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)

    for device in nic.devices:
        assert traffic.breaches(device, port, peer) == {}


def test_every_probe_passes_without_them(ovn, peer):
    port = ovn.add_port("net", 1, secured=False)
    nic = ovn.boot(port)

    for device in nic.devices:
        assert len(traffic.breaches(device, port, peer)) == 5


def test_nothing_passes_before_the_controller_binds(ovn, peer):
    port = ovn.add_port("net", 1)
    ovn.sync()
    ovn.controller.kill()

    port.plug()
    nic = ovn.start_guest(port)

    for device in nic.devices:
        assert not traffic.arrivals(device, peer, out=traffic.udp(port, peer))
        assert not traffic.arrivals(peer, device, back=traffic.udp(peer, port))
    ovn.controller.start()
    traffic.await_ping_on_each_device(nic, peer)


def test_a_trunks_subport_works(ovn, ovs, peer, link_type):
    parent = ovn.add_port("net", 1)
    subport = ovn.add_port("other", 2, parent=(parent.id, VLAN))
    other_peer = ovn.add_peer("other", 201)

    nic = ovn.boot(parent)
    ovn.await_up(subport)

    traffic.await_ping_on_each_device(nic, peer)
    for device in nic.devices:
        traffic.assert_tagged_link(ovs, device, subport, other_peer, VLAN)


@pytest.mark.parametrize(
    ("direction", "stage", "side"),
    [("ingress", "to-lport", "outport"), ("egress", "from-lport", "inport")],
    ids=["ingress", "egress"],
)
def test_a_bandwidth_limit_holds_on_a_patch_port(
    ovn, peer, direction, stage, side
):
    port = ovn.add_port("net", 1)
    nic = ovn.boot(port)
    rates.await_full_speed(nic.tap, peer, direction)

    ovn.nbctl(
        *("qos-add", "net", stage, 2002, f'{side} == "{port.id}"'),
        *(f"rate={rates.LIMIT * 1000}", f"burst={rates.LIMIT * 100}"),
    )
    ovn.sync()

    rates.assert_limited(nic, peer, direction)
