# SPDX-License-Identifier: Apache-2.0
"""A VM's life, judged by the frames that its devices pass."""

import os_vif.exception
import pytest

from os_vif_xenbridge.testing import guests, ports
from tests.support.xapi.database import Refusal


def both(domid, device=0):
    return [f"vif{domid}.{device}", f"tap{domid}.{device}"]


def uplink(member, port):
    """Return what neutron would notice a change in."""
    (name,) = member.ovs.carriers(port.id)
    row = member.ovs.row("Interface", name)
    return row["_uuid"], row["ofport"]


def test_boot_and_delete(xapi, here, vm, port, router, quiet):
    before = here.ovs.configuration()
    here.boot(vm, port)
    assert here.working(port, router) == both(1)
    here.dom0.load_pv_drivers(port.mac)
    assert here.working(port, router) == ["vif1.0"]
    xapi.shut_down(vm)
    here.unplug(port)
    assert here.ovs.configuration() == before
    assert (xapi.vifs, xapi.networks) == ({}, {})


def test_the_uplink_alone_has_the_id_and_may_keep_it(here, running, port):
    (carrier,) = here.ovs.carriers(port.id)
    assert carrier in here.ovs.ports("br-int")
    # Stock ovs-xapi-sync strips iface-id from an interface without this.
    ids = here.ovs.row("Interface", carrier)["external_ids"]
    assert ids["xs-vif-uuid"] == port.id


def test_no_restart_of_the_guest_shows_to_neutron(
    xapi, here, running, port, router, quiet
):
    before = uplink(here, port)
    xapi.reboot(running)
    assert here.working(port, router) == both(2)
    xapi.shut_down(running)
    here.boot(running, port)
    assert here.working(port, router) == both(3)
    xapi.suspend(running)
    xapi.resume(running, here.ref)
    assert here.working(port, router) == both(4)
    assert uplink(here, port) == before


def test_hot_plug_and_unplug(xapi, here, running, port, router, quiet):
    before, second = here.ovs.configuration(), ports.port(2, vm=1)
    here.plug(second)
    assert here.working(second, router) == ["vif1.1"]
    here.unplug(second)
    assert here.ovs.configuration() == before
    assert xapi.networks.having(bridge=second.bridge) == []
    assert here.working(port, router) == both(1)


def test_the_ports_mtu_reaches_the_guest(here, vm):
    port = ports.port(mtu=9000)
    guests.neighbour(here.ovs, 3, "10.0.3.1", mtu=9000)
    here.boot(vm, port)
    vif, _ = here.dom0.devices(port.mac)
    vif.use("10.0.3.10")
    assert vif.ping("10.0.3.1", size=8972)


def test_a_refused_hot_plug_leaves_nothing(xapi, here, running, port, router):
    xapi.guests[running].has_pv_drivers = False
    before = here.ovs.configuration()
    with pytest.raises(os_vif.exception.PlugException, match="PV drivers"):
        here.plug(ports.port(2, vm=1))
    assert here.ovs.configuration() == before
    assert (len(xapi.vifs), len(xapi.networks)) == (1, 1)
    assert here.working(port, router) == both(1)


def test_rescue(xapi, here, running, port, router, quiet):
    before = uplink(here, port)
    xapi.shut_down(running)
    rescuer = xapi.add_vm(f"{port.instance.name}-rescue", port.instance.uuid)
    here.boot(rescuer, port)
    assert here.working(port, router) == both(2)
    xapi.shut_down(rescuer)
    xapi.destroy_vm(rescuer)
    here.boot(running, port)
    assert here.working(port, router) == both(3)
    assert uplink(here, port) == before


def test_a_snapshot_outlives_an_unplug(
    xapi, here, running, port, router, quiet
):
    snapshot = xapi.snapshot(running, port.instance.name)
    here.plug(port)
    assert here.working(port, router) == both(1)
    here.unplug(port)
    assert here.is_bare()
    assert xapi.vms[snapshot]["VIFs"] == list(xapi.vifs) != []
    xapi.revert(snapshot)
    here.boot(running, port)
    assert here.working(port, router) == both(2)


def test_host_reboot(xapi, here, running, port):
    xapi.reboot_host(here.ref)
    xapi.sessions.clear()
    records = list(xapi.networks), list(xapi.vifs)
    with pytest.raises(Refusal, match="BRIDGE_NOT_AVAILABLE"):
        xapi.start(running, here.ref)
    with pytest.raises(
        os_vif.exception.PlugException, match="neutron's agent"
    ):
        here.plug(port)
    here.ovs.add_integration_bridge()
    router = guests.neighbour(here.ovs, 3, "10.0.3.1")
    here.boot(running, port)
    assert here.working(port, router) == both(2)
    assert (list(xapi.networks), list(xapi.vifs)) == records


def test_an_emergency_reset_is_mended(here, running, port, router):
    before = here.ovs.row("Bridge", port.bridge)
    here.ovs.vsctl("emer-reset")
    assert here.ovs.row("Bridge", port.bridge)["flood_vlans"] == []
    assert here.working(port, router) == both(1)
    here.plug(port)
    after = here.ovs.row("Bridge", port.bridge)
    assert after["flood_vlans"] == before["flood_vlans"]


@pytest.mark.parametrize("id_key", ["", "iface-id", "neutron-port-uuid"])
def test_a_running_guest_is_moved_off_br_int(
    xapi, here, vm, port, router, id_key, quiet
):
    network = xapi.add_network("br-int")
    xapi.add_vif(vm, network, 0, port.mac, {"nicira-iface-id": port.id})
    xapi.start(vm, here.ref)
    if id_key:
        synced = f"external_ids:{id_key}={port.id}"
        here.ovs.vsctl("set", "Interface", "vif1.0", synced)
    here.plug(port)
    assert set(both(1)) < set(here.ovs.ports(port.bridge))
    assert here.working(port, router) == both(1)
    xapi.reboot(vm)
    assert here.working(port, router) == both(2)


def test_migration(xapi, here, there, running, port, router, quiet):
    with pytest.raises(Refusal, match="BRIDGE_NOT_AVAILABLE"):
        xapi.migrate(running, there.ref)
    there.plug(port)
    assert here.working(port, router) == both(1)
    xapi.migrate(running, there.ref)
    assert there.working(port, router) == both(2)
    here.unplug(port)
    assert here.is_bare()
    assert there.working(port, router) == both(2)
    there.unplug(port)
    assert there.is_bare()
    assert (xapi.vifs, xapi.networks) == ({}, {})


def test_migration_rolled_back(
    xapi, here, there, running, port, router, quiet
):
    before = uplink(here, port), list(xapi.vifs), list(xapi.networks)
    there.plug(port)
    there.unplug(port)
    assert there.is_bare()
    assert here.working(port, router) == both(1)
    assert (uplink(here, port), list(xapi.vifs), list(xapi.networks)) == before


@pytest.mark.parametrize(
    ("vif", "options"),
    [
        ({"kind": "hybrid"}, {}),
        ({"kind": "linuxbridge"}, {}),
        pytest.param({"create_tap": True}, {}, id="create_tap"),
        ({}, {"link_type": "veth"}),
    ],
)
def test_netlink_wiring_is_refused_from_afar(xapi, here, vif, options):
    here.options |= options
    with pytest.raises(os_vif.exception.PlugException, match="url is remote"):
        here.plug(ports.port(**vif))
    assert here.is_bare()
    assert xapi.calls == []
