# SPDX-License-Identifier: Apache-2.0
"""A detour on a real switch. The migration and pool suites have the agent."""

import contextlib
import dataclasses

import pytest

from os_vif_xenbridge import host
from os_vif_xenbridge.ovs import detour
from os_vif_xenbridge.testing import guests, loading
from tests.support import agent, traffic

VLAN = 3


@pytest.fixture
def connect(ovs):
    settings = loading.settings(ovsdb_connection=ovs.connection)
    return lambda: contextlib.closing(host.Host(settings))


@pytest.fixture
def wiring(ovs, port, connect):
    """That of a moving port, which has a detour."""
    ovs.add_bridge("br-phys")
    ends = ("br-int", "int-br-phys"), ("br-phys", "phy-br-phys")
    agent.add_patch_pair(ovs, *ends)
    port.plug()
    ovs.bind(port.id, VLAN)
    with connect() as here:
        recorded = here.recorded(port.id, expects_ovs=True)
        here.detour(recorded, 60, has_left=False)
    return dataclasses.replace(recorded, has_port_security=True)


def delete_from_table(ovs, table, wiring):
    """A new agent deletes foreign flows so, one table at a time."""
    cookie = detour.cookie(wiring.port_id)
    ovs.ofctl("del-flows", "br-int", f"table={table},cookie={cookie}/-1")


def test_a_part_of_a_detour_never_delivers_to_the_guest(
    ovs, port, wiring, router
):
    guest = guests.Device("vif1.0", port.mac, "10.0.3.10")
    guest.attach(ovs, port.bridge)
    other_host = guests.neighbour(ovs, VLAN, "10.0.3.2", bridge="br-phys")
    ovs.ofctl("add-flow", "br-phys", f"actions=output:{other_host.name}")
    for flow in (
        f"in_port={router.name},actions=load:{VLAN}->reg6,resubmit(,73)",
        f"table=94,priority=12,actions=output:{wiring.uplink}",
    ):
        ovs.ofctl("add-flow", "br-int", flow)
    delete_from_table(ovs, 94, wiring)
    ovs.settle()

    frame = traffic.udp(router, guest)
    assert not traffic.arrivals(router, guest, unfiltered=frame)
    assert traffic.arrivals(router, other_host, away=frame) == {"away": VLAN}


def test_the_loss_of_a_detour_changes_the_proof(ovs, wiring, connect):
    agent.take_over(ovs)
    with connect() as here:
        here.detour(wiring, 60, has_left=False)
        assert here.proof(wiring).has_detour
        delete_from_table(ovs, 73, wiring)
        assert not here.proof(wiring).has_detour


def test_a_late_renewal_keeps_the_detour_of_a_removed_uplink(
    ovs, wiring, connect
):
    def flows():
        return ovs.ofctl("dump-flows", "br-int").count(f"dl_dst={wiring.mac}")

    # The agent does this when the port's binding has moved.
    ovs.vsctl("del-port", wiring.uplink)
    with connect() as here:
        here.detour(wiring, 60, has_left=False)
        assert flows() == 4
        here.detour(wiring, 0, has_left=False)
        assert flows() == 0
