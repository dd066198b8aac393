# SPDX-License-Identifier: Apache-2.0
"""A device is moved only when it is surely the port's."""

import pytest

from os_vif_xenbridge.exceptions import ConflictError
from os_vif_xenbridge.testing import guests, ports


def xl_ids(port, name=None, uuid="5e1f0000-0000-4000-8000-000000000000"):
    return {"xen-vm-name": name or port.instance.name, "xen-vm-uuid": uuid}


def on_vlan(ovs, name, port, vlan, ids):
    """Start a device on br-int with the port's address, wired by hand."""
    device = guests.Device(name, port.mac, "10.0.3.10")
    device.attach(ovs, "br-int", ids)
    ovs.tag(name, vlan)
    return device


@pytest.fixture
def elsewhere(ovs):
    """Another machine on VLAN 6, in the same subnet as the router."""
    return guests.neighbour(ovs, 6, "10.0.3.6")


def test_two_nics_of_one_guest_with_one_address(
    ovs, port, router, elsewhere, fails, unchanged
):
    first = on_vlan(ovs, "vif4.0", port, 3, xl_ids(port))
    second = on_vlan(ovs, "vif4.1", port, 6, xl_ids(port))
    advice = f"vif4.0, vif4.1 in doubt.*external_ids:iface-id={port.id}"
    with unchanged(), fails(ConflictError, advice):
        port.plug()

    ovs.vsctl("set", "Interface", "vif4.0", f"external_ids:iface-id={port.id}")
    for _ in range(2):
        port.plug()
    ovs.bind(port.id, 3)
    peers = router.address, elsewhere.address
    assert [first.ping(peer) for peer in peers] == [3, 0]
    assert [second.ping(peer) for peer in peers] == [0, 3]


@pytest.mark.parametrize("has_id", [True, False])
def test_a_dead_row_vouches_for_no_later_guest(
    ovs, port, router, elsewhere, has_id
):
    ours = xl_ids(port, uuid=port.instance.uuid)
    ours |= {"iface-id": port.id} if has_id else {}
    gone = on_vlan(ovs, "vif7.0-emu", port, 3, ours)
    with ovs.vswitchd.dead():
        gone.vanish()
    ovs.await_vswitchd()
    anothers = on_vlan(ovs, "vif7.0", port, 6, xl_ids(port, "another"))

    port.plug()
    ovs.bind(port.id, 3)
    assert anothers.ping(elsewhere.address) == 3
    assert anothers.ping(router.address) == 0


def test_an_address_alone_moves_nothing(ovs, port, elsewhere, fails):
    unknown = on_vlan(ovs, "vif7.0", port, 6, {})
    with fails(ConflictError, "vif7.0 in doubt"):
        port.plug()
    assert unknown.ping(elsewhere.address) == 3


def test_devices_with_a_vifname_are_moved(ovs, port, router):
    names = "web0", "web0-emu"
    devices = [on_vlan(ovs, name, port, 6, xl_ids(port)) for name in names]
    port.plug()
    ovs.bind(port.id, 3)
    assert [device.ping(router.address) for device in devices] == [3, 3]


@pytest.mark.parametrize("suffix", ["-dm", "--incoming", "--incoming-dm"])
@pytest.mark.parametrize("has_own_device", [True, False])
def test_a_name_that_xl_derived_is_named_and_not_passed_over(
    ovs, port, router, fails, suffix, has_own_device
):
    if has_own_device:
        on_vlan(ovs, "vif5.0", port, 6, xl_ids(port))
    ids = xl_ids(port, port.instance.name + suffix, uuid="its own")
    device = on_vlan(ovs, "vif6.0", port, 6, ids)
    with fails(ConflictError, "vif6.0 in doubt"):
        port.plug()

    for name in {"vif5.0", "vif6.0"} & set(ovs.ports("br-int")):
        ovs.vsctl("set", "Interface", name, f"external_ids:iface-id={port.id}")
    port.plug()
    ovs.bind(port.id, 3)
    assert device.ping(router.address) == 3


@pytest.mark.parametrize(
    ("kind", "link_type"),
    [("ovs", "patch"), ("ovs", "veth"), ("hybrid", "patch")],
)
def test_a_port_changes_hands_only_once_its_guest_has_gone(
    ovs, plugin, router, fails, kind, link_type
):
    plugin(link_type=link_type)
    ours, theirs = ports.port(1, kind), ports.port(1, kind, vm=2)
    ours.plug()
    ovs.bind(ours.id, 3)
    nic = guests.start(ovs, ours, 1, "10.0.3.10")
    with fails(ConflictError, f"vif1.0 of instance {ours.instance.uuid}"):
        theirs.plug()
    assert nic.ping(router.address) == 3

    nic.destroy()
    theirs.plug()
    assert guests.start(ovs, theirs, 2, "10.0.3.11").ping(router.address) == 3


def test_another_instances_device_is_not_taken_from_br_int(ovs, port, fails):
    other = ports.port(2).instance.uuid
    on_vlan(ovs, "vif1.0", port, 3, {"iface-id": port.id, "vm-uuid": other})
    with fails(ConflictError, f"vif1.0 of instance {other}"):
        port.plug()
