# SPDX-License-Identifier: Apache-2.0
"""Curing a running guest, and leaving other guests' devices alone."""

import pytest

from os_vif_xenbridge import exceptions
from os_vif_xenbridge.testing import guests, ports


@pytest.mark.parametrize("xl", [False, True], ids=["xapi", "xl"])
def test_devices_move_in_the_plugs_transaction(
    ovs, proxy, port, router, xl, quiet
):
    nic = guests.XenNic(7, port.mac, "10.0.3.10", xl=xl)
    nic.attach(ovs, "br-int", {"iface-id": port.id, "keep": "me"})
    ovs.tag(nic.vif.name, 3)
    port.plug()
    assert proxy.transactions == 1
    for device in nic.devices:
        assert ovs.vsctl("port-to-br", device.name) == port.bridge
        assert ovs.row("Port", device.name)["tag"] == []
        assert ovs.row("Interface", device.name)["external_ids"] == {
            "attached-mac": port.mac,
            "keep": "me",
        }
    ovs.bind(port.id, 3)
    for device in nic.devices:
        nic.use(device)
        assert nic.ping(router.address) == 3


def test_a_move_succeeds_while_the_agent_is_stopped(ovs, plugin, port, nic):
    plugin(timeout=8)
    nic.attach(ovs, "br-int", {"iface-id": port.id})
    ovs.vsctl(
        "set-controller", "br-int", f"punix:{ovs.directory}/br-int.agent"
    )
    port.plug()
    assert {"vif1.0", "tap1.0"} < set(ovs.ports(port.bridge))


def test_devices_without_an_iface_id_are_known_by_mac_and_vm(ovs, port, nic):
    ids = {"attached-mac": port.mac.upper(), "xen-vm-name": port.instance.name}
    nic.attach(ovs, "br-int", ids)
    port.plug()
    assert {"vif1.0", "tap1.0"} < set(ovs.ports(port.bridge))


def test_the_tap_follows_a_vif_that_alone_names_the_port(ovs, port, nic):
    vm = {"xs-vm-uuid": "a VM uuid that nova never saw"}
    nic.vif.attach(ovs, "br-int", {"neutron-port-uuid": port.id, **vm})
    nic.tap.attach(ovs, "br-int", vm)
    port.plug()
    assert {"vif1.0", "tap1.0"} < set(ovs.ports(port.bridge))


@pytest.mark.parametrize(
    "ids", [{"iface-id": ports.port(2).id}, {"xen-vm-name": "another"}]
)
def test_another_guest_with_the_same_mac_is_left_alone(ovs, port, nic, ids):
    nic.attach(ovs, "br-int", ids)
    port.plug()
    assert {"vif1.0", "tap1.0"} < set(ovs.ports("br-int"))


def test_a_guest_behind_another_interim_bridge_is_left_alone(
    ovs, port, running, router
):
    twin = ports.port(2)
    twin.vif.address = port.mac
    twin.plug()
    assert running.ping(router.address) == 3


def test_a_device_on_the_interim_bridge_loses_the_iface_id(ovs, port, nic):
    """Nova bug 1732624."""
    port.plug()
    uplink = ovs.carriers(port.id)
    nic.attach(ovs, port.bridge, {"iface-id": port.id})
    port.plug()
    assert ovs.carriers(port.id) == uplink


def test_any_other_carrier_is_reported(ovs, port, fails, unchanged):
    port.plug()
    ovs.vsctl(
        *("add-port", "br-int", "by-hand", "--", "set", "Interface"),
        *("by-hand", "type=internal", f"external_ids:iface-id={port.id}"),
    )
    with unchanged(), fails(exceptions.ConflictError, "by-hand.*iface-id"):
        port.plug()


def test_rows_that_outlived_the_host_catch_no_new_guest(
    ovs, port, running, router
):
    with ovs.vswitchd.dead():
        running.destroy()
    ovs.await_vswitchd()
    port.plug()
    other = ports.port(2)
    other.plug()

    # The domid is used again, and the hotplug script has not yet run.
    newcomer = guests.XenNic(1, other.mac, "10.0.3.20")
    ovs.await_vswitchd()
    assert newcomer.ping(router.address) == 0
    newcomer.attach(ovs, other.bridge)
    port.unplug()
    ovs.bind(other.id, 3)
    assert newcomer.ping(router.address) == 3


@pytest.mark.parametrize("name", ["vnet3", "x{id}", "x{id}-emu"])
def test_a_dead_row_of_libvirts_is_cleared_and_a_live_one_kept(
    ovs, port, router, name
):
    name = name.format(id=port.id.replace("-", "")[:10])
    port.plug()
    ovs.bind(port.id, 3)
    device = guests.Device(name, port.mac, "10.0.3.10")
    device.attach(ovs, port.bridge)
    port.plug()
    assert device.ping(router.address) == 3

    with ovs.vswitchd.dead():
        device.vanish()
    ovs.await_vswitchd()
    port.plug()
    other = ports.port(2)
    other.plug()
    ovs.bind(other.id, 3)
    newcomer = guests.Device(name, other.mac, "10.0.3.20")
    # As libvirt 9.0 adds it, which fails if another bridge has the row.
    ovs.vsctl("--may-exist", "add-port", other.bridge, name)
    assert newcomer.ping(router.address) == 3
