# SPDX-License-Identifier: Apache-2.0
"""Neutron bug 1268955: each case without the plugin, and with it."""

import pytest

from os_vif_xenbridge.testing import guests, ports

pytestmark = pytest.mark.usefixtures("quiet")


def wire_one_device(ovs, port, nic, device, vlan=3):
    """What Xen and neutron's agent do when left to themselves."""
    nic.attach(ovs, "br-int", {"iface-id": port.id})
    ovs.tag(device.name, vlan)


def uplink_of(ovs, port):
    (name,) = ovs.carriers(port.id)
    row, interface = ovs.row("Port", name), ovs.row("Interface", name)
    return row["_uuid"], row["tag"], interface["ofport"]


def test_unaided_a_guest_is_cut_off_when_pv_drivers_take_over(
    ovs, port, nic, router
):
    wire_one_device(ovs, port, nic, nic.tap)
    assert nic.ping(router.address) == 3
    nic.load_pv_drivers()
    assert nic.ping(router.address) == 0


def test_unaided_a_guest_without_pv_drivers_is_cut_off(ovs, port, nic, router):
    wire_one_device(ovs, port, nic, nic.vif)
    assert nic.ping(router.address) == 0


def test_unaided_a_reboot_loses_the_tag(ovs, port, nic, router):
    wire_one_device(ovs, port, nic, nic.tap)
    nic.destroy(ovs)
    rebooted = guests.XenNic(2, port.mac, nic.address)
    rebooted.attach(ovs, "br-int", {"iface-id": port.id})
    assert rebooted.ping(router.address) == 0


def test_pv_drivers_take_over(ovs, port, running, router):
    uplink = uplink_of(ovs, port)
    assert running.ping(router.address) == 3
    running.load_pv_drivers()
    assert running.ping(router.address) == 3
    assert router.ping(running.address) == 3
    assert uplink_of(ovs, port) == uplink


def test_both_devices_stay_and_either_works(running, router):
    for device in (running.tap, running.vif, running.tap):
        running.use(device)
        assert router.ping(running.address) == 3


def test_a_reboot_changes_nothing_that_neutron_sees(
    ovs, port, running, router
):
    uplink = uplink_of(ovs, port)
    running.destroy(ovs)
    port.plug()
    rebooted = guests.XenNic(2, port.mac, running.address, xl=True)
    rebooted.attach(ovs, port.bridge)
    assert rebooted.ping(router.address) == 3
    assert uplink_of(ovs, port) == uplink


def test_four_nics_of_one_vm_are_cured_and_hear_only_their_own_vlan(
    ovs, plugin
):
    nics, routers, vifs = {}, {}, {}
    for index, vlan in enumerate((3, 2, 4, 5)):
        vifs[vlan] = port = ports.port(index, vm=1)
        routers[vlan] = guests.neighbour(ovs, vlan, f"10.0.{vlan}.1")
        nic = guests.XenNic(1, port.mac, f"10.0.{vlan}.10", index=index)
        wire_one_device(ovs, port, nic, nic.vif, vlan)
        nics[vlan] = nic
        assert nic.ping(routers[vlan].address, count=1) == 0
    for vlan, port in vifs.items():
        port.plug()
        ovs.bind(port.id, vlan)

    wires = {
        (vlan, device.name): device.wire()
        for vlan in nics
        for device in (routers[vlan], *nics[vlan].devices)
    }
    tokens = {sender: wire.send() for sender, wire in wires.items()}
    for listener, wire in wires.items():
        with wire:
            expected = {s for s in wires if s[0] == listener[0]} - {listener}
            heard = wire.collect(awaiting=[tokens[s] for s in expected])
            assert {s for s in wires if tokens[s] in heard} == expected
